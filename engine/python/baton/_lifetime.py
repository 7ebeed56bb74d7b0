"""Waits that Ctrl-C can end, and the end of what a program leaves open."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Protocol, TypeVar

T = TypeVar("T")


def interruptible(work: Callable[[], T]) -> T:
    """For work that cannot be cancelled. It runs on another thread, and goes on after a KeyboardInterrupt."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="baton", daemon=True).start()
    while not wait([outcome], timeout=0.1).done:  # a signal that another thread took wakes no wait
        pass
    return outcome.result()


class Engine(Protocol):
    def close(self) -> None:
        """Ends the open requests, and returns when the threads and the workers have ended."""


_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


def close_at_exit(engine: Engine) -> None:
    """An engine's threads must have ended before the interpreter is taken apart."""
    _engines.add(engine)


@atexit.register
def _close_all() -> None:
    for engine in list(_engines):
        engine.close()


os.register_at_fork(after_in_child=_engines.clear)  # their threads and workers are the parent's
