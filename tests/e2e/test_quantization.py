"""--quantization keeps the promise, and stays as near to transformers as its bits allow."""

import json
import re

import pytest

from checkpoints import MODEL_NAMES, MODELS, copy_model, edit_tensors, expected
from fleet import start_pair
from outputs import assert_equal_bits, generate, rms_error
from server import refusal
from test_promise import AT_ONCE, assert_equal_bits_under_pressure, fingerprint, plain_run, run_together

BOTH = pytest.mark.parametrize("method", ["wint8", "wint4"])


@BOTH
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_everything_at_once(serve, name, method):
    server = serve(name, "-q", method, *AT_ONCE)
    assert_equal_bits_under_pressure(server, plain_run(name, "-q", method)[0])


@pytest.mark.parametrize(
    "flags", [["-tp", 7], ["--max-num-batched-tokens", 1, "--max-num-seqs", 1], ["--threads", 5]], ids=str
)
def test_the_calibration_is_the_same_however_it_is_run(serve, flags):
    assert_equal_bits(
        run_together(serve("llama", "-q", "wint4", *flags)), plain_run("llama", "-q", "wint4")[0]
    )


def test_a_model_length_shorter_than_the_calibration(serve):
    short, usual = serve("llama", "-q", "wint8", "--max-model-len", 8), serve("llama", "-q", "wint8")
    assert generate(short, [[5, 6]], max_tokens=6) == generate(usual, [[5, 6]], max_tokens=6)


def test_a_prompt_from_another_instance():
    with start_pair(MODELS / "llama", "-q", "wint4", prefill=["-tp", 2]) as pair, pair.transfers("ipc"):
        assert_equal_bits(run_together(pair.front), plain_run("llama", "-q", "wint4")[0])


def test_each_format_has_its_own_fingerprint(serve):
    assert len({fingerprint(serve("llama", "-q", method)) for method in ("none", "wint8", "wint4")}) == 3


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_the_error_is_in_proportion_to_that_of_bfloat16(serve, name):
    """bfloat16 rounds a value by 0.17% of itself; 8 bits by 0.7% of its row's deviation, and 4 by 10%."""
    cases = [case for case in expected(name)["cases"] if not case["config"]]
    unit = expected(name)["bfloat16_rms_error"]
    assert rms_error(serve(name, "-q", "wint8"), cases) < 4 * unit
    assert rms_error(serve(name, "-q", "wint4"), cases) < 25 * unit


def test_a_weight_that_is_no_number_fails_requests_and_not_the_server(serve, tmp_path):
    folder, name = copy_model("llama", tmp_path), "model.layers.0.mlp.up_proj.weight"
    with edit_tensors(folder) as tensors:
        tensors[name] = tensors[name].with_values([float("nan"), *tensors[name].values()[1:]])
    server = serve(folder, "-q", "wint4")
    assert "NaN" in server.post("/v1/completions", {"prompt": [5, 6]}).text
    assert server.get("/health").status == 200


def test_another_method_is_refused_with_the_choices():
    assert "none, wint8, wint4" in refusal(MODELS / "llama", "-q", "gguf")


# llama.cpp's Q8_0 has an error of 0.084 in 145 MB, and its Q4_0 0.62 in 92 MB. Its tokenizer takes 2 MB.
@pytest.mark.parametrize(("method", "error", "megabytes"), [("wint8", 0.084, 143), ("wint4", 0.465, 90)])
def test_a_real_model_is_nearer_and_smaller_than_in_llama_cpp(
    reference, real_model, serve, method, error, megabytes
):
    server = serve(real_model, "-q", method, "--log-level", "debug")
    assert rms_error(server, reference["cases"]) <= error
    footprint = json.loads(re.search(r'\{.*"weight_bytes".*\}', server.log)[0])
    assert footprint["weight_bytes"] <= megabytes * 1e6
