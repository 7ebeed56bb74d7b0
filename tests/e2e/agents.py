"""One conversation with tools, through the official client of each API.

Whatever the server sends is first validated, strictly, against the client's own types. A streamed turn is
what the client's own accumulator makes of the events.
"""

import abc
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import anthropic
import openai
import pydantic
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from server import PATIENCE, Server

Json = dict[str, Any]


@functools.cache
def adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)


def events_in(text: str) -> list[Any]:
    """An event that has a name must have it as its type too."""
    events = []
    for event in text.split("\n\n"):
        lines = dict(line.split(": ", 1) for line in event.splitlines() if not line.startswith(":"))
        if lines.get("data", "[DONE]") != "[DONE]":
            events.append(json.loads(lines["data"]))
            assert events[-1].get("type") == lines.get("event"), event
    return events


@dataclass
class Turn:
    reasoning: str = ""
    text: str = ""
    calls: list[tuple[str, Any]] = field(default_factory=list)  # the name, and the arguments, parsed if whole
    end: str = "stop"  # or calls, or length
    ids: list[str] = field(default_factory=list, compare=False)
    prompt_tokens: int = field(default=0, compare=False)


def parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


class Agent(abc.ABC):
    """`tools` each have a name, and perhaps parameters, a description and `strict`."""

    PATH: str
    REPLY: Any
    EVENT: Any

    def __init__(self, server: Server, tools: Sequence[Json] = (), stream: bool = False) -> None:
        self.server, self.tools, self.stream = server, tools, stream
        self.history: list[Any] = []
        self.reply: Any = None  # the last, as it was sent: JSON, or a list of events
        self.options: Json = {"api_key": "none", "max_retries": 0, "timeout": PATIENCE}
        self.http: Json = {"trust_env": False, "event_hooks": {"response": [self.validate]}}

    def validate(self, response: Any) -> None:
        response.read()
        streamed = response.headers["Content-Type"].startswith("text/event-stream")
        self.reply = events_in(response.text) if streamed else response.json()
        if response.status_code == 200 and response.url.path == self.PATH:
            for item in self.reply if streamed else [self.reply]:
                adapter(self.EVENT if streamed else self.REPLY).validate_python(item, strict=True)

    def body(self, text: str | None, choice: str | None, single: bool = False, limit: int = 400) -> Json:
        """Adds the user's text, if any. `choice` is auto, none, required or a tool's name."""
        if text is not None:
            self.history.append({"role": "user", "content": text})
        return {"model": self.server.model, **self.fields(choice, single, limit)}

    def ask(
        self,
        text: str | None = None,
        choice: str | None = None,
        /,
        single: bool = False,
        limit: int = 400,
        **extra: Any,
    ) -> Turn:
        """The reply joins the history."""
        return self.send({**self.body(text, choice, single, limit), "extra_body": extra})

    @abc.abstractmethod
    def fields(self, choice: str | None, single: bool, limit: int) -> Json: ...

    @abc.abstractmethod
    def send(self, fields: Json) -> Turn: ...

    @abc.abstractmethod
    def give(self, results: Mapping[str, str]) -> None:
        """Adds the results, by the ids of their calls."""


class OpenAiAgent(Agent):
    @functools.cached_property
    def client(self) -> openai.OpenAI:
        http = openai.DefaultHttpxClient(**self.http)
        return openai.OpenAI(base_url=f"{self.server.url}/v1", http_client=http, **self.options)


class ChatAgent(OpenAiAgent):
    PATH, REPLY, EVENT = "/v1/chat/completions", ChatCompletion, ChatCompletionChunk

    def fields(self, choice: str | None, single: bool, limit: int) -> Json:
        named = {"type": "function", "function": {"name": choice}}
        return {
            "messages": self.history,
            "tools": [{"type": "function", "function": tool} for tool in self.tools],
            "tool_choice": choice if choice in (None, "auto", "none", "required") else named,
            "parallel_tool_calls": not single,
            "max_completion_tokens": limit,
        }

    def send(self, fields: Json) -> Turn:
        reply: Any
        if self.stream:
            from openai.lib.streaming.chat import ChatCompletionStreamState

            state: Any = ChatCompletionStreamState()
            options: Json = {"stream": True, "stream_options": {"include_usage": True}}
            for chunk in self.client.chat.completions.create(**fields, **options):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = self.client.chat.completions.create(**fields)
        message, finish = reply.choices[0].message, reply.choices[0].finish_reason
        self.history.append(message)
        reasoning, calls = getattr(message, "reasoning", None), message.tool_calls or []
        assert reasoning == getattr(message, "reasoning_content", None)
        return Turn(
            reasoning or "",
            message.content or "",
            [(call.function.name, parsed(call.function.arguments)) for call in calls],
            {"tool_calls": "calls"}.get(finish, finish),
            [call.id for call in calls],
            reply.usage.prompt_tokens,
        )

    def give(self, results: Mapping[str, str]) -> None:
        self.history += [
            {"role": "tool", "tool_call_id": id, "content": text} for id, text in results.items()
        ]


