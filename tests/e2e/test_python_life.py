"""The package as a guest in its process: threads, signals, exits, forks and mpirun."""

import json
import os
import re
import signal
import socket
import time

import pytest

import python_package
from checkpoints import MODELS
from mpi_job import MPI_ENV, UNBOUND, what_is_missing
from outputs import generate
from python_package import finish, start
from server import ROOT

python_package.require()

SCENES = ROOT / "tests/e2e/python_scenes.py"
LLAMA = MODELS / "llama"
needs_mpi = pytest.mark.skipif(bool(what_is_missing()), reason=what_is_missing() or "")


def test_other_threads_keep_running_and_a_close_in_mid_request_is_quick(endless_model):
    for _ in range(4):  # a busy machine pauses a thread now and then; a held GIL would do so every time
        seen = json.loads(finish(start(SCENES, "threads_run", endless_model)).splitlines()[-1])
        if seen["pause"] < 0.2:
            break
    assert seen["pause"] < 0.2
    assert len(seen["closing"]) == 3 and max(seen["closing"]) < 5
    assert len(seen["errors"]) == 4 and all(seen["errors"])
    assert seen["polls"] > 2


@pytest.mark.parametrize("call", ["generate", "await", "shutdown", "update", "download"])
def test_ctrl_c_ends_a_wait_and_leaves_no_process(endless_model, tmp_path, call):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        hub = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        env = {"HF_ENDPOINT": hub, "HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": None, "no_proxy": "127.0.0.1"}
        program = start(SCENES, f"ctrl_c_in_{call}", endless_model, env=env)
        program.wait_for_log("waiting")
        time.sleep(0.2)
        sent = time.monotonic()
        os.killpg(program.pid, signal.SIGINT)  # as a terminal does
        log = finish(program, -signal.SIGINT)
    assert float(re.search(r"interrupted at (\S+)", log)[1]) - sent < 1


def test_the_interpreter_exits_whatever_is_left_open(endless_model):
    scenes = [
        "exit_with_everything_open",
        "exit_while_a_callback_blocks",
        "exit_of_a_forked_child",
        "callbacks_end_their_manager",
    ]
    programs = [start(SCENES, scene, endless_model) for scene in scenes]  # two of them wait for seconds
    try:
        assert all("done" in finish(program) for program in programs)
    finally:
        for program in programs:
            program.stop(signal.SIGKILL)


def on_two_ranks(*arguments):
    return finish(start(*arguments, prefix=["mpirun", "-np", 2, *UNBOUND], env=MPI_ENV))


@needs_mpi
def test_ranks_get_the_same_callbacks_with_mpi4py(llama):
    first, second = json.loads(re.search("logs: (.*)", on_two_ranks(SCENES, "ranks_with_mpi4py", LLAMA))[1])
    assert first == second
    streamed, whole = generate(llama, [[5, 6, 7], [5, 6, 8]], max_tokens=6)
    assert [ids for id, ids, _ in first if id == 7] == [[token] for token in streamed["ids"]]
    assert [ids for id, ids, _ in first if id == 8] == [[5, 6, 8, *whole["ids"]]]


@needs_mpi
def test_ranks_that_leave_an_executor_open_wait_for_the_leader(llama):
    (wanted,) = generate(llama, [[5, 6, 8]], max_tokens=6)
    log = on_two_ranks(SCENES, "ranks_with_a_leader", LLAMA)
    assert re.findall("tokens: (.*)", log) == [str([5, 6, 8, *wanted["ids"]])]


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=needs_mpi)])
def test_the_example_of_gpt_manager(llama, ranks):
    example = ROOT / "launch/examples/gpt_manager.py"
    log = finish(start(example, LLAMA)) if ranks == 1 else on_two_ranks(example, LLAMA)
    (plain,) = generate(llama, [[57, 44, 260]], max_tokens=12)
    (even,) = generate(llama, [[84, 260, 282, 253]], max_tokens=12, allowed_token_ids=list(range(0, 320, 2)))
    assert log.count(f"request 1: {plain['ids']}") == log.count(f"request 2: {even['ids']}") == ranks


def test_the_example_of_llm(llama):
    log = finish(start(ROOT / "launch/examples/generate.py", LLAMA))
    wanted = llama.complete("Once upon a time", temperature=0.8, seed=1, max_tokens=24)["choices"][0]["text"]
    assert f"completion: 'Once upon a time' -> {wanted!r}" in log
    assert "answer: " in log and log.count("beam: ") == 3
