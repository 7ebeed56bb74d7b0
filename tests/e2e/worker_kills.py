"""Kills a server's workers."""

import os
import random
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from server import Server, wait_until

LOSSES = "baton:worker_losses_total"
REPLACED = "baton:worker_replacements_total"
BLAMED = "baton:requests_blamed_total"

T = TypeVar("T")


def kill_and_await_replacement(server: Server, worker: int = 0) -> None:
    replaced = server.metric(REPLACED)
    os.kill(server.worker_pids()[worker], signal.SIGKILL)
    wait_until(lambda: server.metric(REPLACED) > replaced, "the workers to be replaced")


def under_fire(server: Server, work: Callable[[], T], kills: int = 4) -> T:
    """Does the work while up to so many workers are killed, each a moment after the last was replaced."""
    workers = len(server.worker_pids())
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(work)
        for _ in range(kills):
            if wait([result], random.uniform(0.005, 0.04)).done:
                break
            kill_and_await_replacement(server, random.randrange(workers))
        return result.result()
