"""Measures embeddings beside the prefill of the same prompts, on the same model.

    PYTHONPATH=tests/e2e python3 tests/bench/embeddings.py MODEL [--rounds N] [SERVER FLAGS]

Prefill is a completion of one token. The servers take turns, and each ratio is the median over the rounds of
that round's. Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import json
import statistics
import time

from outputs import random_ids
from server import Server

SHAPES = [(1, 512), (16, 32)]  # inputs in a call, and tokens in each
KINDS = ["LAST", "MEAN"]


def seconds(server: Server, kind: str, prompts: list[list[int]]) -> float:
    start = time.perf_counter()
    if kind == "prefill":
        server.complete(prompts, max_tokens=1, temperature=0)
    else:
        server.call("/v1/embeddings", input=prompts, encoding_format="base64")
    return time.perf_counter() - start


def measure(servers: dict[str, Server], inputs: int, tokens: int, rounds: int) -> None:
    times: dict[str, list[float]] = {kind: [] for kind in servers}
    for turn in range(rounds):
        prompts = [random_ids(tokens, turn * inputs + index) for index in range(inputs)]
        for kind in list(servers)[:: 1 if turn % 2 else -1]:
            times[kind].append(seconds(servers[kind], kind, prompts))
    for kind, taken in times.items():
        ratio = statistics.median(base / own for base, own in zip(times["prefill"], taken, strict=True))
        rate = inputs * tokens / statistics.median(taken)
        print(f"{inputs:3} x {tokens:3} tokens  {kind:8} {rate:8.0f} tokens/s  {ratio:.2f} of prefill")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=5)
    arguments, shared = parser.parse_known_args()
    flags = {"prefill": ["--runner", "generate"]} | {
        kind: ["--convert", "embed", "--pooler-config", json.dumps({"pooling_type": kind})] for kind in KINDS
    }
    with contextlib.ExitStack() as stack:
        servers = {
            kind: stack.enter_context(Server(arguments.model, "--no-enable-prefix-caching", *own, *shared))
            for kind, own in flags.items()
        }
        for kind, server in servers.items():
            seconds(server, kind, [random_ids(64, 0)])
        for inputs, tokens in SHAPES:
            measure(servers, inputs, tokens, arguments.rounds)
        with contextlib.redirect_stdout(None):  # servers print their logs as they end
            stack.close()


if __name__ == "__main__":
    main()
