"""Requests of many kinds, and replies in a form that is equal only when a client could tell no difference."""

import contextlib
import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from server import Server

WORDS = ["river", "stone", "café", "light", "naïve", "€5", "north", "数", "table", "🙂", "music"]
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"


@dataclass(frozen=True)
class Ask:
    path: str
    body: dict[str, Any]


class Traffic:
    """Draws requests for the model of `server`, which must have a token for each byte."""

    def __init__(self, server: Server, draw: random.Random, tokens: range) -> None:
        def ids(text: str) -> list[int]:
            calls = (server.call("/tokenize", prompt=letter, add_special_tokens=False) for letter in text)
            return sorted({token for call in calls for token in call["tokens"]})

        self.draw, self.tokens = draw, tokens
        self.letters, self.parts = ids("abc"), ids("é€")
        assert len(self.parts) > 2, "no character is split"
        # Where the output is held to a few tokens, it is nearly always inside a stop string or a character.
        self.styles: dict[str, Callable[[], dict[str, Any]]] = {
            "greedy": lambda: {"temperature": 0, "ignore_eos": True},
            "sampled": lambda: {"temperature": 1.3, "top_p": 0.95, "top_k": 200},
            "penalised": lambda: {
                "repetition_penalty": 1.3,
                "presence_penalty": 0.5,
                "frequency_penalty": 0.4,
                "min_tokens": tokens.start,
                "stop_token_ids": self.letters,
            },
            "stop strings": lambda: {
                "temperature": 50,
                "allowed_token_ids": self.letters,
                "stop": ["abcab", "bbacc", "cacbac"],
                "include_stop_str_in_output": draw.random() < 0.3,
            },
            "split characters": lambda: {"temperature": 50, "allowed_token_ids": self.parts},
        }

    def text(self) -> str:
        return " ".join(self.draw.choices(WORDS, k=self.draw.randint(1, 24)))

    def ask(self, style: str | None = None, stream: bool | None = None) -> Ask:
        draw = self.draw
        stream = draw.random() < 0.7 if stream is None else stream
        body = {
            "seed": draw.randrange(2**40),
            "max_tokens": draw.choice(self.tokens),
            "n": draw.choice([1, 1, 2, 3]),
            "return_token_ids": True,
            "echo": draw.random() < 0.3,
            "stream": stream,
            **self.styles[style or draw.choice(list(self.styles))](),
        }
        if stream:
            body["stream_options"] = {"continuous_usage_stats": draw.random() < 0.3}
            body["max_streaming_response_tokens"] = draw.choice([1, 1, 1, 4])
        if draw.random() < 0.3:
            body["prompt_logprobs"] = 0 if stream else 2
        logprobs = draw.choice([None, 0, 2])
        if draw.random() < 0.5:
            prompts = [self.text() for _ in range(draw.choice([1, 1, 2]))]
            return Ask(COMPLETIONS, {**body, "prompt": prompts, "logprobs": logprobs})
        messages = [{"role": "user", "content": self.text()}]
        scores = {"logprobs": logprobs is not None, "top_logprobs": logprobs}
        return Ask(CHAT, {**body, "messages": messages, **scores})


def pieces(server: Server, ask: Ask) -> Iterator[Any]:
    """Each event of a stream as it comes, or the one body. Raises AssertionError for any kind of failure."""
    with contextlib.closing(server.connect()) as connection:
        connection.request("POST", ask.path, json.dumps(ask.body), server.headers)
        response = connection.getresponse()
        assert response.status == 200, f"status {response.status}: {response.read()!r}"
        wanted_type = "text/event-stream" if ask.body.get("stream") else "application/json"
        assert response.headers.get_content_type() == wanted_type, response.headers
        lines = iter(response) if ask.body.get("stream") else iter([b"data: " + response.read()])
        for line in lines:
            if line == b"data: [DONE]\n":
                assert response.read() == b"\n", "something follows [DONE]"
                return
            if line == b"\n":
                continue
            assert line.startswith(b"data: {"), line
            piece = json.loads(line[6:])
            assert "error" not in piece, piece
            assert piece["id"].partition("-")[2] == response.headers["X-Request-Id"], "the id has changed"
            yield piece
        assert not ask.body.get("stream"), "the stream has no [DONE]"


def outcome(reply: list[Any]) -> dict[str, Any]:
    """All of a reply's pieces, but for its id, its times and the order in which its choices took turns."""
    assert len({piece.pop("created") for piece in reply}) == 1, "`created` has changed"
    parts: dict[str, Any] = {}
    for piece in reply:
        del piece["id"]
        # A chat's prompt is described once, with whichever choice comes first.
        for name in {"prompt_token_ids", "prompt_logprobs"} & piece.keys():
            parts.setdefault(name, []).append(piece.pop(name))
        choices = piece.pop("choices")
        if not choices:
            parts.setdefault("closing", []).append(piece)
        for choice in choices:
            choice.pop("arrival_time", None)
            parts.setdefault(f"choice {choice['index']}", []).append({**piece, **choice})
    return parts


def answer(server: Server, ask: Ask) -> dict[str, Any]:
    return outcome(list(pieces(server, ask)))


def difference(got: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """The first place where two outcomes differ."""
    for name in sorted(got.keys() | wanted.keys()):
        ours, theirs = got.get(name, []), wanted.get(name, [])
        for index in range(max(len(ours), len(theirs))):
            if (one := ours[index : index + 1]) != (other := theirs[index : index + 1]):
                return f"{name}, piece {index}: {str(one)[:2000]} in place of {str(other)[:2000]}"
    return None
