"""Measures 16 constrained streams beside 16 unconstrained ones, on one server.

    PYTHONPATH=tests/e2e python3 tests/bench/structured.py MODEL [--rounds N] [--tokens N] [SERVER FLAGS]

Both kinds have the same prompts and make the same number of tokens: the schema is a list too long to end.
They take turns, and the ratio is the median over the rounds of that round's. Run it on an idle machine.
"""

import argparse
import contextlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from server import Server

STREAMS = 16
PERSON = {
    "name": {"type": "string"},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "role": {"enum": ["engineer", "teacher", "nurse"]},
    "hobbies": {"type": "array", "items": {"type": "string", "maxLength": 40}, "maxItems": 3},
    "height": {"type": "number"},
}
SCHEMA = {"type": "array", "items": {"properties": PERSON, "required": [*PERSON]}, "minItems": 100}
KINDS: dict[str, dict[str, object]] = {"unconstrained": {}, "constrained": {"guided_json": SCHEMA}}


def seconds(server: Server, kind: str, tokens: int, turn: int) -> float:
    def stream(index: int) -> None:
        fields = {"max_tokens": tokens, "ignore_eos": True, "temperature": 1, "seed": turn * STREAMS + index}
        usage = {"stream": True, "stream_options": {"include_usage": True}}
        events = server.chat("List some people as JSON.", **fields, **usage, **KINDS[kind])
        assert events[-1]["usage"]["completion_tokens"] == tokens

    start = time.perf_counter()
    with ThreadPoolExecutor(STREAMS) as pool:
        list(pool.map(stream, range(STREAMS)))
    return time.perf_counter() - start


def measure(server: Server, tokens: int, rounds: int) -> None:
    for kind in KINDS:
        seconds(server, kind, 2, 0)
    print(f"the grammar compiled in {server.metric('baton:grammar_compile_seconds_sum'):.2f} s")
    times: dict[str, list[float]] = {kind: [] for kind in KINDS}
    for turn in range(rounds):
        for kind in list(KINDS)[:: 1 if turn % 2 else -1]:
            times[kind].append(seconds(server, kind, tokens, turn))
    for kind, taken in times.items():
        ratio = statistics.median(base / own for base, own in zip(times["unconstrained"], taken, strict=True))
        rate = STREAMS * tokens / statistics.median(taken)
        print(f"{kind:14} {rate:8.0f} tokens/s  {ratio:.3f} of unconstrained")
    each = server.metric("baton:grammar_mask_seconds_total") / server.metric("baton:grammar_masks_total")
    print(f"a mask took {each * 1e6:.0f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tokens", type=int, default=128)
    arguments, flags = parser.parse_known_args()
    with contextlib.ExitStack() as stack:
        measure(stack.enter_context(Server(arguments.model, *flags)), arguments.tokens, arguments.rounds)
        with contextlib.redirect_stdout(None):  # a server prints its log as it ends
            stack.close()


if __name__ == "__main__":
    main()
