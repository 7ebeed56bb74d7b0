"""Sends mixed traffic through two fleets while their workers and instances are killed, stopped and drained.

    tests/soak --minutes 20 --seed 1

In each round a few requests are sent at once, and one or two faults strike while they run. Every reply must
equal that of a plain server which nothing disturbs. Then the fleet is healed, and searched for leaked blocks,
descriptors and processes. The seed decides the requests and the kinds of fault; timing decides the rest.
"""

import argparse
import contextlib
import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from checkpoints import MODELS
from leaks import tasks
from soak_fleet import Fleet, Member
from traffic import Ask, Traffic, answer, difference, outcome, pieces

TOKENS = range(20, 120)
LEADER_TOKENS = 240  # of the stream by whose progress the faults are timed
KEPT_ASKS = 30


@dataclass(frozen=True)
class Fault:
    name: str
    how: signal.Signals
    worker: bool


FAULTS = [
    Fault("instance killed", signal.SIGKILL, False),
    Fault("worker killed", signal.SIGKILL, True),
    Fault("instance drained", signal.SIGTERM, False),
    Fault("instance stopped", signal.SIGSTOP, False),
    Fault("worker stopped", signal.SIGSTOP, True),
]


@dataclass
class Tally:
    requests: int = 0
    sent: Counter[tuple[str, str]] = field(default_factory=Counter)  # by fault and role
    hits: Counter[tuple[str, str]] = field(default_factory=Counter)

    def table(self) -> str:
        roles = ("mixed", "decode", "prefill")
        rows = [["hit requests in flight / sent", *roles, "all"], ["---"] * 5]
        for name in [fault.name for fault in FAULTS] + ["all"]:
            keys = [key for key in self.sent if name in ("all", key[0])]
            groups = [[key for key in keys if key[1] == role] for role in roles] + [keys]
            cells = [
                [sum(counts[key] for key in group) for counts in (self.hits, self.sent)] for group in groups
            ]
            rows.append([name, *(f"{hits} / {sent}" for hits, sent in cells)])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


