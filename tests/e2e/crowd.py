"""Thousands of clients on one thread, and a way to hold their requests open."""

import asyncio
import contextlib
import functools
import json
import os
import resource
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from server import Server, wait_until


def allow_many_connections() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def is_stopped(pid: int) -> bool:
    return ") T " in Path(f"/proc/{pid}/stat").read_text()


@contextlib.contextmanager
def stopped(*pids: int) -> Iterator[None]:
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
        wait_until(functools.partial(is_stopped, pid), "a process to stop")
    try:
        yield
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def frozen(*servers: Server) -> contextlib.AbstractContextManager[None]:
    """Meanwhile the servers take requests, but their workers compute nothing."""
    return stopped(*(pid for server in servers for pid in server.worker_pids()))


class Caller:
    """One connection, over plain HTTP."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.length: int | None = None  # of the present reply, unless it comes in chunks

    @staticmethod
    async def connect(server: Server) -> "Caller":
        return Caller(*await asyncio.open_connection(server.host, server.port))

    def send(self, path: str, body: object) -> None:
        data = json.dumps(body).encode()
        self.writer.write(
            b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (path.encode(), len(data), data)
        )

    async def status(self) -> int:
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        length = head.partition(b"\r\ncontent-length:")[2].partition(b"\r\n")[0]
        self.length = int(length) if length else None
        return int(head.split(None, 2)[1])

    async def body(self) -> bytes:
        if self.length is not None:
            return await self.reader.readexactly(self.length)
        chunks: list[bytes] = []
        while not chunks or chunks[-1]:
            size = int(await self.reader.readline(), 16)
            chunks.append((await self.reader.readexactly(size + 2))[:-2])
        return b"".join(chunks)

    async def events(self) -> list[Any]:
        """The rest of a stream, which must end with [DONE]."""
        *events, done, rest = (await self.body()).split(b"\n\n")
        assert (done, rest) == (b"data: [DONE]", b""), done
        return [json.loads(event.removeprefix(b"data: ")) for event in events]

    def close(self) -> None:
        self.writer.close()
