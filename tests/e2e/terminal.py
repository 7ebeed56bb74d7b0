"""Runs a command of baton's as a person would: at a terminal, or with pipes."""

import contextlib
import os
import pty
import select
import signal
import subprocess
from collections.abc import Mapping, Sequence

from server import BATON, PATIENCE, environment, wait_until


def run(
    *arguments: object,
    stdin: str | bytes = "",
    env: Mapping[str, object] | None = None,
    prefix: Sequence[object] = (),
) -> tuple[int, str, str]:
    """The exit status, standard output and standard error."""
    done = subprocess.run(
        [str(word) for word in (*prefix, BATON, *arguments)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        env=environment(env),
        capture_output=True,
        timeout=PATIENCE,
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


class Terminal:
    """The command is the terminal's foreground job, so Ctrl-C reaches all of its process group."""

    def __init__(self, *arguments: object) -> None:
        self.screen, self._seen = b"", 0
        self._keys, line = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, (BATON, *arguments))],
            stdin=line,
            stdout=line,
            stderr=line,
            env=environment({"TERM": "xterm", "NO_COLOR": 1, "LC_ALL": "C", "EDITRC": os.devnull}),
        )
        os.close(line)

    def type(self, keys: str) -> None:
        os.write(self._keys, keys.encode())

    def _read(self) -> None:
        with contextlib.suppress(OSError):  # nobody has it open any more
            while select.select([self._keys], [], [], 0)[0]:
                self.screen += os.read(self._keys, 65536)

    def expect(self, text: str) -> str:
        """Waits until it shows, and returns what has come before it since the last call."""

        def has_come() -> bool:
            ended = self.process.poll() is not None
            self._read()
            found = text.encode() in self.screen[self._seen :]
            assert found or not ended, f"it ended without showing {text!r}: {self.screen!r}"
            return found

        wait_until(has_come, f"the terminal to show {text!r}")
        before = self.screen[self._seen :].partition(text.encode())[0]
        self._seen += len(before) + len(text.encode())
        return before.decode()

    def prompt(self, prompt: str = "> ") -> str:
        """Waits until a line editor shows this and reads keys, and returns what has come before."""
        before = self.expect(prompt)
        wait_until(self._is_asleep, "the command to wait for a key")
        return before

    def _is_asleep(self) -> bool:
        with open(f"/proc/{self.process.pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] == "S"

    def wait(self) -> int:
        def has_ended() -> bool:
            self._read()
            return self.process.poll() is not None

        wait_until(has_ended, "the command to end")
        self._read()
        return self.process.returncode

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        os.close(self._keys)
        print(self.screen)  # pytest shows it when the test fails
