"""Measures the pause that a client sees in its stream when a worker or a whole instance ends.

    PYTHONPATH=tests/e2e python3 tests/bench/failover.py [MODEL]

Two instances stand behind a router, all with default flags. The pause is the longest time between two tokens
of a reply, which must equal the undisturbed one. No prompt is in a cache where its reply goes on. Run it on
an otherwise idle machine.
"""

import argparse
import contextlib
import itertools
import os
import random
import signal
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from checkpoints import REAL_MODEL
from fleet import Router
from server import Server
from traffic import COMPLETIONS, Ask, outcome, pieces

EVENTS: dict[str, Callable[[Server], None]] = {
    "nothing": lambda server: None,
    "worker killed": lambda server: os.kill(server.worker_pids()[0], signal.SIGKILL),
    "instance killed": lambda server: server.process.kill(),
    "instance drained": lambda server: server.process.terminate(),
}


def stream(router: Router, servers: list[Server], ask: Ask, event: str, after: int) -> tuple[float, Any]:
    """The longest pause, and the reply. `event` strikes the instance that answers, `after` so many tokens.

    An instance that has ended is taken out of `servers`.
    """
    reply, times = [], []
    for piece in pieces(router, ask):
        times.append(time.perf_counter())
        reply.append(piece)
        if len(reply) == after:
            (busy,) = (server for server in servers if server.metric("vllm:num_requests_running"))
            EVENTS[event](busy)
    if event.startswith("instance"):
        servers.remove(busy)
        busy.wait()
        router.wait_for_instances(mixed=1)
    return max(later - earlier for earlier, later in itertools.pairwise(times)), outcome(reply)


def measure(args: argparse.Namespace) -> dict[str, list[float]]:
    pauses = defaultdict(list)
    with contextlib.ExitStack() as stack:
        router = stack.enter_context(Router())
        servers: list[Server] = []
        for round_number, event in itertools.product(range(args.rounds), EVENTS):
            while len(servers) < 2:
                servers.append(
                    stack.enter_context(Server(args.model, "-tp", args.ranks, "--router", router.url))
                )
            router.wait_for_instances(mixed=2)
            prompt = random.Random(round_number).choices(range(3, 300), k=args.prompt_tokens)
            body = {"prompt": prompt, "max_tokens": args.after + 8, "ignore_eos": True, "logprobs": 0}
            ask = Ask(COMPLETIONS, {**body, "seed": 1, "cache_salt": event, "stream": True})
            pause, reply = stream(router, servers, ask, event, args.after)
            pauses[event].append(pause)
            if event == "nothing":
                undisturbed = reply
            elif reply != undisturbed:
                raise RuntimeError(f"the reply has changed ({event})")
        with contextlib.redirect_stdout(None):  # servers print their logs as they end
            stack.close()
    return pauses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default=REAL_MODEL)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--ranks", type=int, default=1, help="of each instance")
    parser.add_argument("--prompt-tokens", type=int, default=48)
    parser.add_argument("--after", type=int, default=16, help="tokens that the client has had at the event")
    pauses = measure(parser.parse_args())
    print("| event | pause: median, ms | longest, ms |\n|---|---|---|")
    for event, seconds in pauses.items():
        print(f"| {event} | {1000 * statistics.median(seconds):.0f} | {1000 * max(seconds):.0f} |")


if __name__ == "__main__":
    main()
