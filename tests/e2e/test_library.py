"""The C++ library in programs of its own: against the server, under mpirun, and as it is installed.

tests/launch/library/host.cpp makes a GptManager from a script, and leaves each rank's callbacks in a trace.
"""

import contextlib
import json
import os
import re
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from checkpoints import MODELS
from mpi_job import MPI_ENV, ON_SIMULATOR, UNBOUND, what_is_missing
from outputs import generate, random_ids
from server import BATON, ROOT, Process, wait_until

LLAMA = MODELS / "llama"
HOST = BATON.parent / "tests/library_host"
V1, INFLIGHT, FUSED = range(3)
PROMPTS = [random_ids(count, seed=count) for count in (1, 33, 300)]
BIAS = [0.0] * 7 + [2.5, -3.0] + [0.0] * 311
# The server's fields, and the tensors that mean the same.
SETTINGS = [
    ({}, {}),
    (
        {"temperature": 0.7, "top_k": 40, "seed": 5},
        {"temperature": 0.7, "runtime_top_k": 40.0, "random_seed": 5},
    ),
    (
        {"temperature": 1, "top_p": 0.9, "seed": 0, "repetition_penalty": 1.3, "presence_penalty": 0.4},
        {"runtime_top_p": 0.9, "repetition_penalty": 1.3, "presence_penalty": 0.4},
    ),
    (
        {"frequency_penalty": 1.1, "logit_bias": {"7": 2.5, "8": -3}},
        {"frequency_penalty": 1.1, "embedding_bias": BIAS},
    ),
]

pytestmark = pytest.mark.skipif(not HOST.exists(), reason="the tests' C++ programs were not built")
needs_mpi = pytest.mark.skipif(bool(what_is_missing()), reason=what_is_missing() or "")


def request(id, prompt, new_tokens=12, streaming=False, force=None, **more):
    """`force` is a token that a post-processor picks each time."""
    tensors = {}
    for name, value in {
        "input_ids": prompt,
        "request_output_len": new_tokens,
        "return_log_probs": True,
        **more,
    }.items():
        values = value if isinstance(value, list) else [value]
        kind = (
            "int64"
            if name == "random_seed"
            else {bool: "bool", int: "int32", float: "float32"}[type(values[0])]
        )
        tensors[name] = {"type": kind, "shape": [1, len(values)], "values": [float(v) for v in values]}
    return {"id": id, "streaming": streaming, "force": force, "tensors": tensors}


CASES = [(prompt, *setting) for prompt in PROMPTS for setting in SETTINGS]
REQUESTS = [
    request(id, prompt, streaming=id % 3 == 0, **tensors) for id, (prompt, _, tensors) in enumerate(CASES, 1)
]
ENDLESS = [request(1, [5], 100000, streaming=True)]


@contextlib.contextmanager
def running(command):
    process = Process(command, MPI_ENV)
    try:
        yield process
    finally:
        process.stop(signal.SIGKILL)
        print(process.log)


def host(folder, requests, *flags, model=LLAMA, prefix=(), type=FUSED, own_mpi=None, leaver=None):
    """`own_mpi`: how it uses an MPI of its own. `leaver`: a rank that shuts down in mid-request."""
    script = {"model": str(model), "type": type, "flags": flags, "requests": requests, "own_mpi": own_mpi}
    (folder / "script.json").write_text(json.dumps({**script, "traces": str(folder), "leaver": leaver}))
    return running([*prefix, HOST, folder / "script.json"])


def trace(folder, rank=0):
    path = folder / f"{rank}.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def responses(lines, id):
    return [line for line in lines if line.get("response") == id]


def bits(values):
    return struct.pack(f"{len(values)}f", *values)


@pytest.fixture(scope="module")
def served(llama):
    return [generate(llama, [prompt], max_tokens=12, **fields)[0] for prompt, fields, _ in CASES]


