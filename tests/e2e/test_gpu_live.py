"""--dynamic-load-weight on GPUs: graphs, CUDA IPC, the swap space and memory."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkpoints import MODELS, Tensor, copy_model, edit_tensors
from gpu import OWN_GPUS, GpuServer, Trace, count, needs_plugin, needs_simulator
from live import LIVE, control, hand_over, make_version, update
from outputs import generate, random_ids
from server import BATON, ROOT, VISIBLE_GPUS, wait_until
from worker_kills import kill_and_await_replacement

pytestmark = needs_plugin

MODEL = "llama-biased"
OLD = MODELS / MODEL
PROMPT = random_ids(20, 1)


def bits(server, prompt=PROMPT):
    """Long enough for a graph to be recorded and replayed."""
    return generate(server, [prompt], max_tokens=5, temperature=1, seed=3)


def fresh(folder, *flags):
    with GpuServer(folder, "--enforce-eager", *flags) as server:
        return bits(server)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return make_version(MODEL, tmp_path_factory.mktemp("versions"), 1)


@pytest.fixture(scope="module")
def wanted(new):
    return {OLD: fresh(OLD), new: fresh(new)}


def hand_over_from_gpu(server, folder):
    env = {**os.environ, "BATON_BUILD": str(BATON.parent), "PYTHONPATH": str(ROOT / "engine/python")}
    if VISIBLE_GPUS is not None:
        env["CUDA_VISIBLE_DEVICES"] = VISIBLE_GPUS
    prefix = [] if OWN_GPUS else ["bash", ROOT / "tests/on-simulator"]
    command = [*prefix, sys.executable, ROOT / "tests/e2e/live.py", server.url, folder]
    return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("ranks", [1, 2])
def test_no_stale_graph_runs_after_an_update_or_a_sleep(new, wanted, tmp_path, ranks):
    trace = Trace(tmp_path)
    with GpuServer(MODEL, *LIVE, "--num-gpu-blocks-override", 64, ranks=ranks, env=trace.env) as server:

        def check(folder):
            assert bits(server) == wanted[folder]
            if not OWN_GPUS:
                calls = trace.news(server)
                assert count(calls, "captured") > 0
                assert count(calls, "graph") > 0

        check(OLD)
        assert not update(server, new)["in_place"]
        check(new)
        hand_over(server, OLD, in_place=True)
        check(OLD)
        assert hand_over_from_gpu(server, new)["version"] == "from-gpu"
        check(new)
        for tags in ("kv_cache", "weight"):
            control(server, "/v1/sleep", tags=tags)
            control(server, "/v1/wakeup")
            check(new)
        kill_and_await_replacement(server)
        assert bits(server) == wanted[new]

        stale = {"name": "a", "dtype": "F32", "shape": [2], "handle": "00" * 64, "offset": 0, "bytes": 8}
        assert "cannot read a by CUDA IPC" in control(server, "/v1/update_weights", 400, cuda_ipc=[stale])
        assert bits(server) == wanted[new]


def test_weights_are_quantised_beside_running_steps(new):
    flags = ("-q", "wint8")
    with (
        GpuServer(MODEL, *LIVE, *flags, "--num-gpu-blocks-override", 64, ranks=2) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        running = pool.submit(generate, server, [PROMPT], max_tokens=200)
        wait_until(lambda: server.metric("vllm:generation_tokens_total"), "a token")
        assert not update(server, new, mode="restart")["in_place"]
        control(server, "/v1/abort_requests", abort_all=True)
        running.result()
        assert bits(server) == fresh(new, *flags)


def test_the_swap_space_is_emptied(new, wanted):
    small = ("--num-gpu-blocks-override", 2, "--max-model-len", 32, "--swap-space", 0.01)
    with GpuServer(MODEL, *LIVE, *small) as server:
        bits(server)
        bits(server, random_ids(20, 2))
        assert server.metric("baton:swapped_out_blocks_total") > 0
        update(server, new)
        assert bits(server) == wanted[new]
        assert server.metric("baton:swapped_in_blocks_total") == 0


@needs_simulator
def test_with_no_room_for_two_copies_it_loads_in_place_and_sleep_makes_room(tmp_path):
    folder = copy_model("llama", tmp_path, {"vocab_size": 1 << 17})
    with edit_tensors(folder) as tensors:  # of 38 MB
        tensors["model.embed_tokens.weight"] = Tensor("BF16", [1 << 17, 144], bytes(288 << 17))
    env = {"BATON_SIM_MEMORY": 170_000_000, "BATON_SIM_FAULTS": tmp_path}
    with GpuServer(folder, *LIVE, "--max-num-batched-tokens", 4, env=env) as server:
        assert update(server, folder)["in_place"]
        control(server, "/v1/sleep", tags="kv_cache")
        assert not update(server, folder)["in_place"]

        control(server, "/v1/sleep")
        (tmp_path / "full.0").touch()
        for tags in ("weight", "kv_cache"):
            assert "out of memory" in control(server, "/v1/wakeup", 409, tags=tags)
        (tmp_path / "full.0").unlink()
        assert control(server, "/v1/wakeup")["asleep"] == []
        assert server.metric("baton:worker_losses_total") == 0
