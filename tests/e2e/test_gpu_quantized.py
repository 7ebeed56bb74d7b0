"""Integer weights and the int8 cache on GPUs: against transformers, and the promise. Also for real GPUs."""

import functools
import math
import re

import pytest

from checkpoints import MODELS, expected
from gpu import GpuServer, needs_plugin
from outputs import assert_equal_bits, generate_alone, generate_together, random_ids, rms_error
from server import Server

pytestmark = needs_plugin

WINT8, WINT4, INT8_KV = ("--quantization", "wint8"), ("--quantization", "wint4"), ("--kv-cache-dtype", "int8")


def short_cases(name):
    return [case for case in expected(name)["cases"] if not case["config"] and len(case["ids"]) < 100]


@pytest.mark.parametrize(
    ("name", "dtype", "flags", "ranks", "most"),
    [
        ("qwen2", "float16", WINT8, 1, 4),
        ("qwen3", "bfloat16", WINT4, 1, 25),
        ("qwen3", "float16", INT8_KV, 1, 4),
        ("llama-biased", "bfloat16", WINT8, 3, 4),
    ],
    ids=["wint8", "wint4", "int8-kv", "inexact-ranks"],
)
def test_scores_are_as_close_to_transformers_as_on_a_cpu_but_for_16_bit_activations(
    name, dtype, flags, ranks, most
):
    unit = expected(name)["bfloat16_rms_error"]  # test_quantization.py gives the reasons for `most` of these
    with Server(MODELS / name, "--device", "cpu", "--dtype", dtype, *flags) as cpu:
        allowed = 1.25 * math.hypot(rms_error(cpu, short_cases(name)), expected(name)[f"{dtype}_rms_error"])
    with GpuServer(name, "--dtype", dtype, *flags, *["--no-exact"] * (ranks > 1), ranks=ranks) as server:
        assert rms_error(server, short_cases(name)) <= min(allowed, most * unit)


PROMPTS = [random_ids(1, 1), random_ids(40, 0) + random_ids(21, 2), random_ids(40, 0) + random_ids(33, 3)]
SETTINGS = [{"max_tokens": 6}, {"max_tokens": 4, "temperature": 0.9, "seed": 1, "n": 2, "echo": True}]


@functools.cache
def plain_run(name, *flags):
    with GpuServer(
        name, *flags, "--enforce-eager", "--max-num-seqs", 1, "--no-enable-prefix-caching"
    ) as server:
        return generate_alone(server, PROMPTS, SETTINGS)


@pytest.mark.parametrize(
    ("name", "flags", "ranks"),
    [("llama-biased", WINT8, 2), ("qwen3", WINT4 + INT8_KV, 3)],
    ids=["wint8", "wint4-and-int8-kv"],
)
def test_batches_chunks_odd_blocks_cache_hits_graphs_and_ranks(name, flags, ranks):
    pressure = ["--max-num-batched-tokens", 37, "--block-size", 5, "--log-level", "debug"]
    with GpuServer(name, *flags, *pressure, ranks=ranks) as server:
        assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), plain_run(name, *flags))
        assert server.metric("vllm:prefix_cache_hits_total") > 0
        assert "recorded a graph" in server.log


def test_int8_holds_more_tokens_in_the_same_memory():
    def blocks(*flags):
        with GpuServer("qwen3", *flags, "--kv-cache-memory-bytes", 10_000_000) as server:
            return int(re.search(r"KV pool: (\d+) blocks", server.log)[1])

    assert blocks(*INT8_KV) > 1.85 * blocks()


def test_a_cache_of_another_float_type_is_refused():
    with GpuServer("llama", "--kv-cache-dtype", "float16", wait=False) as server:
        assert server.wait() == 1
        assert "in int8 or in the weights' type, here bfloat16" in server.log
