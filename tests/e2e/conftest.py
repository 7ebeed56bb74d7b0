"""Fixtures for the end-to-end tests, which run build/baton, or the program that $BATON names."""

import contextlib
import json
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

pytest.register_assert_rewrite("server", "outputs", "fleet")

from checkpoints import MODELS, REAL_MODEL, copy_model  # noqa: E402
from server import ROOT, Server  # noqa: E402

# A shell starts its background jobs with Ctrl-C ignored. Our children would inherit that, and a script among
# them could not undo it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def serve() -> Iterator[Callable[..., Server]]:
    """Starts servers that last until the test ends. Takes Server's arguments, or a tiny checkpoint's name."""
    with contextlib.ExitStack() as servers:

        def start(model: Path | str, *flags: object, **options: Any) -> Server:
            folder = MODELS / model if (MODELS / model).is_dir() else model
            return servers.enter_context(Server(folder, *flags, **options))

        yield start


@pytest.fixture
def endless_model(tmp_path: Path) -> Path:
    return copy_model("llama", tmp_path, config={"max_position_embeddings": 131072})


@pytest.fixture(scope="session")
def llama() -> Iterator[Server]:
    """One server of the tiny Llama with default flags, for all tests that do it no harm."""
    with Server(MODELS / "llama") as server:
        yield server


@pytest.fixture(scope="session")
def real_model() -> str:
    """The hub id of a real model that is now in the cache. Skips the test where it cannot be downloaded."""
    with Server(REAL_MODEL, wait=False) as server:
        outcome = server.wait_for_log(r"ready on http|cannot fetch .*")[0]
    if outcome.startswith("cannot"):
        pytest.skip(outcome)
    return REAL_MODEL


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if "real_model" in getattr(item, "fixturenames", ()):
            item.add_marker("real_model")


@pytest.fixture(scope="session")
def reference() -> Any:
    """What transformers makes of the real model."""
    path = ROOT.parent / "shared/reference/smollm2-135m.json"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    data = json.loads(path.read_text())
    for case in data["cases"]:
        case["ids"] = case["prompt_ids"] + case["output_ids"]
    return data
