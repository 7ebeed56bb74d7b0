"""Shows that a router and a server do not grow as they answer many requests.

    PYTHONPATH=tests/e2e python3 tests/bench/memory.py [--requests N]

The tiny Llama gets completions and chats, streamed and not, each with a prompt of its own. Among them are bad
requests, and clients that hang up. The exit status is 1 if a process grows by over 2 MiB in the second half.
"""

import argparse
import asyncio
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from checkpoints import MODELS
from crowd import Caller
from fleet import Router
from server import Server
from traffic import CHAT, COMPLETIONS

CLIENTS, MARKS, MOST_GROWTH_MIB = 32, 10, 2
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


async def client(front: Server, numbers: Iterator[int]) -> None:
    caller = await Caller.connect(front)
    for number in numbers:
        body = {
            "max_tokens": 2,
            "stream": number % 2 == 0,
            "stop": f"stop {number}",
            "request_id": str(number),
        }
        bad, deserts = number % 50 == 1, number % 50 == 2
        if bad:
            body["top_p"] = 2
        if deserts:
            body.update(max_tokens=500, ignore_eos=True)
        if number % 3 == 0:
            messages = [{"role": "user", "content": str(number)}]
            caller.send(CHAT, {**body, "messages": messages, "chat_template": TEMPLATE})
        else:
            caller.send(COMPLETIONS, {**body, "prompt": str(number), "logprobs": 1})
        assert await caller.status() == (400 if bad else 200)
        if deserts:
            caller.close()
            caller = await Caller.connect(front)
        else:
            await caller.body()
    caller.close()


async def send(front: Server, numbers: Iterator[int]) -> None:
    await asyncio.gather(*(client(front, numbers) for _ in range(CLIENTS)))


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--requests", type=int, default=100_000)
    each = parser.parse_args().requests // MARKS
    with contextlib.ExitStack() as stack:
        router = Router()
        stack.callback(router.stop)
        # A pool takes memory as it fills, so it must be small enough to be full early.
        pool = ("--block-size", 4, "--num-gpu-blocks-override", 1024)
        server = Server(
            MODELS / "llama", *pool, "--threads", 1, "--max-waiting-time", 600, "--router", router.url
        )
        stack.callback(server.stop)
        router.wait_for_instances(mixed=1)
        pids = [router.pid, server.pid, *server.worker_pids()]
        print("| requests | router, MiB | engine | worker |\n|--:|--:|--:|--:|")
        rows = []
        for mark in range(1, MARKS + 1):
            asyncio.run(send(router, iter(range((mark - 1) * each, mark * each))))
            rows.append([resident_mib(pid) for pid in pids])
            print(f"| {mark * each:,} |", *(f"{size:.1f} |" for size in rows[-1]), flush=True)
    growth = max(last - middle for middle, last in zip(rows[MARKS // 2 - 1], rows[-1], strict=True))
    return int(growth > MOST_GROWTH_MIB)


if __name__ == "__main__":
    sys.exit(main())
