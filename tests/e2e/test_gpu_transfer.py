"""Prefill and decode on GPUs give the bits of a single GPU server. Also for real GPUs."""

import contextlib
import functools
import os
import re
import signal
from pathlib import Path

import pytest

from checkpoints import MODELS
from fleet import FALLBACKS, Instance, Pair
from gpu import OWN_GPUS, SIMULATED, GpuServer, Trace, count, needs_plugin, needs_simulator
from outputs import assert_equal_bits, generate, generate_together, random_ids
from server import wait_until

pytestmark = needs_plugin

MODEL = "llama-biased"
GPUS = OWN_GPUS or 4
ROWS, IN = (
    "vllm:iteration_tokens_total_sum",
    "baton:swapped_in_blocks_total",
)
# Without their last tokens, which stay with decode, they end inside a block and at the edge of one.
PROMPTS = [random_ids(20, 0), random_ids(65, 1), random_ids(65, 2)]
SETTINGS = [{"max_tokens": 6, "temperature": 0.9, "seed": 1, "n": 2}, {"max_tokens": 3, "echo": True}]
SWAPPING = ["--num-gpu-blocks-override", 6, "--max-model-len", 96, "--swap-space", 0.01]


class GpuInstance(Instance, GpuServer):
    def __init__(self, role, *flags, first_gpu=0, ranks=1, env=None):
        ids = ",".join(str((first_gpu + rank) % GPUS) for rank in range(ranks))
        room = ["--num-gpu-blocks-override", 64, "--max-model-len", 128]  # instances may share a GPU
        flags = ("--device-ids", ids, *room, "--log-level", "debug", *flags)
        env = {"BATON_SIM_IMPLICIT_WAITS": 1, **(env or {})}
        super().__init__(MODEL, role, *flags, ranks=ranks, env=env, wait=False)


@contextlib.contextmanager
def paired(start_prefill, start_decode):
    with start_prefill() as prefill, start_decode() as decode:
        prefill.wait_until_ready()
        decode.wait_until_ready()
        decode.prefill = prefill.address
        yield Pair(prefill, decode, decode)
        assert "simulator:" not in prefill.log + decode.log


def instance(role, *flags, **options):
    return functools.partial(GpuInstance, role, *flags, **options)


@functools.cache
def plain_run(*flags):
    with GpuServer(
        MODEL, *flags, "--enforce-eager", "--max-num-seqs", 1, "--no-enable-prefix-caching"
    ) as server:
        return [[generate(server, [prompt], **fields) for prompt in PROMPTS] for fields in SETTINGS]


def check_prompt(server, index, *flags):
    assert generate(server, [PROMPTS[index]], **SETTINGS[0]) == plain_run(*flags)[0][index]


@pytest.mark.parametrize("protocol", ["ipc", "tcp"])
@pytest.mark.parametrize(("prefill_ranks", "decode_ranks"), [(1, 2), (3, 1)])
def test_equal_bits_between_unequal_rank_counts(tmp_path, protocol, prefill_ranks, decode_ranks):
    trace, by = Trace(tmp_path), ["--cache-transfer-protocol", protocol]
    prefill = instance("prefill", *by, "--max-num-batched-tokens", 40, ranks=prefill_ranks, env=trace.env)
    decode = instance("decode", *by, first_gpu=prefill_ranks, ranks=decode_ranks, env=trace.env)
    with paired(prefill, decode) as pair:
        with pair.transfers(protocol):
            check_prompt(pair.front, 0)
            assert [pair.prefill.metric(ROWS), pair.decode.metric(ROWS)] == [19, 2 * 6]
            plain = [[choice for choices in setting for choice in choices] for setting in plain_run()]
            assert_equal_bits(generate_together(pair.front, PROMPTS, SETTINGS), plain)
        assert "recorded a graph" in pair.decode.log
        if SIMULATED:
            sender, receiver = trace.news(pair.prefill, prefill_ranks - 1), trace.news(pair.decode)
            copies = [any("copy_pieces" in line for line in lines) for lines in (sender, receiver)]
            assert copies == [protocol == "tcp", True]
            assert count(sender + receiver, "stray") == 0


