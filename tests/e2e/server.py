"""Starts `baton serve` for a test, and talks to it.

with Server(MODELS / "llama", "--tensor-parallel-size", 2) as server:
    server.complete("Hello", max_tokens=4)["choices"][0]["text"]
    server.client.chat.completions.create(model=server.model, messages=[...])
    server.post("/tokenize", {"prompt": 3}).status
"""

import contextlib
import functools
import http.client
import json
import os
import re
import signal
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import openai

ROOT = Path(__file__).resolve().parents[2]
BATON = Path(os.environ.get("BATON", ROOT / "build/baton")).resolve()
PATIENCE = 300.0  # seconds; only a failing test waits this long, so it can suit the busiest machine
VISIBLE_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES")
KEY_VARIABLES = ("BATON_API_KEY", "VLLM_API_KEY", "FD_API_KEY")
READY = re.compile(r"ready on https?://(\S+):(\d+) in [\d.]+ s")

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value


def environment(changes: Mapping[str, object] | None) -> dict[str, str]:
    """Ours, with no GPU and no API key unless `changes` say otherwise. There, None removes a variable."""
    variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **dict.fromkeys(KEY_VARIABLES), **(changes or {})}
    return {name: str(value) for name, value in variables.items() if value is not None}


def errors_in(log: str) -> list[str]:
    return re.findall(r"^\S+ error +(.*)$", log, re.MULTILINE)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self) -> Any:
        return json.loads(self.text)

    def events(self) -> list[Any]:
        """The JSON events of a stream, which must end with [DONE]."""
        data = [line.removeprefix("data: ") for line in self.text.split("\n") if line.startswith("data: ")]
        assert data[-1:] == ["[DONE]"], self.text
        return [json.loads(item) for item in data[:-1]]


class Process:
    """A command in a session of its own, by which all that it starts can be found and ended."""

    def __init__(self, command: Sequence[object], env: Mapping[str, object] | None = None) -> None:
        self.process = subprocess.Popen(
            [str(word) for word in command],
            env=environment(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            encoding="utf-8",
            errors="replace",
        )
        self.pid = self.process.pid
        self._lines: list[str] = []
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self) -> None:
        assert self.process.stdout
        with self.process.stdout as stream:
            for line in stream:
                self._lines.append(line)

    @property
    def log(self) -> str:
        """Standard output and standard error so far."""
        return "".join(self._lines)

    def wait_for_log(self, pattern: str | re.Pattern[str]) -> re.Match[str]:
        def search() -> re.Match[str] | None:
            ended = not self._reader.is_alive()
            match = re.search(pattern, self.log)
            assert match or not ended, f"it ended without logging {pattern}:\n{self.log}"
            return match

        return wait_until(search, f"the log to show {pattern}")

    def pids(self) -> list[int]:
        """The session's live processes, orphans included."""
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                state, _, _, session = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[:4]
                if int(session) == self.pid and state != b"Z":
                    found.append(int(pid))
        return found

    def worker_pids(self) -> list[int]:
        """In order of rank."""
        ranks = {}
        for pid in self.pids():
            with contextlib.suppress(OSError):
                if rank := re.search(
                    rb"\0worker\0--rank\0(\d+)\0", Path(f"/proc/{pid}/cmdline").read_bytes()
                ):
                    ranks[pid] = int(rank[1])
        return sorted(ranks, key=ranks.__getitem__)

    def wait(self, timeout: float = PATIENCE) -> int:
        """Waits for the top process and all that it started to end, and returns its exit status."""
        status = self.process.wait(timeout)
        wait_until(lambda: not self.pids(), "the processes that were left behind to end", timeout)
        self._reader.join(timeout)
        return status

    def stop(self, how: signal.Signals = signal.SIGTERM, timeout: float = 60) -> int:
        """Signals the top process, and returns its exit status. Nothing runs afterwards, come what may."""
        try:
            self.process.send_signal(how)
            return self.wait(timeout)
        finally:
            for pid in self.pids():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


