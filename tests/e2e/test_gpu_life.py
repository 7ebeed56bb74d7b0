"""A GPU server's start, its work for each step and its failures, as the simulator shows them."""

import functools
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from checkpoints import copy_model
from gpu import GpuServer, Trace, count, needs_plugin, needs_simulator
from outputs import generate
from server import BATON, wait_until
from worker_kills import kill_and_await_replacement

pytestmark = [needs_plugin, needs_simulator]

MODEL = "llama-biased"


def failed_start(model, *flags, **options):
    with GpuServer(model, *flags, wait=False, **options) as server:
        assert server.wait(120) == 1
        assert "ready on" not in server.log
        return server.log


def test_auto_takes_a_gpu_and_says_that_it_rounds_float32():
    with GpuServer("qwen3", "--device", "auto") as server:
        assert "computing on cuda sm_90" in server.log
        assert re.search(r"warning.*float32", server.log)


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES"),
        ({"BATON_SIM_NO_DRIVER": 1}, "driver"),
        ({"BATON_SIM_CAPABILITY": 75}, "sm_75"),
    ],
)
def test_without_a_usable_gpu_auto_says_why_and_cuda_refuses(env, reason):
    with GpuServer(MODEL, "--device", "auto", env=env) as server:
        assert "computing on cpu" in server.log
        assert reason in server.log
    assert reason in failed_start(MODEL, env=env)


def test_a_test_server_keeps_its_choices_of_gemm_out_of_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with GpuServer(MODEL, "--log-level", "debug") as server:
        generate(server, [[5]], max_tokens=1)
        server.wait_for_log("product .* uses")
    assert not any(tmp_path.iterdir())


def test_ids_choose_among_the_visible_gpus(tmp_path):
    trace = Trace(tmp_path)
    env = {"CUDA_VISIBLE_DEVICES": "3,0,1", **trace.env}
    with GpuServer(MODEL, "--device-ids", "2,0", ranks=2, env=env) as server:
        used = [[line for line in trace.news(server, rank) if line.startswith("device")] for rank in (0, 1)]
    assert used == [["device 1"], ["device 3"]]


def pool_bytes(*flags):
    with GpuServer(MODEL, "--max-num-seqs", 2048, *flags, env={"BATON_SIM_MEMORY": 10**9}) as server:
        return 1e6 * float(server.wait_for_log(r"KV pool: .* up to ([\d.]+) MB")[1])


def test_the_pool_follows_the_share_of_memory_or_else_the_bytes_given():
    small, large = (pool_bytes("--gpu-memory-utilization", share) for share in (0.2, 0.3))
    assert 1e8 < small < 2e8
    assert large - small == pytest.approx(1e8, rel=0.01)
    exact = pool_bytes("--kv-cache-memory-bytes", "300m", "--gpu-memory-utilization", 0.2)
    assert exact == pytest.approx(3e8, rel=0.001)


@pytest.mark.parametrize(
    ("flags", "memory"), [([], 10**6), (["--kv-cache-memory-bytes", "2G"], 2**30)], ids=["start", "pool"]
)
def test_too_little_memory_stops_the_start_with_the_figures(flags, memory):
    log = failed_start(MODEL, *flags, env={"BATON_SIM_MEMORY": memory})
    assert re.search(r"GPU.*memory.* \d+ .*bytes.* \d+ ", log)


def test_a_share_too_small_for_the_weights_is_named():
    log = failed_start(MODEL, "--gpu-memory-utilization", 0.001)
    assert re.search(r"not enough GPU memory for the weights.*see --gpu-memory-utilization", log)


def launches_in_a_decode_step(tmp_path, name, layers, ranks, flags):
    folder = copy_model(
        name, tmp_path, {"num_hidden_layers": layers, "layer_types": None, "mlp_only_layers": []}
    )
    trace = Trace(tmp_path)
    with GpuServer(folder, "--load-format", "dummy", *flags, ranks=ranks, env=trace.env) as server:
        generate(server, [[5, 6]], max_tokens=3)
        return count(trace.news(server), "captured ")


@pytest.mark.parametrize(
    ("name", "ranks", "flags", "most"),
    [
        ("qwen3", 1, [], 9),
        ("qwen3", 2, [], 13),
        ("qwen3", 2, ["--no-exact"], 12),
        ("qwen3", 1, ["--quantization", "wint4", "--kv-cache-dtype", "int8"], 13),
        ("qwen3-moe", 1, [], 13),
    ],
    ids=["one", "two", "inexact", "quantized", "experts"],
)
def test_launches_in_a_decode_layer(tmp_path, name, ranks, flags, most):
    one, two = (launches_in_a_decode_step(tmp_path, name, layers, ranks, flags) for layers in (1, 2))
    print(f"{two - one} launches a layer")
    assert 8 <= two - one <= most


