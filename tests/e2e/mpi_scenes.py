"""What test_mpirun.py runs in tests/two-hosts. Rank 0 and the engine are on host-a."""

import contextlib
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from checkpoints import MODELS, copy_model
from fleet import start_pair
from mpi_job import (
    LLAMA,
    MPI_ENV,
    UNBOUND,
    Job,
    assert_plain_bits,
    assert_plain_bits_from_two_replicas,
    break_in_mid_stream,
    endless_model,
    refusal_of,
    simulated_gpus,
    what_is_missing,
    workload,
)
from outputs import assert_equal_bits, generate_alone, generate_together
from scenes import Unavailable, play, scene
from server import BATON, ROOT, Server, errors_in

HOST_A, HOST_B = "192.0.2.1", "192.0.2.2"


def spread(model: Path | str, *flags: object, on: tuple[int, int], mapping: str = "slot", **more: Any) -> Job:
    """`on` has the ranks of each host."""
    options = (*UNBOUND, "--host", f"host-a:{on[0]},host-b:{on[1]}", "--map-by", mapping)
    return Job(model, *flags, ranks=sum(on), options=options, **more)


def only_on_host_b(command: str) -> list[str]:
    """A wrapper for Job."""
    return ["sh", "-c", f'[ "$(uname -n)" = host-a ] || {command}; exec "$@"', "sh"]


def in_dev_shm() -> list[str]:
    """Of both hosts."""
    return [name for host in ("host-a", "host-b") for name in os.listdir(f"/run/shm-{host}")]


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@scene
def equal_bits_on_the_cpu() -> None:
    for on, mapping in (((1, 1), "slot"), ((1, 2), "slot"), ((2, 2), "node")):
        with spread(LLAMA, on=on, mapping=mapping) as job:
            assert re.search(r"\[rank 1\] process \d+ on host-b", job.log)
            assert_plain_bits(job)
            job.end_cleanly()


@scene
def equal_bits_from_experts_whole_or_shared() -> None:
    model = MODELS / "ernie-moe"
    with Server(model, "--threads", 1, "--max-num-seqs", 1) as server:
        plain = generate_alone(server, *workload("cpu"))
    for flags in ([], ["--enable-expert-parallel"]):
        with spread(model, *flags, on=(1, 2)) as job:
            assert_equal_bits(generate_together(job, *workload("cpu")), plain)
            job.end_cleanly()


@scene
def equal_bits_on_simulated_gpus() -> None:
    if reason := what_is_missing(gpus=True):
        raise Unavailable(reason)
    for on in ((1, 1), (1, 2), (2, 2)):
        with simulated_gpus() as gpus, spread(LLAMA, on=on, **gpus) as job:
            assert f"[rank {on[0]}] opening GPU 0:" in job.log and "share a GPU" not in job.log
            assert "the ranks are on several hosts" in job.log
            assert_plain_bits(job, "cuda")
            job.end_cleanly()


@scene
def replicas_may_lie_across_hosts_or_wholly_on_another() -> None:
    with spread(LLAMA, "-dp", 2, "--no-enable-prefix-caching", on=(1, 3)) as job:
        assert_plain_bits_from_two_replicas(job)
        job.end_cleanly()


@scene
def a_prefill_job_and_a_decode_job_on_both_hosts_are_a_pair() -> None:
    with start_pair(
        LLAMA,
        *("--cache-transfer-protocol", "tcp"),
        prefill=["--host", "0.0.0.0"],
        decode=["--host", HOST_A],
        prefill_options={"prefix": ["mpirun", "-np", 2, *UNBOUND, "--host", "host-a,host-b"]},
        decode_options={"prefix": ["mpirun", "-np", 3, *UNBOUND, "--host", "host-a,host-b:2"]},
        env={**MPI_ENV, "BATON_CLUSTER_KEY": "the key of this test's cluster"},
    ) as pair:
        pair.decode.prefill = {**pair.prefill.address, "prefill_ip": HOST_A}
        with pair.transfers("tcp"):
            assert_plain_bits(pair.front)
    log = refusal_of(spread(LLAMA, "--splitwise-role", "decode", on=(1, 1), wait=False))
    assert "needs a --host that is not a loopback address" in log


