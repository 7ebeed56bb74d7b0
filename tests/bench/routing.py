"""Measures what the router adds to a call, and its two policies on chats of several turns.

    PYTHONPATH=tests/e2e python3 tests/bench/routing.py MODEL

The added time is measured on a tiny model, where it is easiest to see, in pairs of calls that take turns at
going first. The chats run on MODEL, one thread for each instance. Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import http.client
import json
import random
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checkpoints import MODELS
from fleet import Router
from server import Server, wait_until

TINY_MODEL = MODELS / "llama"
WORDS = ["river", "stone", "light", "paper", "green", "north", "table", "music", "seven", "cloud", "horse"]


@contextlib.contextmanager
def fleet(model: Path | str, instances: int, policy: str) -> Iterator[tuple[Server, list[Server]]]:
    with contextlib.ExitStack() as stack:
        router = stack.enter_context(Router("--policy", policy))
        flags = ["--threads", 1, "--enable-prompt-tokens-details", "--router", router.url]
        servers = [stack.enter_context(Server(model, *flags)) for _ in range(instances)]
        wait_until(lambda: router.get("/registered_number").json()["mixed"] == instances, "the instances")
        yield router, servers
        with contextlib.redirect_stdout(None):  # servers print their logs as they end
            stack.close()


def connect(server: Server) -> contextlib.closing[http.client.HTTPConnection]:
    return contextlib.closing(server.connect())


def timed(connection: http.client.HTTPConnection, path: str, body: bytes | None) -> tuple[float, bytes]:
    """The milliseconds to the reply's first line, and the whole reply."""
    start = time.perf_counter()
    connection.request("POST" if body else "GET", path, body)
    reply = connection.getresponse()
    first = reply.readline()
    milliseconds = 1000 * (time.perf_counter() - start)
    text = first + reply.read()
    if reply.status != 200:
        raise RuntimeError(f"{path} gave {reply.status}: {text!r}")
    return milliseconds, text


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[int(share * len(values))]


def report_added_time(calls: int) -> None:
    def completion(tokens: int, **fields: object) -> tuple[str, bytes]:
        prompt = random.Random(0).choices(range(3, 300), k=tokens)
        return "/v1/completions", json.dumps({"prompt": prompt, "max_tokens": 1, **fields}).encode()

    cases: dict[str, tuple[str, bytes | None]] = {
        "GET /v1/models": ("/v1/models", None),
        "16 ids, one token": completion(16),
        "400 cached ids, first event": completion(400, stream=True),
    }
    print(
        "| ms | direct, median | routed, median | added, median | direct, 99% | routed, 99% |\n"
        + "|---" * 6
        + "|"
    )
    with (
        fleet(TINY_MODEL, 1, "cache_aware") as (router, [server]),
        connect(server) as near,
        connect(router) as far,
    ):
        for name, (path, body) in cases.items():
            times: dict[http.client.HTTPConnection, list[float]] = {near: [], far: []}
            for call in range(calls):
                for connection in (near, far) if call % 2 else (far, near):
                    times[connection].append(timed(connection, path, body)[0])
            added = [routed - direct for direct, routed in zip(times[near], times[far], strict=True)]
            figures = [*map(statistics.median, (*times.values(), added))]
            figures += [percentile(values, 0.99) for values in times.values()]
            print(f"| {name} | {' | '.join(f'{figure:.3f}' for figure in figures)} |")


@dataclass(frozen=True)
class Turn:
    number: int
    first_token_ms: float
    prompt_tokens: int
    cached_tokens: int


def take_turn(
    connection: http.client.HTTPConnection, chat: list[dict[str, str]], words: int, seed: int
) -> Turn:
    number = len(chat) // 2
    chat.append(
        {"role": "user", "content": " ".join(random.Random(f"{seed} {number}").choices(WORDS, k=words))}
    )
    ask = {"messages": chat, "max_tokens": 8, "temperature": 0, "stream": True}
    body = json.dumps({**ask, "stream_options": {"include_usage": True}}).encode()
    milliseconds, text = timed(connection, "/v1/chat/completions", body)
    events: list[Any] = [json.loads(line[6:]) for line in text.splitlines() if line.startswith(b"data: {")]
    answer = "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])
    chat.append({"role": "assistant", "content": answer})
    usage = events[-1]["usage"]
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return Turn(number, milliseconds, usage["prompt_tokens"], cached)


def run_chats(router: Server, args: argparse.Namespace) -> list[Turn]:
    """As many callers as instances. Each draws its next chat from those that are not being answered."""
    waiting: list[tuple[int, list[dict[str, str]]]] = [(seed, []) for seed in range(args.chats)]
    turns: list[Turn] = []
    draw, lock = random.Random(0), threading.Lock()

    def call(_: int) -> None:
        with connect(router) as connection:
            while True:
                with lock:
                    if not waiting:
                        return
                    seed, chat = waiting.pop(draw.randrange(len(waiting)))
                turns.append(take_turn(connection, chat, args.words, seed))
                if len(chat) < 2 * args.turns:
                    waiting.append((seed, chat))

    with ThreadPoolExecutor(args.instances) as pool:
        list(pool.map(call, range(args.instances)))
    return turns


def report_policies(args: argparse.Namespace) -> None:
    print("\n| policy | tokens cached, % | later turns' first token: median, ms | 90%, ms | all chats, s |")
    print("|---" * 5 + "|")
    for policy in "cache_aware", "round_robin":
        with fleet(args.model, args.instances, policy) as (router, _):
            start = time.perf_counter()
            turns = run_chats(router, args)
            seconds = time.perf_counter() - start
        cached = 100 * sum(turn.cached_tokens for turn in turns) / sum(turn.prompt_tokens for turn in turns)
        later = [turn.first_token_ms for turn in turns if turn.number > 0]
        median, late = statistics.median(later), percentile(later, 0.9)
        print(f"| {policy} | {cached:.1f} | {median:.0f} | {late:.0f} | {seconds:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a model with a chat template")
    parser.add_argument("--calls", type=int, default=1000, help="pairs, for each figure of added time")
    parser.add_argument("--instances", type=int, default=2)
    parser.add_argument("--chats", type=int, default=8)
    parser.add_argument("--turns", type=int, default=4, help="two or more")
    parser.add_argument("--words", type=int, default=80, help="in each of a user's messages")
    args = parser.parse_args()
    report_added_time(args.calls)
    report_policies(args)


if __name__ == "__main__":
    main()