def assert_as_served(lines, served):
    for asked, (prompt, _, _), wanted in zip(REQUESTS, CASES, served, strict=True):
        parts = responses(lines, asked["id"])
        assert [part["error"] for part in parts] == [""] * (12 if asked["streaming"] else 1)
        ids = [token for part in parts for token in part["output_ids"]]
        assert ids == ([] if asked["streaming"] else prompt) + wanted["ids"]
        assert bits([value for part in parts for value in part["output_log_probs"]]) == bits(
            wanted["logprobs"]
        )


@pytest.mark.parametrize(
    ("type", "flags"),
    [(FUSED, ()), (INFLIGHT, ("-tp", "2", "--num-gpu-blocks-override=24")), (V1, ("--max-num-seqs=5",))],
)
def test_tokens_and_logprobs_have_the_servers_bits(tmp_path, served, type, flags):
    with host(tmp_path, REQUESTS, *flags, type=type) as program:
        assert program.wait() == 0
    assert_as_served(trace(tmp_path), served)


def test_a_killed_program_leaves_no_worker(tmp_path, endless_model):
    with host(tmp_path, ENDLESS, "-tp", "2", model=endless_model) as program:
        wait_until(lambda: responses(trace(tmp_path), 1), "a token")
        assert len(program.worker_pids()) == 2
        program.process.kill()
        assert program.wait(60) == -signal.SIGKILL


@needs_mpi
@pytest.mark.parametrize(("ranks", "own_mpi"), [(2, None), (3, "in each fetch")])
def test_under_mpirun_every_rank_gets_every_callback(tmp_path, served, ranks, own_mpi):
    more = [
        request(20, PROMPTS[1], 3, force=9),
        request(21, [999]),
        request(21, PROMPTS[2], 1),
        request(22, PROMPTS[2], 2, return_context_logits=True),
    ]
    mpirun = ["mpirun", "-np", ranks, *UNBOUND]
    with host(tmp_path, REQUESTS + more, prefix=mpirun, own_mpi=own_mpi) as job:
        assert job.wait() == 0
        assert f"starting workers: ranks {ranks}," in job.log
    first, *others = (trace(tmp_path, rank) for rank in range(ranks))
    assert all(other == first for other in others)
    assert {next(iter(line)) for line in first} == {"fetch", "edit", "response", "poll", "stats"}
    assert_as_served(first, served)
    assert responses(first, 20)[0]["output_ids"][-3:] == [9, 9, 9]
    assert [bool(line["error"]) for line in responses(first, 21)] == [True, True]
    assert len(responses(first, 22)[0]["context_logits"]) == 300 * 320  # more than one message holds


def pid_of_rank(job, rank):
    return next(
        pid
        for pid in set(job.pids()) - set(job.worker_pids())
        if f"\0OMPI_COMM_WORLD_RANK={rank}\0".encode() in b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
    )


@needs_mpi
def test_workers_have_the_cores_of_all_ranks_and_end_with_a_lost_one(tmp_path, endless_model):
    cpus = sorted(os.sched_getaffinity(0))
    bind = ["sh", "-c", f'exec taskset -c $((OMPI_COMM_WORLD_RANK ? {cpus[-1]} : {cpus[0]})) "$@"', "sh"]
    mpirun = ["mpirun", "-np", 2, *UNBOUND, *bind]
    with host(tmp_path, ENDLESS, "--no-pin-threads", model=endless_model, prefix=mpirun) as job:
        wait_until(lambda: responses(trace(tmp_path, 1), 1), "a token")
        assert [os.sched_getaffinity(pid) for pid in job.worker_pids()] == [{cpus[0], cpus[-1]}] * 2
        os.kill(pid_of_rank(job, 1), signal.SIGKILL)
        assert job.wait(60) != 0


@needs_mpi
def test_under_mpirun_all_ranks_hear_why_the_start_failed(tmp_path):
    with host(tmp_path, [], "--dtype=int3", prefix=["mpirun", "-np", 2, *UNBOUND], own_mpi="idle") as job:
        assert job.wait(60) != 0
        assert len(re.findall(r"host: --dtype is 'int3'", job.log)) == 2