class Rounds:
    """Plays rounds on one fleet."""

    def __init__(self, fleet: Fleet, seed: str, tally: Tally) -> None:
        self.fleet, self.tally = fleet, tally
        self.draw, self.aim = random.Random(seed), random.Random(f"{seed} aim")
        self.traffic = Traffic(fleet.plain, self.draw, TOKENS)
        self.leaders: list[tuple[Ask, dict[str, Any]]] = []
        self.others: list[tuple[Ask, dict[str, Any]]] = []
        self.faults = self.deal()

    def deal(self) -> Iterator[Fault]:
        """Kills come twice as often as the other kinds."""
        while True:
            yield from self.draw.sample(FAULTS, len(FAULTS)) + FAULTS[:2]

    def case(self, leader: bool) -> tuple[Ask, dict[str, Any]]:
        """A request and its undisturbed reply. Some come again, so that caches have something to hit."""
        known = self.leaders if leader else self.others
        if self.draw.randrange(KEPT_ASKS) < len(known):
            return self.draw.choice(known)
        ask = self.traffic.ask(self.draw.choice(["greedy", "split characters"]), True) if leader else None
        ask = replace(ask, body={**ask.body, "max_tokens": LEADER_TOKENS}) if ask else self.traffic.ask()
        known[:] = [(ask, answer(self.fleet.plain, ask)), *known[: KEPT_ASKS * 2 // 3]]
        return known[0]

    def play(self) -> None:
        cases = [self.case(leader=index == 0) for index in range(self.draw.randint(3, 6))]
        cues = sorted(self.draw.choice([0, 1, 5, 20, 40]) for _ in range(self.draw.choice([1, 1, 2])))
        faults = [next(self.faults) for _ in cues]
        reached = [threading.Event() for _ in cues]

        def call(index: int) -> list[Any]:
            reply: list[Any] = []
            try:
                for piece in pieces(self.fleet.router, cases[index][0]):
                    reply.append(piece)
                    for cue, event in zip(cues, reached, strict=True):
                        if index == 0 and cue == len(reply):
                            event.set()
                return reply
            finally:
                for event in reached * (index == 0):
                    event.set()

        with ThreadPoolExecutor(len(cases)) as pool:
            replies = [pool.submit(call, index) for index in range(len(cases))]
            count_hit: Callable[[], None] = lambda: None  # noqa: E731
            for cue, event, fault in zip(cues, reached, faults, strict=True):
                event.wait(None if cue else self.aim.uniform(0, 0.01))
                count_hit()
                count_hit = self.strike(fault)
        count_hit()
        for (ask, wanted), reply in zip(cases, replies, strict=True):
            assert not reply.exception(), f"a request failed: {reply.exception()!r}\n{ask}"
            changed = difference(outcome(reply.result()), wanted)
            assert not changed, f"a reply has changed: {changed}\n{ask}"
        self.tally.requests += len(cases)
        self.fleet.heal(same_port=self.draw.random() < 0.5)
        self.fleet.check_for_leaks()

    def strike(self, fault: Fault) -> Callable[[], None]:
        """Returns what counts the hit, if it was one, once its effects have had time to show."""
        fleet = self.fleet
        left = [member for member in fleet.members if not member.ending]
        servers = [member for member in left if member.role != "prefill"]
        exposed = [member for member in left if fault.worker or servers != [member]]
        load = fleet.load()
        (victim,) = self.aim.choices(exposed, [1 + 4 * load(member) for member in exposed])
        key, busy, retries = (fault.name, victim.role), load(victim) > 0, self.retries()
        if not self.harm(victim, fault):
            return lambda: None
        self.tally.sent[key] += 1
        if fault.worker or victim.role == "prefill":  # the router moves nothing
            self.tally.hits[key] += busy and fleet.load()(victim) > 0
            return lambda: None
        return lambda: self.tally.hits.update({key: int(busy and self.retries() > retries)})

    def retries(self) -> float:
        return self.fleet.router.metric("baton:router_retries_total")

    def harm(self, victim: Member, fault: Fault) -> bool:
        """False if it is just replacing its workers, so that there is none to be had."""
        pid = victim.server.pid
        if fault.worker:
            workers = [task.pid for task in tasks({pid}) if task.pid != pid and not task.zombie]
            if not workers:
                return False
            pid = self.aim.choice(workers)
            victim.stopped_workers.add(pid)
        else:
            victim.ending = fault.how
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, fault.how)
            return True
        return False


class Meter:
    """The CPU time of the soak and of all that it has started."""

    def __init__(self, fleets: list[Fleet]) -> None:
        self.fleets = fleets
        self.by_pid: dict[int, float] = {}

    def seconds(self) -> float:
        sessions = {server.pid for fleet in self.fleets for server in fleet.running}
        self.by_pid |= {task.pid: task.cpu_seconds for task in tasks(sessions)}
        return time.process_time() + sum(self.by_pid.values())


def make_fleets() -> list[Fleet]:
    tcp = ("--cache-transfer-protocol", "tcp")
    mixed = [Member("mixed"), Member("mixed", ranks=3), Member("mixed", replicas=2)]
    split = [
        Member("prefill"),
        Member("prefill", ranks=2),
        Member("decode", ranks=2),
        Member("decode", flags=tcp),
    ]
    return [Fleet(MODELS / "llama", mixed), Fleet(MODELS / "qwen3", split)]


def soak(fleets: list[Fleet], minutes: float, seed: int, cores: float, tally: Tally) -> None:
    """Raises AssertionError at the first thing that is wrong."""
    start, meter = time.monotonic(), Meter(fleets)
    end = start + 60 * minutes
    with contextlib.ExitStack() as stack:
        games = [Rounds(stack.enter_context(fleet), f"{seed} {i}", tally) for i, fleet in enumerate(fleets)]
        report_at = start + 60
        while not tally.requests or time.monotonic() < end:
            for game in games:
                try:
                    game.play()
                except Exception:
                    print(game.fleet.logs())
                    raise
                time.sleep(max(0, min(start + meter.seconds() / cores, end) - time.monotonic()))
            if time.monotonic() >= report_at:
                report_at += 60
                print(f"{tally.requests} requests, {tally.sent.total()} faults", flush=True)
        resumed = sum(fleet.router.metric("baton:router_resumed_total") for fleet in fleets)
        print(f"{tally.requests} replies were equal; they changed instance in mid-reply {resumed:.0f} times")
        print(f"{meter.seconds() / (time.monotonic() - start):.2f} cores were used")
        for fleet in fleets:
            fleet.shut_down()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=1, help="[1]")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="[random]")
    parser.add_argument(
        "--cores", type=float, default=0.33, help="it rests so as to use about this many [0.33]"
    )
    args = parser.parse_args()
    if not (args.minutes > 0 and args.cores > 0):
        parser.error("--minutes and --cores must be above 0")
    print(f"seed {args.seed}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the fleets end with the soak
    tally = Tally()
    try:
        soak(make_fleets(), args.minutes, args.seed, args.cores, tally)
    except AssertionError as failure:
        sys.exit(f"FAILED: {failure}")
    finally:
        print(tally.table())
    print("passed: no request failed, no reply changed, and nothing leaked")


if __name__ == "__main__":
    main()