@scene
def hosts_with_other_weights_are_refused() -> None:
    with scratch() as parent:
        for host in ("a", "b"):
            (parent / host).mkdir()
            copy_model("llama", parent).rename(parent / host / "model")
        weights = parent / "b/model/model.safetensors"
        data = bytearray(weights.read_bytes())
        data[-1] ^= 1
        weights.write_bytes(data)
        wrapper = ["env", "-C", parent / "a", *only_on_host_b("cd ../b")]
        [error] = errors_in(refusal_of(spread("model", on=(1, 2), wrapper=wrapper, wait=False)))
        assert re.search(r"model.safetensors differs between rank 0 on host-a .* rank 1 on host-b", error)

        shutil.rmtree(parent / "b/model")
        [error] = errors_in(refusal_of(spread("./model", on=(1, 1), wrapper=wrapper, wait=False)))
        assert "rank 1 on host-b: " in error and "./model" in error


@scene
def hosts_with_other_kernels_are_refused() -> None:
    if " avx2 " not in Path("/proc/cpuinfo").read_text():
        raise Unavailable("this CPU has only one kernel path")
    wrapper = ["env", "BATON_CPU_PATH=avx2", *only_on_host_b("export BATON_CPU_PATH=portable")]
    for flags in ((), ("-dp", 2)):
        [error] = errors_in(refusal_of(spread(LLAMA, *flags, on=(1, 1), wrapper=wrapper, wait=False)))
        assert "not compute the same bits" in error
        assert "rank 0 on host-a" in error and "rank 1 on host-b" in error


@scene
def S26_a_dead_rank_on_another_host_ends_the_job() -> None:
    with endless_model() as model, spread(model, on=(1, 2)) as job:
        error, seconds = break_in_mid_stream(job, lambda: os.kill(job.rank_pid(1), signal.SIGKILL))
        assert "rank 1 on host-b" in error and seconds < 5
        assert job.wait(60) > 0
        assert "[engine] rank 1 on host-b" in job.log


@scene
def a_stopped_rank_on_another_host_is_named() -> None:
    with endless_model() as model, spread(model, "--stall-timeout", 2, on=(1, 2)) as job:
        error, _ = break_in_mid_stream(job, lambda: os.kill(job.rank_pid(2), signal.SIGSTOP))
        assert "failed: rank 2 on host-b made no progress" in error
        assert job.wait(60) > 0


@scene
def ctrl_c_ends_the_streams_and_leaves_nothing() -> None:
    before = in_dev_shm()
    with endless_model() as model, spread(model, on=(2, 2)) as job:
        assert in_dev_shm() != before, "MPI has files there while it runs"
        error, _ = break_in_mid_stream(job, lambda: os.killpg(job.pid, signal.SIGINT))
        assert "shutting down" in error
        job.wait(60)
        assert not errors_in(job.log)
    assert in_dev_shm() == before


@scene
def the_example_with_a_hostfile() -> None:
    examples = ROOT / "launch/examples"
    prefix = ["bash", "-c", 'exec bash "$0" "$1" "${@:4}"', examples / "hosts", examples / "hostfile"]
    with Server(LLAMA, prefix=prefix, env={**MPI_ENV, "BATON": BATON}) as server:
        assert "4 rank(s) on 2 host(s)" in server.log
        assert_plain_bits(server)


@scene
def the_example_passes_the_api_key_to_an_engine_on_another_host() -> None:
    with scratch() as folder:
        (folder / "hostfile").write_text("host-a slots=1\n")
        script = ("bash", "-c", 'exec bash "$0" "$1" "${@:4}"', ROOT / "launch/examples/hosts")
        prefix = ["on-host", "host-b", *script, folder / "hostfile"]
        with Server(LLAMA, prefix=prefix, env={**MPI_ENV, "BATON": BATON, "BATON_API_KEY": "key"}) as server:
            assert server.get("/v1/models").status == 401


if __name__ == "__main__":
    play()
