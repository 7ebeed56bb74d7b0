"""The CUDA back end against transformers, and against its own plainest run. Also for real GPUs."""

import functools

import pytest

from checkpoints import MODEL_NAMES, copy_model, expected
from gpu import SIMULATED, GpuServer, needs_plugin
from outputs import assert_equal_bits, generate, generate_alone, generate_together, random_ids, rms_error

pytestmark = needs_plugin

# Both round every activation to 16 bits, though not at the same places, so either may come out ahead.
SLACK = 1.25


def plain_cases(name):
    return [case for case in expected(name)["cases"] if not case["config"]]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "bfloat16") for name in MODEL_NAMES] + [("qwen2", "float16"), ("qwen3", "float16")],
)
def test_scores_are_as_close_to_float32_as_those_of_transformers(name, dtype):
    with GpuServer(name, "--dtype", dtype) as server:
        assert rms_error(server, plain_cases(name)) <= SLACK * expected(name)[f"{dtype}_rms_error"]


@pytest.mark.parametrize(
    ("name", "dtype"), [("gpt2", "float16"), ("gpt2", "bfloat16"), ("ernie", "bfloat16")]
)
def test_other_architectures_agree_with_transformers(name, dtype):
    with GpuServer(name, "--dtype", dtype) as server:
        short = [case for case in plain_cases(name) if len(case["ids"]) < 100]
        assert rms_error(server, short) <= SLACK * expected(name)[f"{dtype}_rms_error"]


def test_a_sliding_window_agrees_with_transformers(tmp_path):
    [case] = [case for case in expected("qwen2")["cases"] if case["name"] == "window-from-layer-1"]
    with GpuServer(copy_model("qwen2", tmp_path, case["config"])) as server:
        assert rms_error(server, [case]) <= SLACK * expected("qwen2")["float16_rms_error"]


@pytest.mark.parametrize("ranks", [1, 3], ids=["alone", "three-ranks"])
def test_no_exact_agrees_with_transformers_and_has_another_fingerprint(ranks):
    name = "llama-biased"
    with GpuServer(name, "--no-exact", ranks=ranks) as server:
        assert rms_error(server, plain_cases(name)) <= SLACK * expected(name)["bfloat16_rms_error"]
        [output] = generate(server, PROMPTS[:1], max_tokens=5)
    plain = plain_run(name)[0][0]
    assert output["logprobs"][0] == pytest.approx(plain["logprobs"][0], abs=0.1)
    assert output["fingerprint"] != plain["fingerprint"]


PLAIN = ["--enforce-eager", "--max-num-seqs", 1, "--no-enable-prefix-caching"]
# The last crosses a segment of attention while it decodes, and shares its start with the one before.
PROMPTS = [random_ids(1, 1), random_ids(40, 0) + random_ids(21, 2), random_ids(40, 0) + random_ids(211, 3)]
SETTINGS = [
    {"max_tokens": 10},
    {"max_tokens": 6, "temperature": 0.9, "seed": 1, "top_p": 0.9, "repetition_penalty": 1.3, "n": 2},
    {"max_tokens": 3, "temperature": 1.4, "seed": 2, "top_k": 30, "frequency_penalty": 0.5, "echo": True},
]


@functools.cache
def plain_run(name):
    with GpuServer(name, *PLAIN) as server:
        return generate_alone(server, PROMPTS, SETTINGS)


def assert_keeps_the_promise(server, name):
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), plain_run(name))


def test_scoring_an_output_gives_the_logprobs_that_it_was_decoded_with():
    output = plain_run("qwen3")[0][-1]
    with GpuServer("qwen3") as server:
        [scored] = generate(server, [PROMPTS[-1] + output["ids"]], echo=True, max_tokens=0)
    assert scored["logprobs"][-10:] == output["logprobs"]


@pytest.mark.parametrize("name", ["llama-biased", "qwen3"])
def test_batches_with_graphs(name):
    with GpuServer(name, "--log-level", "debug") as server:
        assert_keeps_the_promise(server, name)
        assert "recorded a graph" in server.log


def test_batches_without_graphs():
    with GpuServer("qwen3", "--enforce-eager", "--log-level", "debug") as server:
        assert_keeps_the_promise(server, "qwen3")
        assert "recorded a graph" not in server.log


def test_chunks_odd_blocks_cache_hits_and_one_padded_graph():
    graphs = ["--graph-optimization-config", '{"cudagraph_capture_sizes": [11]}']
    with GpuServer("qwen3", "--max-num-batched-tokens", 37, "--block-size", 5, *graphs) as server:
        assert_keeps_the_promise(server, "qwen3")
        assert server.metric("vllm:prefix_cache_hits_total") > 0


def test_preemption():
    prompts, settings = PROMPTS[:2], [{"max_tokens": 50, "temperature": 0.9, "seed": 3}]
    with GpuServer("llama-biased", *PLAIN) as server:
        plain = generate_alone(server, prompts, settings)
    with GpuServer("llama-biased", "--num-gpu-blocks-override", 8, "--max-model-len", 120) as server:
        assert_equal_bits(generate_together(server, prompts, settings), plain)
        assert server.metric("vllm:num_preemptions_total") > 0


@pytest.mark.parametrize(
    ("name", "ranks", "flags"),
    [
        ("llama-biased", 2, []),
        ("qwen3", 3, []),
        ("llama-biased", 3, ["--disable-custom-all-reduce"]),
        ("gpt2", 2, []),
    ],
    ids=["two", "three", "three-on-nccl-alone", "gpt2"],
)
def test_ranks(name, ranks, flags):
    with GpuServer(name, *flags, ranks=ranks) as server:
        assert_keeps_the_promise(server, name)
        if SIMULATED:  # real GPUs may have no way to each other's memory
            assert ("use the one-shot all-gather" in server.log) == (not flags)
