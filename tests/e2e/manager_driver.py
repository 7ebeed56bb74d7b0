"""Feeds a GptManager from a test's thread, and keeps what its callbacks get."""

import json
import queue
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

import baton.bindings as tb
from server import PATIENCE, wait_until

FUSED = tb.TrtGptModelType.InflightFusedBatching
FLAGS = ["--device=cpu", "--threads=1", "--log-level=warning"]
ENDLESS = 100_000  # tokens, for the fixture endless_model


def request(request_id: int, prompt: list[int], new_tokens: int, **attributes: Any) -> tb.InferenceRequest:
    """An int stands for int32 [1], a float for float32 [1], and a bool for bool [1]."""
    made = tb.InferenceRequest(request_id)
    made.input_ids = numpy.array([prompt], dtype=numpy.int32)
    made.max_new_tokens = numpy.array([[new_tokens]], dtype=numpy.int32)
    for name, value in attributes.items():
        dtype = name != "is_streaming" and {int: "int32", float: "float32", bool: "bool"}.get(type(value))
        setattr(made, name, numpy.array([value], dtype=dtype) if dtype else value)
    return made


@dataclass
class Response:
    tensors: dict[str, Any]
    final: bool
    error: str

    @property
    def ids(self) -> list[int]:
        """Of the best beam."""
        assert not self.error, self.error
        return list(self.tensors["output_ids"][0, 0, : self.tensors["sequence_length"][0, 0]].tolist())


class Driver:
    def __init__(self) -> None:
        self.waiting: list[Any] = []
        self.to_stop: set[int] = set()
        self.stats: list[dict[str, Any]] = []
        self._responses: dict[int, queue.Queue[Response]] = {}

    def start(self, model: Path | str, *flags: str, **options: Any) -> tb.GptManager:
        params = tb.TrtGptModelOptionalParams(max_beam_width=4, flags=[*FLAGS, *flags])
        return tb.GptManager(
            model, FUSED, self.fetch, self.respond, self.poll, self.report, params, **options
        )

    def fetch(self, most: int) -> list[Any]:
        return [self.waiting.pop(0) for _ in range(len(self.waiting))]

    def respond(self, request_id: int, tensors: list[tb.NamedTensor], final: bool, error: str) -> None:
        self._of(request_id).put(Response({item.name: item.tensor for item in tensors}, final, error))

    def poll(self) -> set[int]:
        return self.to_stop

    def report(self, text: str) -> None:
        self.stats.append(json.loads(text))

    def next(self, request_id: int) -> Response:
        return self._of(request_id).get(timeout=PATIENCE)

    def all(self, request_id: int) -> list[Response]:
        """Up to the final one."""
        responses = [self.next(request_id)]
        while not responses[-1].final:
            responses.append(self.next(request_id))
        return responses

    def run(self, *requests: tb.InferenceRequest) -> list[Response]:
        """Their final responses."""
        self.waiting += requests
        return [self.all(item.request_id)[-1] for item in requests]

    def wait_for_steps(self, count: int = 3) -> None:
        wanted = len(self.stats) + count
        wait_until(lambda: len(self.stats) >= wanted, "the manager to run")

    def _of(self, request_id: int) -> "queue.Queue[Response]":
        return self._responses.setdefault(request_id, queue.Queue())
