"""Starts `baton serve` under mpirun.

with Job(MODELS / "llama", "--data-parallel-size", 2, ranks=4) as job:
    os.kill(job.rank_pid(3), signal.SIGKILL)
"""

import contextlib
import functools
import json
import os
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from checkpoints import MODELS, copy_model
from outputs import Outputs, assert_equal_bits, generate_alone, generate_together, random_ids
from server import BATON, READY, ROOT, Server, errors_in, wait_until

LLAMA = MODELS / "llama"
NETWORK = "eth0" if os.path.exists("/run/netns/host-b") else "lo"  # of tests/two-hosts, or none
# Naming the transports spares MPI a search for network cards.
MPI_ENV = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader" if NETWORK == "lo" else "self,vader,tcp",
    "OMPI_MCA_oob_tcp_if_include": NETWORK,
    "OMPI_MCA_mpi_yield_when_idle": 1,
}
UNBOUND = ("--oversubscribe", "--bind-to", "none")
ON_SIMULATOR = ("env", f"BATON_BUILD={BATON.parent}", "bash", ROOT / "tests/on-simulator")

PROMPTS = [random_ids(count, seed=count) for count in (1, 33, 300)]
SETTINGS: list[Mapping[str, object]] = [
    {"max_tokens": 12},
    {"max_tokens": 6, "temperature": 1, "seed": 5, "top_p": 0.9, "n": 2, "repetition_penalty": 1.3},
    {"max_tokens": 1, "echo": True},
    {"max_tokens": 8, "guided_regex": "[0-9]+"},
]


def what_is_missing(gpus: bool = False) -> str | None:
    if not shutil.which("mpirun") or not (BATON.parent / "libbaton_mpi.so").exists():
        return "Open MPI is not installed, or was not found at build time"
    if gpus and not (BATON.parent / "simulator/libcuda.so.1").exists():
        return "the CUDA simulator was not built"
    return None


def is_alive(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class Job(Server):
    """`options` are mpirun's, and `wrapper` comes before the program of each rank."""

    def __init__(
        self,
        model: Path | str,
        *flags: object,
        ranks: int,
        options: Sequence[object] = UNBOUND,
        wrapper: Sequence[object] = (),
        env: Mapping[str, object] | None = None,
        wait: bool = True,
    ) -> None:
        prefix = ["mpirun", "-np", ranks, *options, *wrapper]
        super().__init__(model, *flags, prefix=prefix, env={**MPI_ENV, **(env or {})}, wait=wait)

    def __enter__(self) -> "Job":
        return self

    def rank_pid(self, rank: int) -> int:
        return int(self.wait_for_log(rf"\[rank {rank}\] process (\d+) on")[1])

    def engine_pid(self) -> int:
        rank = self.rank_pid(0)
        return int(re.findall(r"--engine-pid\0(\d+)", Path(f"/proc/{rank}/cmdline").read_text())[0])

    def pids(self) -> list[int]:
        """Ranks on other hosts are in other sessions."""
        ranks = map(int, re.findall(r"\[rank \d+\] process (\d+) on", self.log))
        return sorted({*super().pids(), *filter(is_alive, ranks)})

    def end_cleanly(self) -> None:
        os.kill(self.engine_pid(), signal.SIGTERM)
        assert self.wait(60) == 0
        assert not errors_in(self.log)


def refusal_of(job: Server) -> str:
    """The log of a job, started with `wait=False`, that must fail and leave nothing running."""
    with job:
        wait_until(lambda: job.process.poll() is not None or READY.search(job.log), "the start to end")
        assert not READY.search(job.log), "the job started"
        assert job.wait(60) > 0
        return job.log


@contextlib.contextmanager
def simulated_gpus() -> Iterator[dict[str, Any]]:
    """Job's arguments for them."""
    with tempfile.TemporaryDirectory() as cache:
        own = ("env", "-u", "CUDA_VISIBLE_DEVICES", f"XDG_CACHE_HOME={cache}")
        yield {"wrapper": (*own, *ON_SIMULATOR)}


def workload(device: str) -> tuple[Sequence[Sequence[int]], Sequence[Mapping[str, object]]]:
    """The simulator is slow."""
    return (PROMPTS, SETTINGS) if device == "cpu" else (PROMPTS[:2], SETTINGS[1:2])


@functools.cache
def plain_outputs(device: str = "cpu") -> Outputs:
    with simulated_gpus() as gpus:
        prefix = gpus["wrapper"] if device == "cuda" else ()
        with Server(LLAMA, "--device", device, "--threads", 1, "--max-num-seqs", 1, prefix=prefix) as plain:
            return generate_alone(plain, *workload(device))


def assert_plain_bits(server: Server, device: str = "cpu") -> None:
    assert_equal_bits(generate_together(server, *workload(device)), plain_outputs(device))


def assert_plain_bits_from_two_replicas(server: Server) -> None:
    """With a prefix cache, the same prompts would all go to one."""
    assert_plain_bits(server)
    prompts = re.findall(r"^vllm:prompt_tokens_total{.*} (\S+)$", server.get("/metrics").text, re.MULTILINE)
    assert len(prompts) == 2 and all(float(count) > 0 for count in prompts)


@contextlib.contextmanager
def endless_model() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as parent:
        yield copy_model("llama", Path(parent), config={"max_position_embeddings": 131072})


def break_in_mid_stream(job: Job, harm: Callable[[], None]) -> tuple[str, float]:
    """The error that ends a stream of `endless_model`, and the seconds from `harm` to it."""
    body = {"model": job.model, "prompt": "a", "max_tokens": 100_000, "ignore_eos": True, "stream": True}
    with contextlib.closing(job.connect()) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"})
        stream = connection.getresponse()
        assert stream.readline().startswith(b"data: ")
        harm()
        began = time.monotonic()
        events = [json.loads(line[6:]) for line in stream if line.startswith(b"data: {")]
    return events[-1]["error"]["message"], time.monotonic() - began
