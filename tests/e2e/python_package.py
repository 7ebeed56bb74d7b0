"""The Python package as the target python_package installs it, and programs that use it."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import pytest

from server import ROOT, Process

PREFIX = ROOT / "build/python"
ENV = {"PYTHONPATH": f"{PREFIX}:{ROOT / 'tests/e2e'}", "PYTHONUNBUFFERED": 1, "OPENBLAS_NUM_THREADS": 1}


def require() -> None:
    """For the top of a module of tests."""
    if not (PREFIX / "baton/lib").exists() and not os.environ.get("BATON_REQUIRE_ALL"):
        pytest.skip("the target python_package has not been built", allow_module_level=True)


def start(
    *arguments: object, prefix: Sequence[object] = (), env: Mapping[str, object] | None = None
) -> Process:
    return Process([*prefix, sys.executable, *arguments], {**ENV, **(env or {})})


def finish(process: Process, status: int = 0) -> str:
    """The output of a program that must end by itself, and leave no process behind."""
    try:
        assert process.wait(60) == status, process.log
    finally:
        process.stop(signal.SIGKILL)
        print(process.log[-20000:])
    return process.log


def children() -> set[int]:
    """Of this process, zombies included."""
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if int(Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.add(int(pid))
        except OSError:
            continue
    return found
