"""Checkpoints that come quantised, on GPUs: against transformers, and the promise. Also for real GPUs."""

import pytest

from gpu import GpuServer, needs_plugin
from outputs import assert_equal_bits, generate_alone, generate_together, random_ids, rms_error
from test_quantized_checkpoints import QUANTIZED, TOKENIZER, expected

pytestmark = needs_plugin

PROMPTS = [random_ids(1, 1), random_ids(21, 2), random_ids(45, 3)]
SETTINGS = [{"max_tokens": 4, "temperature": 0.9, "seed": 1, "echo": True}]


def assert_near_transformers(server, name, dtype):
    """The oracle's error is of 200 tokens, and this of the first 64, so it gets some room."""
    case = expected(name)
    short = {key: case[key][:64] for key in ("ids", "logprobs")}
    assert rms_error(server, [short]) <= 1.5 * case[f"{dtype}_rms_error"]


@pytest.mark.parametrize(
    ("name", "dtype", "flags"),
    [
        ("mixed", "bfloat16", []),
        ("gptq-moe", "float16", ["--enable-expert-parallel"]),
        ("fp8-blocks-moe", "float16", []),
        ("w8a8", "float16", []),
    ],
)
def test_scores_and_equal_bits_across_batches_and_ranks(name, dtype, flags):
    common = [QUANTIZED / name, *TOKENIZER, "--dtype", dtype]
    with GpuServer(*common, "--enforce-eager", "--max-num-seqs", 1, "--no-enable-prefix-caching") as server:
        assert_near_transformers(server, name, dtype)
        plain = generate_alone(server, PROMPTS, SETTINGS)
    with GpuServer(*common, *flags, "--max-num-batched-tokens", 37, ranks=2) as server:
        assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), plain)


@pytest.mark.parametrize("name", ["awq", "gptq"])
def test_inexact_ranks_may_cut_groups(name):
    with GpuServer(QUANTIZED / name, *TOKENIZER, "--no-exact", ranks=2) as server:
        assert_near_transformers(server, name, "float16")
