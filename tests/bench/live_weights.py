"""Measures for how long an update of the weights stops a server, as its clients see it.

    PYTHONPATH=tests/e2e:engine/python python3 tests/bench/live_weights.py [MODEL]

A stream runs until the new weights are loaded and the drain has begun. A one-token request is then held, and
the stream is aborted. The stop is the time from that call to the held request's reply, less what such a
request takes by itself. The limit, with room for both copies, is 0.1 s.
Run it on an otherwise idle machine.
"""

import argparse
import contextlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from live import control
from server import Server, wait_until


def one_token(server: Server) -> float:
    """Returns when its reply came."""
    server.complete([5], max_tokens=1)
    return time.perf_counter()


def measure(server: Server, in_place: bool) -> list[float]:
    """In the order of the table's columns."""
    began = time.perf_counter()
    alone = one_token(server) - began
    with ThreadPoolExecutor(3) as pool:
        pool.submit(server.complete, [5], max_tokens=1000, ignore_eos=True, request_id="stream")
        wait_until(lambda: server.metric("vllm:num_requests_running"), "the stream")
        updating = pool.submit(control, server, "/v1/update_weights", in_place=in_place)
        wait_until(lambda: server.metric("baton:holding_requests") or updating.done(), "the drain")
        held = pool.submit(one_token, server)
        wait_until(lambda: server.metric("vllm:num_requests_waiting") or updating.done(), "the hold")
        began = time.perf_counter()
        control(server, "/v1/abort_requests", req_ids=["stream"])
        result = updating.result()
        if result["in_place"] != in_place:
            raise RuntimeError("there is no room for both copies")
        return [held.result() - began - alone, result["stop_seconds"], result["load_seconds"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ranks", type=int, default=1)
    args = parser.parse_args()
    with (
        contextlib.redirect_stdout(None),  # a server prints its log as it ends
        Server(args.model, "--dynamic-load-weight", "-tp", args.ranks) as server,
    ):
        one_token(server)
        rounds = {
            in_place: [measure(server, in_place) for _ in range(args.rounds)] for in_place in (False, True)
        }
    print("| update | stop, for a client | by the server's clock | copying and loading before it |")
    print("|---|---|---|---|")
    for in_place, rows in rounds.items():
        cells = [f"{1000 * statistics.median(column):.1f} ms" for column in zip(*rows, strict=True)]
        print(f"| {'in place' if in_place else 'with both copies'} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