def test_a_decode_step_is_one_graph_and_one_wait(tmp_path):
    trace = Trace(tmp_path)
    with GpuServer(MODEL, env=trace.env) as server:
        generate(server, [[5]], max_tokens=3)
        trace.news(server)
        generate(server, [[6]], max_tokens=12)
        lines = trace.news(server)
    assert count(lines, "graph ") == 12
    assert 12 <= count(lines, "wait") <= 13  # a last step may only release the sequence
    assert count(lines, "kernel ", "task ") <= 4 * 12  # tokens in, logits, sampling, tokens out


def last_words(server):
    """Sends a request that the server cannot survive, and returns what it logs of its workers' ends."""
    reply = server.post("/v1/completions", {"prompt": [5], "max_tokens": 5, "ignore_eos": True})
    assert reply.status >= 500
    assert server.wait(120) == 1
    return "\n".join(line for line in server.log.splitlines() if " error " in line or "replacing" in line)


@pytest.mark.parametrize(
    ("fault", "ranks", "message"),
    [
        ("fault.0", 1, "rank 0 failed: the GPU failed .*illegal"),
        ("fault.1", 2, "rank 1 failed: the GPU failed .*illegal"),
        ("full.0", 1, "rank 0 failed: .*graph .*--enforce-eager.*out of memory"),
    ],
)
def test_a_fault_that_stays_ends_the_server_with_its_cause(tmp_path, fault, ranks, message):
    with GpuServer(MODEL, ranks=ranks, env={"BATON_SIM_FAULTS": tmp_path}) as server:
        generate(server, [[5]], max_tokens=1)
        (tmp_path / fault).touch()
        assert re.search(message, last_words(server))


@pytest.mark.parametrize("flags", [[], ["--disable-custom-all-reduce"]], ids=["one-shot", "nccl"])
def test_a_killed_peer_is_named_and_replaced_in_mid_reply(flags):
    with GpuServer(MODEL, *flags, ranks=2) as server, ThreadPoolExecutor(1) as pool:
        run = functools.partial(generate, server, [[5, 6, 7]], max_tokens=12, temperature=1, seed=1)
        disturbed = pool.submit(run)
        wait_until(lambda: server.metric("vllm:generation_tokens_total"), "the first token")
        kill_and_await_replacement(server, 1)
        assert disturbed.result() == run()
        assert re.search(r"rank 1 .*SIGKILL; replacing", server.log)


def test_new_workers_load_the_engines_plugin_whatever_is_on_disk(tmp_path):
    program, plugin = (
        Path(shutil.copy(BATON.parent / name, tmp_path)) for name in ("baton", "libbaton_cuda.so")
    )
    with GpuServer(MODEL, program=program) as server:
        expected = generate(server, [[5]], max_tokens=2)
        plugin.unlink()
        plugin.write_text("half of another build")
        kill_and_await_replacement(server)
        assert generate(server, [[5]], max_tokens=2) == expected


@pytest.mark.parametrize(
    ("fault", "flags", "message"),
    [
        ("fault.1", [], "rank 1 failed: the GPU failed"),
        ("hang.1", [], "rank 1 made no progress for 5 s"),
        ("hang.1", ["--disable-custom-all-reduce"], "rank 1 made no progress for 5 s"),
    ],
    ids=["fault", "hang-one-shot", "hang-nccl"],
)
def test_a_fault_or_hang_that_passes_fails_no_request(tmp_path, fault, flags, message):
    with (
        GpuServer(MODEL, "--stall-timeout", 5, *flags, ranks=2, env={"BATON_SIM_FAULTS": tmp_path}) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        expected = generate(server, [[5]], max_tokens=3)
        (tmp_path / fault).touch()
        disturbed = pool.submit(generate, server, [[5]], max_tokens=3)
        server.wait_for_log(message + ".*; replacing the workers")
        (tmp_path / fault).unlink()
        assert disturbed.result() == expected


def test_replicas_take_their_own_gpus_and_need_enough_of_them(tmp_path):
    trace = Trace(tmp_path)
    with GpuServer(MODEL, "-dp", 2, env=trace.env) as server:
        used = [line for worker in (0, 1) for line in trace.news(server, worker) if line.startswith("device")]
        assert sorted(used) == ["device 0", "device 1"]
        assert generate(server, [[5, 6]], max_tokens=2) == generate(server, [[5, 6]], max_tokens=2)
    assert "--data-parallel-size 3 at --tensor-parallel-size 2 needs 6 GPUs" in failed_start(
        MODEL, "-dp", 3, ranks=2
    )
