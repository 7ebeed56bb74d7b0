"""--swap-space: cached blocks that a GPU's pool evicts come back from the host. Also for real GPUs."""

import functools
import re

import pytest

from gpu import GpuServer, Trace, count, needs_plugin, needs_simulator
from outputs import generate, random_ids
from worker_kills import kill_and_await_replacement

MODEL = "llama-biased"
# Each takes five blocks of the six, and four of those can be cached.
SMALL_POOL = ["--num-gpu-blocks-override", 6, "--max-model-len", 96]
PROMPTS = [random_ids(70, seed) for seed in range(3)]
FIELDS = {"max_tokens": 4, "temperature": 0.9, "seed": 1}
HITS, OUT, IN = (
    "vllm:prefix_cache_hits_total",
    "baton:swapped_out_blocks_total",
    "baton:swapped_in_blocks_total",
)


@functools.cache
def plain_run(*flags):
    with GpuServer(
        MODEL, *flags, "--enforce-eager", "--max-num-seqs", 1, "--no-enable-prefix-caching"
    ) as server:
        return [generate(server, [prompt], n=2, **FIELDS) for prompt in PROMPTS]


def cached_blocks(server, index, *flags):
    """Runs a prompt, checks its bits, and returns how many of its blocks were not computed."""
    before = server.metric(HITS)
    assert generate(server, [PROMPTS[index]], n=2, **FIELDS) == plain_run(*flags)[index]
    return (server.metric(HITS) - before) / 16


@needs_plugin
@pytest.mark.parametrize(
    ("ranks", "flags"),
    [(1, []), (2, []), (1, ["--kv-cache-dtype", "int8"])],
    ids=["alone", "two-ranks", "int8"],
)
def test_evicted_prompts_come_back_with_equal_bits(ranks, flags):
    with GpuServer(MODEL, *flags, *SMALL_POOL, "--swap-space", 0.01, ranks=ranks) as server:
        assert [cached_blocks(server, index, *flags) for index in (0, 1, 2, 0, 1, 2)] == [0, 0, 0, 4, 4, 4]
        assert server.metric(OUT) == 12
        assert server.metric(IN) == 12


@needs_plugin
def test_the_swap_space_goes_with_its_workers_and_their_replacements_fill_another():
    with GpuServer(MODEL, *SMALL_POOL, "--swap-space", 0.01) as server:
        assert [cached_blocks(server, index) for index in (0, 1)] == [0, 0]
        kill_and_await_replacement(server)
        assert [cached_blocks(server, index) for index in (0, 1, 0)] == [0, 0, 4]


@needs_plugin
def test_a_full_swap_space_gives_up_the_oldest_and_a_tiny_one_is_refused():
    with GpuServer(MODEL, "--swap-space", 1e-9, wait=False) as server:
        assert server.wait() == 1
        block_bytes = int(re.search(r"--swap-space .* one block takes (\d+)", server.log)[1])
    with GpuServer(MODEL, *SMALL_POOL, "--swap-space", 6.5 * block_bytes / 2**30) as server:
        assert "swap space: 6 blocks" in server.log
        assert [cached_blocks(server, index) for index in (0, 1, 2, 0)] == [0, 0, 0, 2]


@needs_plugin
@needs_simulator
def test_swapping_adds_two_launches_to_a_step_and_no_wait(tmp_path):
    trace = Trace(tmp_path)
    with GpuServer(MODEL, *SMALL_POOL, "--swap-space", 0.01, env=trace.env) as server:
        for index in (0, 0, 1):
            generate(server, [PROMPTS[index]], max_tokens=1)
        trace.news(server)
        generate(server, [PROMPTS[0]], max_tokens=1)
        lines = trace.news(server)
        assert server.metric(IN) >= 3
    assert sum("copy_pieces" in line for line in lines if line.startswith("kernel")) == 2
    assert count(lines, "wait") == 1


def test_on_a_cpu_the_flag_changes_nothing_and_the_log_says_so(serve):
    server = serve(MODEL, *SMALL_POOL, "--swap-space", 1)
    assert "--swap-space changes nothing" in server.log
    for index in (0, 1, 2, 0):
        generate(server, [PROMPTS[index]], max_tokens=1)
    assert [server.metric(name) for name in (HITS, OUT, IN)] == [0, 0, 0]
