"""Measures what a server spends on input of a usual size, and on ten times as much.

    PYTHONPATH=tests/e2e python3 tests/bench/limits.py [--router] [CASE...]

Each size gets a new server of the tiny Llama. Time is the CPU time of all its processes, and memory the rise
of their peaks. The exit status is 1 if either grows over twice as fast as the input.
"""

import argparse
import asyncio
import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from checkpoints import MODELS
from crowd import Caller, allow_many_connections, frozen
from fleet import Router
from server import Server, wait_until
from traffic import CHAT, COMPLETIONS

# Less than this is noise, and counts as this much.
LEAST_SECONDS, LEAST_BYTES = 0.005, 2 << 20
SMALL = {"prompt": "a", "max_tokens": 8, "ignore_eos": True, "seed": 1}
LOOP = "{% for i in range(n) %}{% for j in range(100) %}{{ '' if i + j }}{% endfor %}{% endfor %}."


@dataclass(frozen=True)
class Scene:
    front: Server
    server: Server


Run = Callable[[Scene, int], None]


def post(path: str, body: Callable[[int], object], status: int = 200) -> Run:
    def run(scene: Scene, size: int) -> None:
        reply = scene.front.post(path, body(size))
        assert reply.status == status, reply.text[:300]

    return run


def completion(field: str, value: Callable[[int], object], **more: object) -> Run:
    return post(COMPLETIONS, lambda size: {**SMALL, field: value(size), **more})


def nested(depth: int) -> object:
    return [nested(depth - 1)] if depth else 0


def conversation(count: int) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[turn % 2], "content": "river stone " * 8} for turn in range(count)]


def crowd(body: object | None, partial: bytes = b"") -> Run:
    """Connections, all open at once. Each sends `body` and reads its reply last, or else `partial`."""

    async def gather(scene: Scene, count: int) -> None:
        with frozen(scene.server):
            callers = [await Caller.connect(scene.front) for _ in range(count)]
            for caller in callers:
                caller.send(COMPLETIONS, body) if body else caller.writer.write(partial)
            scene.front.get("/health")
        if body:
            done = "vllm:request_success_total"
            wait_until(lambda: scene.server.metric(done) > count, "all replies to be written")
        for caller in callers:
            assert not body or (await caller.status() == 200 and await caller.body())
            caller.close()

    return lambda scene, count: asyncio.run(gather(scene, count))


CASES: dict[str, tuple[int, Run]] = {
    "text-bytes": (200_000, post("/tokenize", lambda n: {"prompt": "river stone " * (n // 12)})),
    "one-word-bytes": (200_000, post("/tokenize", lambda n: {"prompt": "a" * n})),
    "refused-prompt-bytes": (200_000, post(COMPLETIONS, lambda n: {"prompt": "a b " * (n // 4)}, 400)),
    "token-ids": (100_000, post("/detokenize", lambda n: {"tokens": [70] * n})),
    "messages": (500, post("/tokenize", lambda n: {"messages": conversation(n)})),
    "json-keys": (20_000, completion("metadata", lambda n: {f"k{i}": i for i in range(n)})),
    "unknown-fields": (20_000, post(COMPLETIONS, lambda n: {**{f"k{i}": i for i in range(n)}, **SMALL})),
    "nesting": (12, completion("metadata", lambda n: {"a": [nested(n)] * 2000})),
    "prompts": (200, completion("prompt", lambda n: [f"a {i}" for i in range(n)])),
    "choices": (100, completion("n", lambda n: n)),
    "stop-strings": (25, completion("stop", lambda n: [f"stop {i}" for i in range(n)], max_tokens=200)),
    "stop-bytes": (200_000, completion("stop", lambda n: "a" * n)),
    "bad-words": (5000, completion("bad_words", lambda n: [f"word{i}" for i in range(n)])),
    "stop-token-ids": (50_000, completion("stop_token_ids", lambda n: [7] * n)),
    "template-loops": (
        500,
        post(
            CHAT,
            lambda n: {
                "messages": conversation(1),
                "chat_template": LOOP,
                "chat_template_kwargs": {"n": n},
                "max_tokens": 1,
            },
        ),
    ),
    "template-variables": (
        10_000,
        post(
            "/tokenize",
            lambda n: {"messages": conversation(1), "chat_template_kwargs": {f"k{i}": i for i in range(n)}},
        ),
    ),
    "template-source": (
        3000,
        post(
            "/tokenize",
            lambda n: {
                "messages": conversation(1),
                "chat_template": "".join(f"{{%set v{i}=1%}}{{{{v{i}}}}}" for i in range(n)),
            },
        ),
    ),
    "idle-connections": (1000, crowd(None)),
    "slow-writers": (
        1000,
        crowd(None, b"POST /tokenize HTTP/1.1\r\nContent-Length: 9000\r\n\r\n" + b" " * 4000),
    ),
    "slow-readers": (200, crowd({**SMALL, "stream": True, "logprobs": 20})),
    "queued-requests": (500, crowd({**SMALL, "max_tokens": 1})),
}


def cpu_seconds(pids: Sequence[int]) -> float:
    files = (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def peak_bytes(pids: Sequence[int]) -> int:
    return sum(
        1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) for pid in pids
    )


def measure(routed: bool, run: Run, size: int) -> tuple[float, int]:
    with contextlib.ExitStack() as stack:
        router = Router() if routed else None
        if router:
            stack.callback(router.stop)
        server = Server(MODELS / "llama", "--threads", 1, *(("--router", router.url) if router else ()))
        stack.callback(server.stop)
        if router:
            router.wait_for_instances(mixed=1)
        scene = Scene(router or server, server)
        scene.front.post(COMPLETIONS, SMALL)
        pids = [*server.pids(), *(router.pids() if router else ())]
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak starts again from here
        seconds, peak = cpu_seconds(pids), peak_bytes(pids)
        run(scene, size)
        return cpu_seconds(pids) - seconds, peak_bytes(pids) - peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--router", action="store_true", help="send all through a router, and count it in")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    allow_many_connections()
    print("| input | size | ms | MiB | at ten times: ms | MiB | |\n|---|--:|--:|--:|--:|--:|---|")
    failed = False
    for name in arguments.cases or CASES:
        size, run = CASES[name]
        usual, large = (measure(arguments.router, run, count) for count in (size, 10 * size))
        steep = large[0] > 20 * max(usual[0], LEAST_SECONDS) or large[1] > 20 * max(usual[1], LEAST_BYTES)
        failed |= steep
        figures = " | ".join(f"{1000 * time:.0f} | {memory / 2**20:.1f}" for time, memory in (usual, large))
        print(f"| {name} | {size:,} | {figures} | {'TOO STEEP ' * steep}|", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
