"""Mixtures of experts on GPUs: against transformers, and the promise. Also for real GPUs."""

import functools

import pytest

from checkpoints import expected
from gpu import GpuServer, needs_plugin
from outputs import assert_equal_bits, generate_alone, generate_together, random_ids, score

pytestmark = needs_plugin

WHOLE = "--enable-expert-parallel"
PROMPTS = [random_ids(1, 1), random_ids(9, 2), random_ids(21, 3)]
SETTINGS = [{"max_tokens": 6}]


@pytest.mark.parametrize(
    ("name", "ranks", "flags"),
    [("qwen3-moe", 1, []), ("ernie-moe", 2, ["--no-exact"]), ("ernie-moe", 2, ["--no-exact", WHOLE])],
    ids=str,
)
def test_scores_agree_with_transformers(name, ranks, flags):
    """In 16 bits, a token now and then goes to another expert than in float32, and lies further off."""
    [case] = [case for case in expected(name)["cases"] if case["name"] == "short"]
    with GpuServer(name, "--dtype", "float16", *flags, ranks=ranks) as server:
        errors = sorted(
            abs(a - b) for a, b in zip(score(server, case["ids"]), case["logprobs"][1:], strict=True)
        )
    assert errors[-4] < 0.02 and errors[-1] < 1


@functools.cache
def plain_run(name, *flags):
    with GpuServer(name, *flags, "--enforce-eager", "--max-num-seqs", 1) as server:
        return generate_alone(server, PROMPTS, SETTINGS)


@pytest.mark.parametrize(
    ("name", "formats", "ranks", "flags"),
    [
        ("ernie-moe", (), 2, []),
        ("ernie-moe", (), 3, [WHOLE]),
        ("qwen3-moe", ("-q", "wint4"), 2, [WHOLE, "--disable-custom-all-reduce"]),
    ],
    ids=["shares", "whole-experts", "wint4-through-nccl"],
)
def test_batches_chunks_graphs_and_ranks(name, formats, ranks, flags):
    pressure = ["--max-num-batched-tokens", 17, "--log-level", "debug"]
    with GpuServer(name, *formats, *flags, *pressure, ranks=ranks) as server:
        assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), plain_run(name, *formats))
        assert "recorded a graph" in server.log
