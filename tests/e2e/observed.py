"""Reads what a server shows of itself: JSON logs, timelines, and the queries of the Grafana board."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from server import ROOT, Process, wait_until

BOARD = json.loads((ROOT / "docs/grafana.json").read_text())
QUERIES = [target for panel in BOARD["panels"] for target in panel.get("targets", [])]


def records(process: Process, **wanted: object) -> list[dict[str, Any]]:
    """The lines of a JSON log that have these members. Every line must be an object."""
    lines = [json.loads(line) for line in process.log.splitlines()]
    assert all(line.keys() >= {"time", "level", "process", "pid", "message"} for line in lines)
    return [line for line in lines if wanted.items() <= line.items()]


def await_records(process: Process, **wanted: object) -> list[dict[str, Any]]:
    return wait_until(lambda: records(process, **wanted), f"a line with {wanted}")


@dataclass(frozen=True)
class Slice:
    process: str
    name: str
    begin: int  # microseconds
    end: int
    args: dict[str, Any]

    def holds(self, other: "Slice") -> bool:
        return self.begin <= other.begin and other.end <= self.end


def slices(path: Path, name: str | None = None, **args: object) -> list[Slice]:
    """Reads the Trace Event Format's open array, in which a process must be named before it has events."""
    text = path.read_text()
    events = json.loads(text[: text.rindex("\n")].rstrip(",") + "]")
    names, found = {}, []
    begun = defaultdict[tuple[int, str, str], list[Any]](list)
    for event in events:
        if event["name"] == "process_name":
            names[event["pid"]] = event["args"]["name"]
        process = names[event["pid"]]
        if event["ph"] == "X":
            end = event["ts"] + event["dur"]
            found.append(Slice(process, event["name"], event["ts"], end, event.get("args", {})))
        elif event["ph"] in "be":
            stack = begun[event["pid"], event["cat"], event["id2"]["local"]]
            if event["ph"] == "b":
                stack.append(event)
            else:
                first = stack.pop()
                assert first["name"] == event["name"]
                found.append(Slice(process, event["name"], first["ts"], event["ts"], first.get("args", {})))
    assert all(one.begin <= one.end for one in found)
    return [one for one in found if name in (None, one.name) and args.items() <= one.args.items()]


def await_slices(path: Path, name: str, count: int = 1, **args: object) -> list[Slice]:
    wait_until(lambda: len(slices(path, name, **args)) >= count, f"{count} of {name} with {args}")
    return slices(path, name, **args)