@needs_mpi
def test_when_a_rank_leaves_the_requests_of_all_end_with_an_error(tmp_path, endless_model):
    mpirun = ["mpirun", "-np", 3, *UNBOUND]
    # No rank can exit, and so have the others killed, before all have finalised their MPI.
    with host(
        tmp_path, ENDLESS, "-tp=1", model=endless_model, prefix=mpirun, own_mpi="idle", leaver="1"
    ) as job:
        assert job.wait(60) != 0
    last = [responses(trace(tmp_path, rank), 1)[-1] for rank in range(3)]
    assert all(response["final"] for response in last)
    assert last[0]["error"] == last[2]["error"] == "rank 1 has left"
    assert "shut down" in last[1]["error"]


@needs_mpi
def test_ranks_on_several_hosts_are_refused(tmp_path):
    own_name = ["unshare", "--user", "--map-current-user", "--keep-caps", "--uts"]
    if subprocess.run([*own_name, "hostname", "probe"], check=False).returncode != 0:
        pytest.skip("a process cannot have a host name of its own here")
    rename = [*own_name, "sh", "-c", 'hostname host$OMPI_COMM_WORLD_RANK && exec "$@"', "sh"]
    with host(tmp_path, [], prefix=["mpirun", "-np", 2, *UNBOUND, *rename]) as job:
        assert job.wait(60) != 0
        assert "rank 0 is on host0 and rank 1 on host1" in job.log


def test_the_examples_build_and_run_against_an_install_that_was_moved(tmp_path, llama):
    def cmake(*arguments):
        subprocess.run(["cmake", *map(str, arguments)], check=True)

    def output_of(*command):
        with running(command) as program:
            assert program.wait() == 0
            return program.log

    cmake("--install", BATON.parent, "--prefix", tmp_path / "first")
    prefix, build = (tmp_path / "first").rename(tmp_path / "moved"), tmp_path / "build"
    cmake("-S", ROOT / "launch/examples/cpp", "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    cmake("--build", build)
    assert output_of(prefix / "bin/baton", "--version").startswith("baton ")

    library = next(prefix.glob("lib*/libbaton.so"))
    exported = subprocess.check_output(["nm", "-DCj", "--defined-only", library], text=True).splitlines()
    headers = "".join(header.read_text() for header in (prefix / "include/baton").iterdir())
    names = [re.match(r"baton::((?:\w+::)*~?\w+)", symbol) for symbol in exported]
    assert all(
        name and set(re.findall(r"\w+", name[1])) <= set(re.findall(r"\w+", headers)) for name in names
    )

    wanted = generate(llama, [PROMPTS[1]], max_tokens=16)[0]
    printed = re.findall(r"token (\d+) logprob (\S+)", output_of(build / "gpt_manager", LLAMA, *PROMPTS[1]))
    assert [int(token) for token, _ in printed] == wanted["ids"]
    assert bits([float(logprob) for _, logprob in printed]) == bits(wanted["logprobs"])

    if not what_is_missing(gpus=True):
        on_gpu = ["env", "-u", "CUDA_VISIBLE_DEVICES", f"XDG_CACHE_HOME={tmp_path}", *ON_SIMULATOR]
        log = output_of(*on_gpu, build / "gpt_manager", LLAMA, *PROMPTS[0])
        assert "on GPUs" in log
        assert len(re.findall(r"token \d+ logprob", log)) == 16

    searched = llama.complete(
        PROMPTS[1], use_beam_search=True, n=3, max_tokens=8, ignore_eos=True, return_token_ids=True
    )
    mpirun = [] if what_is_missing() else ["mpirun", "-np", 2, *UNBOUND]
    beams = re.findall(
        r"^beam \S+: (.*)$", output_of(*mpirun, build / "executor", LLAMA, *PROMPTS[1]), re.MULTILINE
    )
    assert [list(map(int, beam.split())) for beam in beams] == [
        choice["token_ids"] for choice in searched["choices"]
    ]
