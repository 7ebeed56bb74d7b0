"""Results in vLLM's shapes, and how they are read from the server's replies."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Logprob:
    """`rank` is 1 for the likeliest token. It is None for a sampled one that is not among those listed."""

    logprob: float
    rank: int | None
    decoded_token: str


@dataclass
class CompletionOutput:
    """One of a request's `n` outputs.

    `logprobs` has a mapping from token id for each position, with the sampled token first. It and
    `cumulative_logprob` are None unless logprobs were asked for. `finish_reason` is "stop", "length" or
    "tool_calls", and `stop_reason` the stop string or id that matched. In a chat with tools, `text` is only
    the content, beside `reasoning` and `tool_calls`, which are in OpenAI's form.
    """

    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None
    logprobs: list[dict[int, Logprob]] | None
    finish_reason: str
    stop_reason: int | str | None
    reasoning: str | None = None
    tool_calls: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class RequestOutput:
    """All that one prompt gave. `prompt` is None if it was given as ids."""

    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: list[dict[int, Logprob] | None] | None
    outputs: list[CompletionOutput]
    num_cached_tokens: int
    system_fingerprint: str
    finished: bool = True


@dataclass
class BeamSearchSequence:
    """As in vLLM, `tokens` and `text` begin with the prompt, and `cum_logprob` counts only the output."""

    tokens: list[int]
    text: str
    cum_logprob: float
    finish_reason: str


@dataclass
class BeamSearchOutput:
    """A prompt's beams, best first."""

    sequences: list[BeamSearchSequence]


@dataclass
class EmbeddingOutput:
    """The values are those of float32."""

    embedding: list[float]


@dataclass
class EmbeddingRequestOutput:
    """What one input gave."""

    request_id: str
    outputs: EmbeddingOutput
    system_fingerprint: str
    finished: bool = True


Json = Mapping[str, Any]
Decode = Callable[[int], str]


def _scored(logprobs: Json) -> Iterable[tuple[float, list[tuple[str, float]]]]:
    """For each token of either route's `logprobs`: its own, and the alternatives, likeliest first."""
    if "content" in logprobs:
        return (
            (entry["logprob"], [(other["token"], other["logprob"]) for other in entry["top_logprobs"]])
            for entry in logprobs["content"]
        )
    alternatives = (list(top.items()) for top in logprobs["top_logprobs"])
    return zip(logprobs["token_logprobs"], alternatives, strict=True)


def _read_choice(choice: Json, count: int | None, decode: Decode) -> CompletionOutput:
    ids = choice["token_ids"]
    message = choice.get("message", {})
    text = (message["content"] or "") if message else choice["text"]
    output = CompletionOutput(
        choice["index"], text, ids, None, None, choice["finish_reason"], choice["stop_reason"]
    )
    output.reasoning, output.tool_calls = message.get("reasoning"), message.get("tool_calls", [])
    if count is not None:
        output.logprobs, output.cumulative_logprob = [], 0.0
        for token, (own, alternatives) in zip(ids, _scored(choice["logprobs"]), strict=True):
            position = {token: Logprob(own, None, decode(token))}
            for rank, (name, value) in enumerate(alternatives[:count] if count >= 0 else alternatives, 1):
                other = int(name.removeprefix("token_id:"))
                position[other] = Logprob(value, rank, decode(other))
            output.logprobs.append(position)
            output.cumulative_logprob += own
    return output


def _read_prompt_position(listed: Json, decode: Decode) -> dict[int, Logprob]:
    return {int(key): Logprob(it["logprob"], it["rank"], decode(int(key))) for key, it in listed.items()}


def read_reply(reply: Json, prompt: str | None, logprobs: int | None, decode: Decode) -> RequestOutput:
    """Takes a completion of one prompt, or a chat completion."""
    about_prompt = reply if reply["object"] == "chat.completion" else reply["choices"][0]
    scores = about_prompt.get("prompt_logprobs")
    return RequestOutput(
        request_id=reply["id"],
        prompt=prompt,
        prompt_token_ids=about_prompt["prompt_token_ids"],
        prompt_logprobs=scores and [listed and _read_prompt_position(listed, decode) for listed in scores],
        outputs=[_read_choice(choice, logprobs, decode) for choice in reply["choices"]],
        num_cached_tokens=reply["usage"]["prompt_tokens_details"]["cached_tokens"],
        system_fingerprint=reply["system_fingerprint"],
    )