class ResponsesAgent(OpenAiAgent):
    PATH, REPLY, EVENT = "/v1/responses", Response, ResponseStreamEvent

    def fields(self, choice: str | None, single: bool, limit: int) -> Json:
        named = {"type": "function", "name": choice}
        return {
            "input": self.history,
            "tools": [{"type": "function", **tool} for tool in self.tools],
            "tool_choice": choice if choice in (None, "auto", "none", "required") else named,
            "parallel_tool_calls": not single,
            "max_output_tokens": limit,
        }

    def accumulate(self, fields: Json) -> Any:
        with self.client.responses.stream(**fields) as stream:
            events: list[Any] = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        reply = events[-1].response
        assert events[-1].type == f"response.{reply.status}"
        done = [event["item"] for event in self.reply if event["type"] == "response.output_item.done"]
        assert done == self.reply[-1]["response"]["output"]
        for item in done:
            deltas = (event.get("delta", "") for event in self.reply if event.get("item_id") == item["id"])
            assert "".join(deltas) == (item["content"][0]["text"] if "content" in item else item["arguments"])
        return reply

    def send(self, fields: Json) -> Turn:
        reply: Any = self.accumulate(fields) if self.stream else self.client.responses.create(**fields)
        self.history += reply.output
        calls = [item for item in reply.output if item.type == "function_call"]
        end = "calls" if any(call.status == "completed" for call in calls) else "stop"
        if reply.status != "completed":
            assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
            end = "length"
        return Turn(
            "".join(item.content[0].text for item in reply.output if item.type == "reasoning"),
            reply.output_text,
            [(call.name, parsed(call.arguments)) for call in calls],
            end,
            [call.call_id for call in calls],
            reply.usage.input_tokens,
        )

    def give(self, results: Mapping[str, str]) -> None:
        for id, text in results.items():
            self.history.append({"type": "function_call_output", "call_id": id, "output": text})


class MessagesAgent(Agent):
    PATH, REPLY, EVENT = "/v1/messages", Message, RawMessageStreamEvent

    @functools.cached_property
    def client(self) -> anthropic.Anthropic:
        http = anthropic.DefaultHttpxClient(**self.http)
        return anthropic.Anthropic(base_url=self.server.url, http_client=http, **self.options)

    def validate(self, response: Any) -> None:
        super().validate(response)
        if response.status_code != 200:
            ErrorResponse.model_validate(self.reply, strict=True)

    def fields(self, choice: str | None, single: bool, limit: int) -> Json:
        modes = {None: "auto", "auto": "auto", "none": "none", "required": "any"}
        chosen = {"type": modes[choice]} if choice in modes else {"type": "tool", "name": choice}
        renamed = {"parameters": "input_schema"}
        return {
            "messages": self.history,
            "tools": [{renamed.get(key, key): value for key, value in tool.items()} for tool in self.tools],
            "tool_choice": {**chosen, "disable_parallel_tool_use": single},
            "max_tokens": limit,
        }

    def send(self, fields: Json) -> Turn:
        reply: Any
        if self.stream:
            with self.client.messages.stream(**fields) as stream:
                reply = stream.get_final_message()
            assert [event["type"] for event in self.reply[-2:]] == ["message_delta", "message_stop"]
        else:
            reply = self.client.messages.create(**fields)
        self.history.append({"role": "assistant", "content": reply.content})
        calls = [block for block in reply.content if block.type == "tool_use"]
        ends = {"end_turn": "stop", "tool_use": "calls", "max_tokens": "length"}
        return Turn(
            "".join(block.thinking for block in reply.content if block.type == "thinking"),
            "".join(block.text for block in reply.content if block.type == "text"),
            [(call.name, call.input) for call in calls],
            ends.get(reply.stop_reason, reply.stop_reason),
            [call.id for call in calls],
            reply.usage.input_tokens,
        )

    def give(self, results: Mapping[str, str]) -> None:
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results.items()]
        self.history.append({"role": "user", "content": blocks})


AGENTS = (ChatAgent, ResponsesAgent, MessagesAgent)
