"""baton's numbers against those of transformers, on tiny random checkpoints and on a real model."""

import pytest

from checkpoints import MODEL_NAMES, copy_model, expected
from outputs import generate, rms_error, score
from server import Server

TINY_CASES = [
    pytest.param(name, case, id=f"{name}-{case['name']}")
    for name in MODEL_NAMES
    for case in expected(name)["cases"]
]


def assert_agrees(server, case, prompt_length, tolerance):
    """Decoding gives the case's ids and logprobs, and so does scoring them all as a prompt."""
    ids, logprobs = case["ids"], case["logprobs"]
    [output] = generate(server, [ids[:prompt_length]], max_tokens=len(ids) - prompt_length)
    assert output["ids"] == ids[prompt_length:]
    assert output["logprobs"] == pytest.approx(logprobs[prompt_length:], abs=tolerance)
    assert score(server, ids) == pytest.approx(logprobs[1:], abs=tolerance)


@pytest.mark.parametrize(("name", "case"), TINY_CASES)
def test_float32_agrees_with_transformers(serve, tmp_path, name, case):
    server = serve(copy_model(name, tmp_path, case["config"]), "--dtype", "float32")
    assert_agrees(server, case, case["prompt_length"], tolerance=2e-4)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_16_bits_are_no_further_off_than_in_transformers(serve, name, dtype):
    plain = [case for case in expected(name)["cases"] if not case["config"]]
    assert rms_error(serve(name, "--dtype", dtype), plain) <= expected(name)[f"{dtype}_rms_error"]


@pytest.mark.parametrize(
    ("name", "dtype"), [("llama", "bfloat16"), ("qwen2", "float16"), ("qwen3", "float32")]
)
def test_the_default_type_is_the_checkpoints_own(serve, name, dtype):
    prompts = [list(range(40))]
    assert generate(serve(name), prompts) == generate(serve(name, "--dtype", dtype), prompts)


@pytest.fixture(scope="module")
def real_server(reference, real_model):
    assert reference["model"] == real_model
    with Server(real_model) as server:
        yield server


def test_a_real_model_tokenises_as_in_transformers(reference, real_server):
    for case in reference["tokenize"]:
        assert real_server.call("/tokenize", prompt=case["text"])["tokens"] == case["ids"]
    for case in reference["cases"]:
        request = {key: case[key] for key in ("prompt", "messages") if key in case}
        assert real_server.call("/tokenize", **request)["tokens"] == case["prompt_ids"]


def test_a_real_model_in_float32_agrees_with_transformers(reference, real_model, serve):
    server = serve(real_model, "--dtype", "float32")
    for case in reference["cases"]:
        assert_agrees(server, case, len(case["prompt_ids"]), tolerance=2e-3)


def test_a_real_model_by_default_is_no_further_off_than_transformers_in_bfloat16(reference, real_server):
    assert rms_error(real_server, reference["cases"]) <= reference["transformers_bfloat16_rms_error"]


def test_a_real_model_with_an_int8_cache_is_no_further_off_either(reference, real_model, serve):
    server = serve(real_model, "--kv-cache-dtype", "int8")
    assert rms_error(server, reference["cases"]) <= reference["transformers_bfloat16_rms_error"]
