"""Streams tokens through GptManager's callbacks, and bans the odd ids from one request.

python3 launch/examples/gpt_manager.py [MODEL]
mpirun -np 2 --bind-to none python3 launch/examples/gpt_manager.py [MODEL]
"""

import sys
import threading
from typing import Any

import numpy

import baton.bindings as tb

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
prompts = {1: [57, 44, 260], 2: [84, 260, 282, 253]}
outputs: dict[int, list[int]] = {request_id: [] for request_id in prompts}
ended = threading.Semaphore(0)


def ban_odd_ids(request_id: int, logits: Any, ids: list[list[int]], stream: None) -> None:
    logits[..., 1::2] = float("-inf")


def make_request(request_id: int) -> tb.InferenceRequest:
    request = tb.InferenceRequest(request_id, ban_odd_ids if request_id == 2 else None)
    request.input_ids = numpy.array([prompts[request_id]], dtype=numpy.int32)
    request.max_new_tokens = numpy.array([[12]], dtype=numpy.int32)
    request.is_streaming = True
    return request


waiting = [make_request(request_id) for request_id in prompts]


def fetch(most: int) -> list[tb.InferenceRequest]:
    return [waiting.pop(0) for _ in waiting[:most]]


def respond(request_id: int, tensors: list[tb.NamedTensor], is_final: bool, error: str) -> None:
    if error:
        print(f"request {request_id} failed: {error}", file=sys.stderr)
    for named in tensors:
        if named.name == tb.tensor_names.OUTPUT_IDS:
            outputs[request_id] += named.tensor[0, 0].tolist()
    if is_final:
        ended.release()


with tb.GptManager(
    model, tb.TrtGptModelType.InflightFusedBatching, 1, tb.executor.SchedulerConfig(), fetch, respond
):
    for _ in prompts:
        ended.acquire()

for request_id, tokens in outputs.items():
    print(f"request {request_id}: {tokens}")
