"""`baton doctor`, judged by what the server then does."""

import json
import os
import re

import pytest

from checkpoints import MODELS, copy_model
from confinement import with_presented_memory
from gpu import GpuServer, needs_plugin, needs_simulator
from mock_instance import MockInstance
from server import BATON, ROOT, refusal
from terminal import run


def doctor(*flags, **options):
    """The findings, by topic."""
    status, out, err = run("doctor", "--json", *flags, **options)
    report = json.loads(out)
    faults = [one for one in report["findings"] if one["status"] in ("warning", "problem")]
    assert all(one["advice"] for one in faults) and len(faults) == report["problems"] + report["warnings"]
    assert status == min(1, report["problems"]) and not err
    return {one["topic"]: one for one in report["findings"]}


def on_gpus(*flags, cache, **variables):
    env = {
        "BATON_BUILD": BATON.parent,
        "XDG_CACHE_HOME": cache,
        "CUDA_VISIBLE_DEVICES": None,
        "BATON_SIM_DEVICES": 1,
    }
    return doctor(*flags, env=env | variables, prefix=["bash", ROOT / "tests/on-simulator"])


def pool_tokens(server):
    return 16 * int(re.search(r"KV pool: (\d+) blocks of 16", server.log)[1])


def test_it_sees_the_machine_as_the_server_does(llama):
    found = doctor(MODELS / "llama")
    assert (
        f"computing on cpu {found['cpu']['facts']['path']} with {found['cores']['facts']['usable']} thread"
        in llama.log
    )
    assert f"held in {found['fit']['facts']['weight_bytes'] / 1e6:.1f} MB" in llama.log
    assert found["gpus"]["status"] == "absent" and found["fit"]["status"] == "ok" and "rdma" in found
    if (BATON.parent / "libbaton_mpi.so").exists():
        assert "MPI" in found["mpi"]["facts"]["library"]
    status, out, _ = run("doctor")
    assert (
        status == 0
        and re.search(r"^ok +baton +version", out)
        and "\n0 problems" in out
        and "fit" not in out.split()
    )


def test_tight_limits_and_a_slow_path_get_advice():
    limits = ["prlimit", "--nofile=100:200", "--memlock=65536", f"--fsize={2**30}"]
    found = doctor("--threads", 4096, prefix=limits, env={"BATON_CPU_PATH": "portable"})
    assert {found[topic]["status"] for topic in ("cpu", "cores", "open files", "ulimit")} == {"warning"}
    assert found["open files"]["facts"]["limit"] == 200 and found["ulimit"]["facts"]["memlock_bytes"] == 65536
    assert "ulimit -f unlimited" in found["ulimit"]["advice"]
    found = doctor(
        "--device",
        "cuda",
        "--splitwise-role",
        "decode",
        "--rdma-device",
        "none0",
        env={"BATON_CPU_PATH": "z80"},
    )
    assert {found[topic]["status"] for topic in ("cpu", "gpus", "rdma")} == {"problem"}


@pytest.mark.parametrize(
    "name, flags", [("llama", []), ("qwen3-moe", ["-tp", 2, "-q", "wint8", "--kv-cache-dtype", "int8"])]
)
def test_the_pool_is_the_one_that_the_server_makes(serve, tmp_path, name, flags):
    host = with_presented_memory(tmp_path, 300 << 20)
    folder = copy_model(name, tmp_path, {"max_position_embeddings": 32768})
    found = doctor(folder, *flags, prefix=host)
    assert found["memory"]["facts"]["available_bytes"] == 300 << 20 and "cgroup" in found["memory"]["text"]
    assert found["fit"]["facts"]["kv_tokens"] == pool_tokens(serve(folder, *flags, prefix=host))


def test_advice_for_a_model_that_is_too_large_works(serve, tmp_path):
    host = with_presented_memory(tmp_path, 64 << 20)
    folder = copy_model(
        "llama", tmp_path, {"hidden_size": 576, "intermediate_size": 1024, "dtype": "float32"}
    )
    flags = [
        "--load-format",
        "dummy",
        "--max-num-batched-tokens",
        16,
        "--max-num-seqs",
        4,
        "--gpu-memory-utilization",
        1,
    ]
    fit = doctor(folder, *flags, prefix=host)["fit"]
    assert fit["status"] == "problem" and "not enough memory" in fit["text"]
    assert serve(folder, *flags, prefix=host, wait=False).wait() == 1
    advised = re.fullmatch(r"It fits with (--quantization .*)\.", fit["advice"])[1].split()
    assert serve(folder, *flags, *advised, prefix=host).complete("a", max_tokens=1)