@pytest.mark.parametrize("protocol", ["ipc", "tcp"])
def test_equal_bits_with_an_int8_cache(protocol):
    int8 = ["--kv-cache-dtype", "int8"]
    flags = [*int8, "--cache-transfer-protocol", protocol, "--block-size", 5]
    with paired(instance("prefill", *flags, ranks=2), instance("decode", *flags, first_gpu=2)) as pair:
        with pair.transfers(protocol):
            check_prompt(pair.front, 0, *int8)
        assert pair.decode.metric(ROWS) == 2 * 6


@needs_simulator
@pytest.mark.parametrize(("no_peer_access", "protocol"), [(0, "ipc"), (1, "tcp")])
def test_instances_that_see_different_gpus_take_the_best_way_that_works(no_peer_access, protocol):
    def seeing(role, gpu):
        env = {
            "BATON_SIM_DEVICES": 3,
            "CUDA_VISIBLE_DEVICES": gpu,
            "BATON_SIM_NO_PEER_ACCESS": no_peer_access,
        }
        return instance(role, "--cache-transfer-protocol", "ipc,tcp", env=env)

    with paired(seeing("prefill", 1), seeing("decode", 2)) as pair:
        with pair.transfers(protocol):
            check_prompt(pair.front, 0)
        assert ("peer access is not supported" in pair.prefill.log) == bool(no_peer_access)


def mapped_gpus(server):
    """The simulator keeps each process's GPU memory in a file."""
    maps = Path(f"/proc/{server.worker_pids()[0]}/maps").read_text()
    return len(set(re.findall(r"(\d+) +/memfd:baton-simulated-gpu", maps)))


def test_s38_decode_outlives_a_killed_prefill_and_lets_go_of_its_memory():
    with paired(instance("prefill"), instance("decode")) as pair:
        with pair.transfers("ipc"):
            check_prompt(pair.front, 0)
        assert not SIMULATED or mapped_gpus(pair.decode) == 2
        os.kill(pair.prefill.pid, signal.SIGKILL)
        pair.prefill.wait()
        wait_until(lambda: not SIMULATED or mapped_gpus(pair.decode) == 1, "decode to close the pool")
        check_prompt(pair.front, 1)
        assert pair.decode.metric(FALLBACKS) == 1
        with GpuInstance("prefill") as successor:
            successor.wait_until_ready()
            pair.decode.prefill = successor.address
            with Pair(successor, pair.decode, pair.front).transfers("ipc"):
                check_prompt(pair.front, 2)


# Nothing runs until it is waited for, so a peer that did not wait for a swap would come first.
HELD_BACK = {"BATON_SIM_HOLD_MS": 60_000}


@pytest.mark.parametrize("protocol", ["ipc", "tcp"])
def test_blocks_that_prefill_swaps_in_are_sent_without_being_computed(protocol):
    prefill = instance("prefill", *SWAPPING, env=HELD_BACK)
    decode = instance("decode", "--no-enable-prefix-caching", "--cache-transfer-protocol", protocol)
    with paired(prefill, decode) as pair:
        for index in (1, 2, 1):
            with pair.transfers(protocol):
                check_prompt(pair.front, index)
        assert pair.prefill.metric(IN) > 0
        assert pair.prefill.metric(ROWS) == 2 * 64


def test_blocks_that_decode_evicts_for_a_lease_are_saved_before_the_peer_writes():
    with paired(instance("prefill"), instance("decode", *SWAPPING, env=HELD_BACK)) as pair:
        for index in (1, 2):
            with pair.transfers("ipc"):
                check_prompt(pair.front, index)
        moved = pair.decode.moved()
        check_prompt(pair.front, 1)
        assert [pair.decode.metric(IN), pair.decode.metric(FALLBACKS), pair.decode.moved()] == [4, 0, moved]


def test_a_cpu_does_not_prefill_for_a_gpu():
    with paired(lambda: Instance(MODELS / MODEL, "prefill", wait=False), instance("decode")) as pair:
        check_prompt(pair.front, 0)
        assert pair.decode.metric(FALLBACKS) == 1
        assert "layout" in pair.decode.log
