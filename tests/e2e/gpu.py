"""Starts servers on GPUs: the simulator's, or with BATON_OWN_GPUS=N the N that this process can see."""

import os
import tempfile
from pathlib import Path
from typing import Any

import pytest

from checkpoints import MODELS
from server import BATON, ROOT, VISIBLE_GPUS, Server

OWN_GPUS = int(os.environ.get("BATON_OWN_GPUS", 0))
SIMULATED = not OWN_GPUS or "BATON_SIM" in os.environ

needs_plugin = pytest.mark.skipif(
    not (BATON.parent / "libbaton_cuda.so").exists(), reason="the CUDA toolkit was not found at build time"
)
needs_simulator = pytest.mark.skipif(not SIMULATED, reason="only the simulator can show or cause this")


class GpuServer(Server):
    """`model` may be a tiny checkpoint's name. Ranks share GPUs where there are too few."""

    def __init__(
        self, model: Path | str, *flags: object, ranks: int = 1, env: Any = None, **options: Any
    ) -> None:
        placement = ["--device", "cuda", "--tensor-parallel-size", ranks]
        if 0 < OWN_GPUS < ranks:
            placement += ["--device-ids", ",".join(str(rank % OWN_GPUS) for rank in range(ranks))]
        # So that no test finds, or leaves, a choice of GEMM in the user's own cache.
        self._cache = tempfile.TemporaryDirectory()
        own = {"BATON_BUILD": BATON.parent, "XDG_CACHE_HOME": self._cache.name}
        super().__init__(
            MODELS / model,
            *placement,
            *flags,
            env={"CUDA_VISIBLE_DEVICES": VISIBLE_GPUS, **own, **(env or {})},
            prefix=[] if OWN_GPUS else ["bash", ROOT / "tests/on-simulator"],
            **options,
        )

    def __exit__(self, *exception: object) -> None:
        with self._cache:
            super().__exit__(*exception)


class Trace:
    """What each worker asks of the simulator. tests/on-simulator describes the lines."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.env = {"BATON_SIM_TRACE": folder}
        self._read: dict[int, int] = {}

    def news(self, server: Server, rank: int = 0) -> list[str]:
        """The lines since the last call."""
        pid = server.worker_pids()[rank]
        lines = (self.folder / str(pid)).read_text().splitlines()
        seen, self._read[pid] = self._read.get(pid, 0), len(lines)
        return lines[seen:]


def count(lines: list[str], *starts: str) -> int:
    return sum(line.startswith(starts) for line in lines)
