"""What processes hold, as /proc tells it."""

import contextlib
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Task:
    pid: int
    session: int
    parent: int
    zombie: bool
    cpu_seconds: float


def tasks(sessions: set[int]) -> list[Task]:
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if os.getsid(pid) in sessions:
                stat = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                seconds = (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK")
                found.append(Task(pid, int(stat[3]), int(stat[1]), stat[0] == b"Z", seconds))
    return found


def live_connections() -> set[str]:
    """The TCP sockets that are open at both ends, named as in /proc/PID/fd."""
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    rows = (row.split() for table in tables if table.exists() for row in table.read_text().splitlines()[1:])
    return {f"socket:[{row[9]}]" for row in rows if row[3] == "01"}


def descriptors(pid: int, connections: set[str]) -> Counter[str]:
    """By kind. A connection that its peer has closed counts as a "socket"."""
    kinds: Counter[str] = Counter()
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                target = os.readlink(f"/proc/{pid}/fd/{number}")
                numbered = target.startswith(("socket:", "pipe:"))
                kinds[
                    "connection" if target in connections else target.split(":")[0] if numbered else target
                ] += 1
    return kinds
