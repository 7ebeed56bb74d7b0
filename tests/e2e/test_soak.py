"""A short soak, and proof that each of its checks can fail."""

import contextlib
import json
import os
import re
import signal
import socket

import pytest

from checkpoints import MODELS
from server import ROOT, Process, wait_until
from soak import Rounds, Tally
from soak_fleet import Fleet, Member


def test_no_client_can_tell_that_processes_are_killed():
    soak = Process([ROOT / "tests/soak", "--minutes", 0.3, "--seed", 1, "--cores", 2])
    try:
        assert soak.wait() == 0, soak.log
    finally:
        soak.stop()
    assert re.search(r"^\| all \|.* [1-9]\d* / \d+ \|$", soak.log, re.MULTILINE), "no fault hit a request"


def fleet_of(*members):
    return Fleet(MODELS / "llama", members, patience=5)


def test_it_sees_a_changed_reply():
    unlike = ("--dtype", "float16")
    with (
        fleet_of(
            Member("mixed", flags=unlike), Member("mixed", flags=unlike), Member("mixed", flags=unlike)
        ) as fleet,
        pytest.raises(AssertionError, match="a reply has changed"),
    ):
        Rounds(fleet, "1", Tally()).play()


def test_it_sees_a_failed_request():
    small = ("--max-model-len", 200)
    with (
        fleet_of(
            Member("mixed", flags=small), Member("mixed", flags=small), Member("mixed", flags=small)
        ) as fleet,
        pytest.raises(AssertionError, match="a request failed: .*status 400"),
    ):
        Rounds(fleet, "1", Tally()).play()


def test_it_sees_each_kind_of_leak():
    member = Member("mixed", prefix=["sh", "-c", 'sleep 600 & exec "$@"', "sh"])
    with fleet_of(member) as fleet, contextlib.ExitStack() as stack:
        server = member.server
        assert [*fleet.leaked_blocks()] == []
        assert "has 3, not 2" in next(fleet.leaked_processes())

        fleet.settle(lambda: [*fleet.leaked_descriptors()])
        for _ in range(20):
            stack.enter_context(socket.create_connection((server.host, server.port)))
        wait_until(lambda: "'connection'" in "".join(fleet.leaked_descriptors()), "the connections to show")

        os.kill(server.worker_pids()[0], signal.SIGSTOP)
        open_request = stack.enter_context(contextlib.closing(server.connect()))
        open_request.request("POST", "/v1/completions", json.dumps({"prompt": "Hi"}))
        wait_until(lambda: "kv_cache_usage_perc" in "".join(fleet.leaked_blocks()), "the blocks to show")

        fleet.patience = 0.1
        with pytest.raises(AssertionError, match="leaked processes"):
            fleet.check_for_leaks()