def test_a_checkpoint_that_cannot_work_gets_the_servers_reason(tmp_path):
    for config, flags in [
        ({"architectures": ["Other"]}, []),
        ({"intermediate_size": 64}, []),
        ({}, ["-tp", 10]),
    ]:
        folder = copy_model("llama", tmp_path, config)
        model = doctor(folder, *flags)["model"]
        assert model["status"] == "problem" and model["text"] in refusal(folder, *flags)


def test_a_model_on_the_hub_is_judged_without_its_weights(tmp_path):
    folder = copy_model(
        "llama",
        tmp_path,
        {"dtype": "float32", "hidden_size": 73728, "intermediate_size": 2**20, "num_hidden_layers": 200},
    )

    def hub(call):
        if call.path.startswith("/api/"):
            listing = {"sha": "c" * 40, "siblings": [{"rfilename": name} for name in os.listdir(folder)]}
            return call.reply(200, json.dumps(listing).encode())
        name = call.path.rpartition("/")[2]
        call.reply(200, (folder / name).read_bytes(), ETag=name)

    with MockInstance(hub) as mock:
        env = {
            "HF_ENDPOINT": f"http://{mock.name}",
            "HF_HOME": tmp_path,
            "HF_HUB_OFFLINE": 0,
            "no_proxy": "127.0.0.1",
        }
        found = doctor("org/huge", "--download-dir", tmp_path / "hub", env=env)
    assert not any("safetensors" in seen.target for seen in mock.seen)
    assert found["model"]["status"] == "ok" and found["fit"]["status"] == found["disk"]["status"] == "problem"
    assert found["fit"]["facts"]["weight_bytes"] == pytest.approx(
        4 * 200 * 73728 * (3 * 2**20 + 384), rel=0.01
    )


def test_a_check_that_hangs_is_given_up(tmp_path):
    folder = copy_model("llama", tmp_path, files={"config.json": None})
    os.mkfifo(folder / "config.json")
    model = doctor(folder, "--check-timeout", 0.5)["model"]
    assert model["status"] == "problem" and "did not end within 0.5 s" in model["text"]


@needs_plugin
@needs_simulator
def test_gpus_are_checked_and_their_pool_is_foreseen(tmp_path):
    memory = {"BATON_SIM_MEMORY": 40 << 20, "BATON_SIM_DEVICES": 2, "BATON_SIM_CAPABILITY": "90,75"}
    flags = ["--max-num-batched-tokens", 256]
    found = on_gpus(MODELS / "llama", *flags, cache=tmp_path, **memory)
    assert [found[topic]["status"] for topic in ("gpus", "nccl", "gpu 0", "gpu 1", "fit")] == [
        "ok",
        "ok",
        "ok",
        "warning",
        "ok",
    ]
    assert found["gpu 0"]["facts"]["total_bytes"] == 40 << 20 and found["nccl"]["facts"]["version"] > 20000
    with GpuServer("llama", *flags, env=memory) as server:
        assert found["fit"]["facts"]["device"] == "cuda"
        assert found["fit"]["facts"]["kv_tokens"] == pytest.approx(pool_tokens(server), rel=0.02)


@needs_plugin
@needs_simulator
def test_a_gpu_that_is_missing_faulty_or_stuck_is_named(tmp_path):
    gpus = on_gpus("--device", "cuda", cache=tmp_path, BATON_SIM_NO_DRIVER=1)["gpus"]
    assert gpus["status"] == "problem" and "too old" in gpus["text"] and "driver" in gpus["advice"]
    (tmp_path / "fault.0").touch()
    found = on_gpus(MODELS / "llama", "-tp", 2, cache=tmp_path, BATON_SIM_FAULTS=tmp_path)
    assert "the CPU would be used" in found["gpus"]["text"] and found["gpu 0"]["status"] == "problem"
    assert found["fit"]["facts"]["device"] == "cpu"
    (tmp_path / "fault.0").rename(tmp_path / "hang.0")
    found = on_gpus("--check-timeout", 1.5, cache=tmp_path, BATON_SIM_FAULTS=tmp_path)
    assert "did not end" in found.get("gpu 0", found["gpus"])["text"] and "mpi" in found