class Server(Process):
    """`baton serve MODEL FLAGS`, on a free port unless the flags name one. `prefix` wraps the command.

    It drafts only if the flags say so, or with `plain=False`, since drafts depend on timing.
    """

    key: str | None = None  # the API key that requests present
    tls: ssl.SSLContext | None = None  # for a server that speaks HTTPS

    def __init__(
        self,
        model: Path | str,
        *flags: object,
        env: Mapping[str, object] | None = None,
        prefix: Sequence[object] = (),
        wait: bool = True,
        program: Path = BATON,
        plain: bool = True,
    ) -> None:
        no_drafts = ("--speculative-config", "none") if plain else ()
        any_port = () if "--port" in flags else ("--port", 0)
        super().__init__([*prefix, program, "serve", model, *any_port, *no_drafts, *flags], env)
        self.host, self.port = "", 0
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self) -> None:
        try:
            ready = self.wait_for_log(READY)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        self.host, self.port = ready[1].strip("[]"), int(ready[2])

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
        finally:
            print(self.log[-20000:])  # pytest shows it when the test fails
        assert not re.search(r"(ERROR|WARNING): \w+Sanitizer|: runtime error: ", self.log)

    def stop(self, how: signal.Signals = signal.SIGINT, timeout: float = 60) -> int:
        """SIGTERM would wait for open requests."""
        return super().stop(how, timeout)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}"

    @functools.cached_property
    def model(self) -> str:
        """The name that the model is served under."""
        return str(self.get("/v1/models").json()["data"][0]["id"])

    @functools.cached_property
    def client(self) -> "openai.OpenAI":
        import openai  # slow to import, and many tests do without it

        direct = openai.DefaultHttpxClient(trust_env=False, verify=self.tls or True)  # never through a proxy
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=self.key or "none",
            max_retries=0,
            timeout=PATIENCE,
            http_client=direct,
        )

    def connect(self) -> http.client.HTTPConnection:
        """For a test that reads a stream bit by bit, or hangs up."""
        if self.tls:
            return http.client.HTTPSConnection(self.host, self.port, timeout=PATIENCE, context=self.tls)
        return http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE)

    @property
    def headers(self) -> dict[str, str]:
        return {
            "Content-Type": "application/json",
            **({"Authorization": f"Bearer {self.key}"} if self.key else {}),
        }

    def request(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Reply:
        """Sends bytes as they are, and any other body as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, data, {**self.headers, **(headers or {})})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())

    def get(self, path: str) -> Reply:
        return self.request("GET", path)

    def post(self, path: str, body: object) -> Reply:
        return self.request("POST", path, body)

    def call(self, path: str, **fields: object) -> Any:
        """Posts the fields and the model's name, insists on status 200, returns the JSON or the events."""
        reply = self.post(path, {"model": self.model, **fields})
        assert reply.status == 200, reply.text
        return reply.events() if fields.get("stream") else reply.json()

    def complete(self, prompt: object, **fields: object) -> Any:
        return self.call("/v1/completions", prompt=prompt, **fields)

    def chat(self, messages: object, **fields: object) -> Any:
        """A string stands for one message from the user."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self.call("/v1/chat/completions", messages=messages, **fields)

    def metric(self, name: str) -> float:
        """The sum of a metric's samples over all labels."""
        values = re.findall(rf"^{re.escape(name)}(?:{{.*}})? (\S+)$", self.get("/metrics").text, re.MULTILINE)
        assert values, f"/metrics has no {name}"
        return sum(map(float, values))


def refusal(model: Path | str, *flags: object, env: Mapping[str, object] | None = None) -> str:
    """The log of a start that must fail with an error status, not a signal, and leave nothing running."""
    with Server(model, *flags, env=env, wait=False) as server:
        wait_until(lambda: server.process.poll() is not None or READY.search(server.log), "the start to end")
        assert not READY.search(server.log), "the server started"
        assert server.wait(60) > 0
        return server.log
