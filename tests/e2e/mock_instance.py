"""A stand-in for a server behind a router, which answers as a test tells it to."""

import contextlib
import json
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, cast

from server import PATIENCE


@dataclass(frozen=True)
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes
    client_port: int


class Call(BaseHTTPRequestHandler):
    """One request, and the ways to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = PATIENCE

    def reply(self, status: int, body: bytes = b"{}", **headers: str) -> None:
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, *pieces: bytes) -> None:
        """Begins a stream of events. An empty piece ends it."""
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.write(*pieces)

    def write(self, *pieces: bytes) -> None:
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def die(self) -> None:
        self.connection.shutdown(socket.SHUT_RDWR)

    def wait_for_hang_up(self) -> None:
        with contextlib.suppress(ConnectionError):
            assert self.rfile.read(1) == b""

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        instance = cast("MockInstance", self.server)
        if self.path == "/health":
            return self.reply(instance.health)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.body = body
        instance.seen.append(Seen(self.command, self.path, self.headers, body, self.client_address[1]))
        instance.answer(self)

    do_POST = do_HEAD = do_DELETE = do_GET

    def log_message(self, *_: Any) -> None:
        pass


class MockInstance(ThreadingHTTPServer):
    block_on_close = False

    def __init__(self, answer: Callable[[Call], object] = lambda call: call.reply(200)) -> None:
        super().__init__(("127.0.0.1", 0), Call)
        self.answer = answer
        self.health = 200
        self.seen: list[Seen] = []  # but for health checks
        self.name = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def registration(self, role: str = "mixed", **fields: object) -> dict[str, object]:
        return {"role": role, "host_ip": "127.0.0.1", "port": self.server_port, **fields}

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class MockApi(MockInstance):
    """A server of the model "m", for a client. `answer` gets each POST and its JSON."""

    request_queue_size = 512

    def __init__(self, answer: Callable[[Call, Any], object], **model: object) -> None:
        listing = json.dumps({"data": [{"id": "m", **model}]}).encode()
        super().__init__(
            lambda call: (
                call.reply(200, listing) if call.command == "GET" else answer(call, json.loads(call.body))
            )
        )
        self.url = f"http://{self.name}"

    @property
    def bodies(self) -> list[Any]:
        return [json.loads(seen.body) for seen in self.seen if seen.method == "POST"]
