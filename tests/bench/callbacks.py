"""Measures throughput through GptManager's Python callbacks, beside that of the server's streams.

    PYTHONPATH=tests/e2e:build/python python3 tests/bench/callbacks.py MODEL [--rounds N] [FLAGS]

Both get the same greedy requests and flags, stream every token, and must give the same tokens. They take
turns, and each ratio is the median over the rounds of that round's. Run it on an idle machine.
"""

import argparse
import contextlib
import statistics
import sys
import threading
import time

import numpy

import baton.bindings as tb
from outputs import random_ids
from server import Server

SHAPES = [(1, 32, 64), (16, 64, 64)]  # requests at once; prompt tokens and new tokens of each
Tokens = list[list[int]]


class Callbacks:
    def __init__(self) -> None:
        self.waiting: list[tb.InferenceRequest] = []
        self.outputs: Tokens = []
        self.ended = threading.Semaphore(0)

    def fetch(self, most: int) -> list[tb.InferenceRequest]:
        return [self.waiting.pop(0) for _ in self.waiting[:most]]

    def respond(self, request_id: int, tensors: list[tb.NamedTensor], is_final: bool, error: str) -> None:
        if error:
            print(error, file=sys.stderr)
        else:
            named = {item.name: item.tensor for item in tensors}
            self.outputs[request_id] += named[tb.tensor_names.OUTPUT_IDS][0, 0].tolist()
        if is_final:
            self.ended.release()

    def run(self, prompts: Tokens, new_tokens: int) -> Tokens:
        self.outputs = [[] for _ in prompts]
        requests = [tb.InferenceRequest(index) for index in range(len(prompts))]
        for request, prompt in zip(requests, prompts, strict=True):
            request.input_ids = numpy.array([prompt], dtype=numpy.int32)
            request.max_new_tokens = numpy.array([[new_tokens]], dtype=numpy.int32)
            request.is_streaming = True
        self.waiting += requests
        for _ in prompts:
            self.ended.acquire()
        return self.outputs


def run_server(server: Server, prompts: Tokens, new_tokens: int) -> Tokens:
    outputs: Tokens = [[] for _ in prompts]
    fields = {"temperature": 0, "repetition_penalty": 1, "ignore_eos": True, "return_token_ids": True}
    for chunk in server.complete(prompts, max_tokens=new_tokens, stream=True, **fields):
        for choice in chunk["choices"]:
            outputs[choice["index"]] += choice["token_ids"]
    return outputs


def measure(server: Server, callbacks: Callbacks, shape: tuple[int, int, int], rounds: int) -> None:
    count, length, new_tokens = shape
    times: dict[str, list[float]] = {"server": [], "callbacks": []}
    for turn in range(rounds + 1):
        prompts = [random_ids(length, turn * count + index) for index in range(count)]
        outputs = []
        for kind in list(times)[:: 1 if turn % 2 else -1]:
            start = time.perf_counter()
            outputs.append(
                run_server(server, prompts, new_tokens)
                if kind == "server"
                else callbacks.run(prompts, new_tokens)
            )
            if turn:  # the first round warms both up
                times[kind].append(time.perf_counter() - start)
        if outputs[0] != outputs[1]:
            sys.exit("the callbacks and the server gave different tokens")
    ratios = sorted(base / own for base, own in zip(times["server"], times["callbacks"], strict=True))
    rates = {kind: count * new_tokens / statistics.median(taken) for kind, taken in times.items()}
    print(
        f"{count:3} x {length}+{new_tokens} tokens  server {rates['server']:7.1f}"
        f"  callbacks {rates['callbacks']:7.1f} tokens/s"
        f"  ratio {statistics.median(ratios):.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=9)
    arguments, shared = parser.parse_known_args()
    flags = ["--no-enable-prefix-caching", "--kv-cache-memory-bytes=512M", *shared]
    callbacks, params = Callbacks(), tb.TrtGptModelOptionalParams(flags=flags)
    batching = tb.TrtGptModelType.InflightFusedBatching
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Server(arguments.model, *flags))
        stack.enter_context(
            tb.GptManager(arguments.model, batching, callbacks.fetch, callbacks.respond, set, len, params)
        )
        for shape in SHAPES:
            measure(server, callbacks, shape, arguments.rounds)
        with contextlib.redirect_stdout(None):  # a server prints its log as it ends
            stack.close()


if __name__ == "__main__":
    main()
