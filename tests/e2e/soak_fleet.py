"""A router and its instances, which the soak harms, heals and searches for leaks."""

import contextlib
import os
import re
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fleet import Instance, Router
from leaks import descriptors, live_connections, tasks
from server import Server

IMPATIENT_ROUTER = ("--health-check-interval-secs", 0.3, "--health-check-timeout-secs", 1)
IMPATIENT_INSTANCE = ("--stall-timeout", 2, "--kv-transfer-timeout", 2)
# Idle connections are kept, one for each request that an instance has had at once.
CONNECTIONS_TO_AN_INSTANCE = 12


@dataclass
class Member:
    """A place in a fleet, which a new instance takes when the last has ended."""

    role: str
    ranks: int = 1
    replicas: int = 1
    flags: Sequence[object] = ()
    prefix: Sequence[object] = ()
    server: Instance = field(init=False)
    ending: signal.Signals | None = None  # what the instance has been sent
    stopped_workers: set[int] = field(default_factory=set)

    @property
    def name(self) -> str:
        return f"{self.role} instance {self.server.host}:{self.server.port}"


class Fleet:
    def __init__(self, model: Path, members: Sequence[Member], patience: float = 60) -> None:
        self.model, self.members, self.patience = model, members, patience
        self.at_start: dict[tuple[int, str], Counter[str]] = {}  # descriptors, by session and kind of process
        self.running: list[Server] = []

    def __enter__(self) -> "Fleet":
        split = any(member.role != "mixed" for member in self.members)
        try:
            self.router = Router(*IMPATIENT_ROUTER, *["--splitwise"] * split)
            self.running.append(self.router)
            self.router.get("/health")
            self.note_descriptors(self.router)
            self.plain = Server(self.model, "--threads", 1)
            self.running.append(self.plain)
            for member in self.members:
                self.start(member, 0)
            self.wait_for_members()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for server in self.running:
            with contextlib.suppress(TimeoutError):
                server.stop(signal.SIGKILL, 1)

    def start(self, member: Member, port: int) -> None:
        shape = ("-tp", member.ranks, "-dp", member.replicas, "--threads", member.ranks * member.replicas)
        flags = (*shape, *IMPATIENT_INSTANCE, "--router", self.router.url, "--port", port, *member.flags)
        member.server = Instance(self.model, member.role, *flags, prefix=member.prefix)
        member.ending, member.stopped_workers = None, set()
        self.running.append(member.server)
        member.server.wait_for_log("registered with the router")
        self.note_descriptors(member.server)

    def wait_for_members(self) -> None:
        wanted = {
            role: sum(member.replicas for member in self.members if member.role == role)
            for role in ("mixed", "prefill", "decode")
        }
        self.settle(
            lambda: [] if self.router.get("/registered_number").json() == wanted else ["one is missing"]
        )

    def load(self) -> Callable[[Member], float]:
        """The router's count of each member's open prompts, as it is now."""
        pattern = r'^baton:router_instance_load{address="[^"]*:(\d+)[/"].* (\S+)$'
        samples = re.findall(pattern, self.router.get("/metrics").text, re.MULTILINE)
        return lambda member: sum(float(load) for port, load in samples if int(port) == member.server.port)

    def heal(self, same_port: bool) -> None:
        """Thaws or replaces the instances that were signalled, and has stopped workers found out."""
        for member in self.members:
            server = member.server
            if member.ending == signal.SIGSTOP:
                os.kill(server.pid, signal.SIGCONT)
                member.ending = None
            elif member.ending:
                self.retire(server, 0 if member.ending == signal.SIGTERM else -member.ending)
                self.start(member, server.port if same_port else 0)
            assert member.server.process.poll() is None, f"{member.name} has ended by itself"
            deadline = time.monotonic() + self.patience
            while member.stopped_workers.intersection(member.server.pids()):
                assert time.monotonic() < deadline, f"{member.name} keeps a stopped worker"
                member.server.post("/v1/completions", {"prompt": [5], "max_tokens": 1})
        self.wait_for_members()

    def retire(self, server: Server, wanted_status: int) -> None:
        status = server.process.wait(self.patience)
        assert status == wanted_status, f"the server at port {server.port} ended with {status}"
        self.settle(lambda: [f"leaked processes: {pids}"] if (pids := server.pids()) else [])
        self.running.remove(server)

    def shut_down(self) -> None:
        for server in self.running[::-1]:
            server.process.terminate()
            self.retire(server, 0)

    def settle(self, faults: Callable[[], list[str]]) -> None:
        """Insists that they go away."""
        deadline, pause = time.monotonic() + self.patience, 0.02
        while found := faults():
            assert time.monotonic() < deadline, "; ".join(found)
            time.sleep(pause := min(2 * pause, 1))

    def check_for_leaks(self) -> None:
        """While no request is open."""
        self.settle(lambda: [*self.leaked_blocks(), *self.leaked_processes(), *self.leaked_descriptors()])

    def leaked_blocks(self) -> Iterator[str]:
        gauges = r"kv_cache_usage_perc|num_requests_\w+|router_(?:instance_load|kept_bytes|waiting_requests)"
        for server in self.router, *(member.server for member in self.members):
            samples = re.findall(rf"^\w+:({gauges})\S* (\S+)$", server.get("/metrics").text, re.MULTILINE)
            assert len(samples) >= 3
            if held := [sample for sample in samples if float(sample[1])]:
                yield f"leaked blocks or requests at port {server.port}: {held}"

    def leaked_processes(self) -> Iterator[str]:
        found = Counter(task.session for task in tasks({member.server.pid for member in self.members}))
        for member in self.members:
            if (count := found[member.server.pid]) != (wanted := 1 + member.ranks * member.replicas):
                yield f"leaked processes: {member.name} has {count}, not {wanted}"

    def held_descriptors(self, servers: Sequence[Server]) -> Iterator[tuple[tuple[int, str], Counter[str]]]:
        connections = live_connections()
        for task in tasks({server.pid for server in servers}):
            kind = "server" if task.pid == task.session else "worker"
            yield (task.session, kind), descriptors(task.pid, connections)

    def note_descriptors(self, server: Server) -> None:
        for key, held in self.held_descriptors([server]):
            self.at_start[key] = self.at_start.get(key, Counter()) | held

    def spare_descriptors(self, session: int, kind: str) -> Counter[str]:
        """What a process may keep for its peers: an engine two events for each, a rank one for each rank."""
        roles = {member.role for member in self.members if member.server.pid == session}
        peers = [member for member in self.members if roles and member.role not in roles]
        events = 2 * len(peers) if kind == "server" else sum(peer.ranks for peer in peers)
        connections = CONNECTIONS_TO_AN_INSTANCE * sum(member.replicas for member in self.members)
        return Counter({"connection": connections, "anon_inode:[eventfd]": events})

    def leaked_descriptors(self) -> Iterator[str]:
        servers = [self.router, *(member.server for member in self.members)]
        for (session, kind), held in self.held_descriptors(servers):
            if excess := held - self.at_start[session, kind] - self.spare_descriptors(session, kind):
                port = next(server.port for server in servers if server.pid == session)
                yield f"leaked descriptors: the {kind} at port {port} has {dict(excess)} too many"

    def logs(self) -> str:
        return "".join(f"---- port {server.port}\n{server.log[-4000:]}" for server in self.running)
