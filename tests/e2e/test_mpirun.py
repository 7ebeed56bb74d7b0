"""`mpirun -np N baton serve`, on one host and on the two of tests/two-hosts."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import mpi_scenes
from checkpoints import MODELS
from fleet import Router, start_pair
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
)
from scenes import names_in
from server import BATON, ROOT, Process, Server, errors_in, wait_until
from stage import Stage, unavailable
from traffic import COMPLETIONS, Ask, difference, outcome, pieces


def require(gpus=False):
    if reason := what_is_missing(gpus):
        unavailable(reason)


@pytest.fixture(autouse=True)
def mpi():
    require()


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_equal_bits_on_the_cpu(ranks):
    with Job(LLAMA, ranks=ranks) as job:
        assert job.worker_pids() == [job.rank_pid(rank) for rank in range(ranks)]
        assert len(job.pids()) == ranks + 2  # with mpirun and the engine
        assert_plain_bits(job)
        job.end_cleanly()


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_equal_bits_on_simulated_gpus(ranks):
    require(gpus=True)
    with simulated_gpus() as gpus, Job(LLAMA, ranks=ranks, **gpus) as job:
        assert all(f"[rank {rank}] opening GPU {rank}:" in job.log for rank in range(ranks))
        assert_plain_bits(job, "cuda")
        job.end_cleanly()


def test_data_parallel_size_divides_the_job():
    with Job(LLAMA, "-dp", 2, "--no-enable-prefix-caching", ranks=4) as job:
        assert "2 replica(s) of 2" in job.log
        assert_plain_bits_from_two_replicas(job)
        job.end_cleanly()


def test_a_prefill_job_and_a_decode_job_are_a_pair():
    def under_mpirun(ranks):
        return {"prefix": ["mpirun", "-np", ranks, *UNBOUND]}

    with (
        start_pair(
            LLAMA, prefill_options=under_mpirun(3), decode_options=under_mpirun(2), env=MPI_ENV
        ) as pair,
        pair.transfers("ipc"),
    ):
        assert_plain_bits(pair.front)


def test_one_rank_of_a_host_downloads(tmp_path):
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if self.path.startswith("/api/"):
                files = [{"rfilename": file.name} for file in LLAMA.iterdir()]
                body = json.dumps({"sha": "a" * 40, "siblings": files}).encode()
            else:
                body = (LLAMA / Path(self.path).name).read_bytes()
            self.send_response(200)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", len(body))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        env = {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": 0, "HF_HOME": tmp_path, "no_proxy": "127.0.0.1"}
        with Job("some/model", "--download-dir", tmp_path, ranks=3, env=env) as job:
            assert_plain_bits(job)
            job.end_cleanly()
        hub.shutdown()
    assert sum(path.startswith("/api/") for path in asked) == 1


def test_only_a_rank_loads_mpi(llama):
    def loads_mpi(pid):
        return "libmpi" in Path(f"/proc/{pid}/maps").read_text()

    assert not any(map(loads_mpi, llama.pids()))
    with Job(LLAMA, ranks=1) as job:
        assert loads_mpi(job.rank_pid(0)) and not loads_mpi(job.engine_pid())
        job.end_cleanly()


@pytest.mark.parametrize(
    ("model", "flags", "ranks", "reason"),
    [
        (LLAMA, ["-tp", 4], 2, "started 2 rank(s), but --tensor-parallel-size 4"),
        (MODELS / "qwen3", [], 5, "4 query heads and so takes at most 4"),
        ("/no/such/model", [], 2, "/no/such/model"),
    ],
    ids=["another-size", "too-many-ranks", "no-model"],
)
def test_a_job_that_cannot_work_says_why(model, flags, ranks, reason):
    log = refusal_of(Job(model, *flags, ranks=ranks, wait=False))
    assert sum(reason in line for line in log.splitlines()) == 1 and len(errors_in(log)) <= 1


def test_help_is_shown_once_and_leaves_no_rank_waiting():
    with Job(LLAMA, "--help", ranks=2, wait=False) as job:
        assert job.wait(60) == 0
        assert job.log.count("--max-model-len N") == 1


def test_a_build_without_the_plugin_says_so_and_another_build_is_refused(tmp_path):
    other = shutil.copy(BATON, tmp_path)
    serve = ["serve", LLAMA, "--port", 0]
    job = Process(["mpirun", "-np", 2, *UNBOUND, other, *serve], MPI_ENV)
    assert job.wait(60) > 0
    assert "the MPI plugin" in job.log and "ready on" not in job.log

    shutil.copy(BATON.parent / "libbaton_mpi.so", tmp_path)
    with open(other, "ab") as program:
        program.write(b"rebuilt")
    job = Process(["mpirun", *UNBOUND, "-np", 1, BATON, *serve, ":", "-np", 1, other, *serve], MPI_ENV)
    assert job.wait(60) > 0
    assert "not the same build of baton: the program of rank 1 on" in job.log


@pytest.mark.parametrize("rank", [0, 1])
def test_S26_a_dead_rank_ends_the_job(rank):
    with endless_model() as model, Job(model, ranks=2) as job:
        pid = job.rank_pid(rank)
        error, seconds = break_in_mid_stream(job, lambda: os.kill(pid, signal.SIGKILL))
        assert f"rank {rank} on" in error and seconds < 5
        assert job.wait(60) > 0
        assert re.search(rf"\[engine\] rank {rank} on \S+ \(process {pid}\) has died", job.log)


ENDINGS = {
    "rank 0 is killed": lambda job: os.kill(job.rank_pid(0), signal.SIGKILL),
    "rank 1 is killed": lambda job: os.kill(job.rank_pid(1), signal.SIGKILL),
    "Ctrl-C": lambda job: os.killpg(job.pid, signal.SIGINT),
    "SIGTERM": lambda job: os.kill(job.pid, signal.SIGTERM),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_stream_outlives_its_job(ending):
    body = {"prompt": "a", "max_tokens": 100_000, "ignore_eos": True, "stream": True, "logprobs": 1}
    ask = Ask(COMPLETIONS, {**body, "seed": 1, "temperature": 1, "presence_penalty": 0.5})
    with contextlib.ExitStack() as stack:
        model, router = stack.enter_context(endless_model()), stack.enter_context(Router())
        jobs = [
            stack.enter_context(Job(model, "--router", router.url, ranks=2, wait=False)) for _ in range(2)
        ]
        for job in jobs:
            job.wait_until_ready()
        router.wait_for_instances(mixed=2)
        with contextlib.closing(pieces(router, ask)) as stream:
            reply = [next(stream)]
            heir, victim = sorted(jobs, key=lambda job: job.metric("vllm:prompt_tokens_total"))
            ENDINGS[ending](victim)
            wait_until(lambda: heir.metric("vllm:generation_tokens_total"), "the other job to go on")
            reply += itertools.islice(stream, int(heir.metric("vllm:iteration_tokens_total_sum")) + 20)
        assert victim.wait(60) > 0
        assert bool(errors_in(victim.log)) == ("killed" in ending)
        assert router.metric("baton:router_resumed_total") >= 1
        heir.end_cleanly()
        with Server(model, "--threads", 1) as plain, contextlib.closing(pieces(plain, ask)) as stream:
            assert not difference(outcome(reply), outcome(list(itertools.islice(stream, len(reply)))))


def test_a_stopped_rank_is_named_and_ends_the_job():
    with endless_model() as model, Job(model, "--stall-timeout", 2, ranks=2) as job:
        error, _ = break_in_mid_stream(job, lambda: os.kill(job.rank_pid(0), signal.SIGSTOP))
        assert re.search(r"rank 0 on \S+ made no progress for 2 s .*: stopped by a signal", error)
        assert job.wait(60) > 0


def test_a_dead_engine_ends_the_ranks():
    with Job(LLAMA, ranks=2) as job:
        engine = job.engine_pid()
        os.kill(engine, signal.SIGKILL)
        assert job.wait(60) > 0
        assert f"the engine (process {engine}) was killed by SIGKILL" in job.log


@pytest.mark.parametrize("ranks", [1, 2])
def test_S30_a_bound_rank_keeps_to_its_core(llama, ranks):
    cores = int(re.findall(r"compute threads (\d+)", llama.log)[0])
    if cores < 2:
        unavailable("it takes two cores")
    with Job(LLAMA, ranks=ranks, options=["--bind-to", "core"]) as job:
        masks = [os.sched_getaffinity(job.rank_pid(rank)) for rank in range(ranks)]
        assert len(set().union(*masks)) == sum(map(len, masks))
        for rank, mask in enumerate(masks):
            logged = job.wait_for_log(rf"\[rank {rank}\] .* may run on CPUs (\S+)")[1]
            assert set(map(int, re.findall(r"\d+", logged))) == mask
            assert re.search(rf"\[rank {rank}\] computing on .* with 1 thread\n", job.log)
        assert ("--bind-to none" in job.log) == (ranks < cores)
        assert_plain_bits(job)
        job.end_cleanly()


def test_the_example_for_a_node_of_gpus():
    require(gpus=True)
    example = ["bash", "-c", 'shift 2; exec bash "$0" "$@"', ROOT / "launch/examples/gpu-node"]
    with simulated_gpus() as gpus:
        env = {**MPI_ENV, "GPUS": 2, "BATON": BATON}
        with Server(LLAMA, prefix=[*gpus["wrapper"], *example], env=env) as server:
            assert "[rank 1] opening GPU 1:" in server.log
            assert_plain_bits(server, "cuda")


@pytest.fixture(scope="module")
def hosts(request):
    require()
    return Stage(request, "two-hosts", mpi_scenes)


@pytest.mark.parametrize("scene", names_in("mpi_scenes"))
def test_on_two_hosts(hosts, scene):
    hosts.check(scene)
