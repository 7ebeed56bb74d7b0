"""Command prefixes that start a server in namespaces or a cgroup of its own. Each skips where it cannot."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest


def in_namespaces(*options: str, first: str = "true") -> list[str]:
    """Runs the shell command `first`, and then the rest, in the namespaces that unshare's options ask for."""
    become_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    prefix = ["unshare", *become_root, *options, "sh", "-c", f'{first} && exec "$@"', "sh"]
    trial = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"this machine does not allow `unshare {' '.join(options)}`: {trial.stderr.strip()}")
    return prefix


def on_presented_host(folder: Path, version: int, cores: int, memory: int) -> list[str]:
    """Shows the server a cgroup of that version with those limits, which nothing enforces."""
    quota, period = cores * 100000, 100000
    files: dict[str, object]
    if version == 1:
        files = {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": period, "memory.limit_in_bytes": memory}
        files |= {"cgroup": "3:cpu,memory:/", "mountinfo": f"3 2 0:2 / {folder} rw - cgroup x rw,cpu,memory"}
    else:
        files = {"cpu.max": f"{quota} {period}", "memory.max": memory}
        files |= {"cgroup": "0::/", "mountinfo": f"3 2 0:2 / {folder} rw - cgroup2 x rw"}
    for name, value in files.items():
        (folder / name).write_text(f"{value}\n")
    binds = [f"mount --bind {folder / name} /proc/$$/{name}" for name in ("cgroup", "mountinfo")]
    return in_namespaces("--mount", first=" && ".join(binds))


def with_presented_memory(folder: Path, memory: int) -> list[str]:
    """Likewise for memory alone, and shown to the command's children too."""
    (folder / "memory").mkdir()
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        (folder / name).write_text(f"{memory}\n")
    return in_namespaces("--mount", first=f"mount --bind {folder} /sys/fs/cgroup")


@contextlib.contextmanager
def in_memory_cgroup(limit: int) -> Iterator[list[str]]:
    """The kernel enforces this limit. The cgroup lies inside our own, so our limits go on holding too."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in own:
        parent, limit_file = f"/sys/fs/cgroup/memory{own['memory']}", "memory.limit_in_bytes"
    else:
        parent, limit_file = f"/sys/fs/cgroup{own.get('', '')}", "memory.max"
    with contextlib.ExitStack() as cleanup:
        try:
            cgroup = Path(tempfile.mkdtemp(prefix="baton-test-", dir=parent))
            cleanup.callback(cgroup.rmdir)
            with (cgroup / limit_file).open("r+") as file:
                file.write(str(limit))
        except OSError as error:
            pytest.skip(f"this machine does not allow a memory cgroup: {error}")
        yield ["sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "sh"]
