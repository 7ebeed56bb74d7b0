"""Starts prefill and decode instances for a test, with or without a router.

with start_pair(MODELS / "llama", "--cache-transfer-protocol", "tcp", decode=["-tp", 2]) as pair:
    with pair.transfers("tcp"):
        outputs = generate(pair.front, prompts)
"""

import contextlib
import random
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from server import BATON, Process, Server, wait_until

BYTES = "baton:kv_transfer_bytes_total"
FALLBACKS = "baton:kv_transfer_fallbacks_total"
PROTOCOLS = ("ipc", "rdma", "tcp")


def free_port() -> int:
    """Lies below the ports that the kernel hands out, so nothing takes it by chance before it is used."""
    lowest_automatic = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    for port in random.SystemRandom().sample(range(1024, max(lowest_automatic, 10000)), 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("100 ports were all in use")


def naming(host: str, port: int) -> dict[str, str]:
    """The disaggregate_info that names a prefill engine."""
    return {"prefill_ip": host, "prefill_connector_port": str(port)}


class Instance(Server):
    """A server with a role. Once `prefill` is set, its calls name that engine, as a router would."""

    def __init__(self, model: Path | str, role: str, *flags: object, **options: Any) -> None:
        super().__init__(model, "--splitwise-role", role, *flags, **options)
        self.prefill: Mapping[str, object] | None = None

    def __enter__(self) -> "Instance":
        return self

    @property
    def peer_port(self) -> int:
        return int(self.wait_for_log(r"peers reach this \w+ instance at port (\d+)")[1])

    @property
    def address(self) -> dict[str, str]:
        """As a disaggregate_info."""
        return naming(self.host, self.peer_port)

    def call(self, path: str, **fields: object) -> Any:
        return super().call(path, **{"disaggregate_info": self.prefill, **fields})

    def moved(self) -> dict[str, int]:
        """The bytes of KV that it has sent or received, by protocol."""
        text = self.get("/metrics").text
        samples = re.findall(rf'^{BYTES}{{.*protocol="(\w+)".*}} (\S+)$', text, re.MULTILINE)
        return {way: sum(int(float(count)) for name, count in samples if name == way) for way in PROTOCOLS}

    def wait_until_idle(self) -> None:
        """Until no request, lease or transfer holds a block."""
        wait_until(lambda: self.metric("vllm:kv_cache_usage_perc") == 0, "all blocks to be free")


class Router(Server):
    """`baton router FLAGS`, on a free port unless the flags name one."""

    def __init__(
        self, *flags: object, env: Mapping[str, object] | None = None, prefix: Sequence[object] = ()
    ) -> None:
        any_port = () if "--port" in flags else ("--port", 0)
        Process.__init__(self, [*prefix, BATON, "router", *any_port, *flags], env)
        self.wait_until_ready()

    def __enter__(self) -> "Router":
        return self

    def wait_for_instances(self, prefill: int = 0, decode: int = 0, mixed: int = 0) -> None:
        wanted = {"mixed": mixed, "prefill": prefill, "decode": decode}
        wait_until(lambda: self.get("/registered_number").json() == wanted, f"the router to have {wanted}")


@dataclass
class Pair:
    prefill: Instance
    decode: Instance
    front: Server  # takes the requests: the router, or else `decode`

    @contextlib.contextmanager
    def transfers(self, protocol: str, size: int | None = None) -> Iterator[None]:
        """Insists that meanwhile KV moves by this protocol alone, `size` bytes if given, with no fallback."""
        sent, received, fallbacks = self.prefill.moved(), self.decode.moved(), self.decode.metric(FALLBACKS)
        yield
        assert self.decode.metric(FALLBACKS) == fallbacks, "decode computed a prompt itself"
        gain = {way: count - received[way] for way, count in self.decode.moved().items()}
        assert [way for way in PROTOCOLS if gain[way]] == [protocol], gain
        assert size in (None, gain[protocol]), gain
        assert {way: count - sent[way] for way, count in self.prefill.moved().items()} == gain
        self.prefill.wait_until_idle()
        self.decode.wait_until_idle()


@contextlib.contextmanager
def start_pair(
    model: Path | str,
    *flags: object,
    prefill: Sequence[object] = (),
    decode: Sequence[object] = (),
    router: bool = False,
    prefill_options: Mapping[str, Any] | None = None,
    decode_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Iterator[Pair]:
    """`flags` and Server's `options` are for both instances, and the other arguments for one."""
    with contextlib.ExitStack() as stack:
        front = stack.enter_context(Router("--splitwise")) if router else None
        if front:
            flags = (*flags, "--router", f"{front.host}:{front.port}")

        def start(role: str, more: Sequence[object], own: Mapping[str, Any] | None) -> Instance:
            merged = {**options, **(own or {})}
            return stack.enter_context(Instance(model, role, *flags, *more, wait=False, **merged))

        first, second = start("prefill", prefill, prefill_options), start("decode", decode, decode_options)
        first.wait_until_ready()
        second.wait_until_ready()
        if front:
            front.wait_for_instances(prefill=1, decode=1)
        else:
            second.prefill = first.address
        yield Pair(first, second, front or second)
