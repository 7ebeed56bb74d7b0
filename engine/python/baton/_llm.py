"""LLM: the server's routes as calls, in the shape of vLLM's class."""

import json
import numbers
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

from baton import _library
from baton._flags import as_arguments
from baton._lifetime import close_at_exit, interruptible
from baton._outputs import (
    BeamSearchOutput,
    BeamSearchSequence,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    RequestOutput,
    read_reply,
)
from baton._params import BeamSearchParams, SamplingParams, body_of
from baton.trainer import Weights, offer

T = TypeVar("T")
Body = dict[str, Any]
Prompt = str | Sequence[int] | Mapping[str, Any]
"""Text, token ids, or a mapping with "prompt" or "prompt_token_ids" and perhaps "cache_salt"."""
Messages = Sequence[Mapping[str, Any]]

COMPLETIONS, CHAT, EMBEDDINGS = "/v1/completions", "/v1/chat/completions", "/v1/embeddings"


def _plain(value: Any) -> Any:
    """For json.dumps: tensors, their elements, and other mappings and sequences."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"a request cannot hold a value of type {type(value).__name__}")


def _dump(body: Body) -> str:
    return json.dumps(body, default=_plain, allow_nan=False)


def _prompt_fields(prompt: Any, name: str) -> Body:
    fields = dict(prompt) if isinstance(prompt, Mapping) else {"prompt": prompt}
    given = [fields.pop(key) for key in ("prompt_token_ids", "prompt") if key in fields]
    if not given or fields.keys() - {"cache_salt"}:
        raise ValueError(f"a prompt has the keys {list(prompt)}; expected prompt or prompt_token_ids")
    return fields | {name: [given[0]]}  # in a list, so that it cannot pass for many


def _read_prompts(prompts: Any, name: str = "prompt") -> list[Body]:
    if isinstance(prompts, str | Mapping):
        return [_prompt_fields(prompts, name)]
    listed = _plain(prompts)
    if listed and isinstance(listed[0], numbers.Integral):
        listed = [listed]
    return [_prompt_fields(prompt, name) for prompt in listed]


def _text_of(fields: Body) -> str | None:
    prompt = fields["prompt"][0]
    return prompt if isinstance(prompt, str) else None


def _one_each(given: T | Sequence[T], count: int, name: str) -> Sequence[T]:
    if not isinstance(given, Sequence):
        return [given] * count
    if len(given) != count:
        raise ValueError(f"{name} has {len(given)} items for {count} prompts")
    return given


def _chat_body(messages: Any, params: SamplingParams, fields: Body) -> Body:
    body = {"messages": messages, **fields, **body_of(params)}
    body["separate_reasoning"] = bool(fields.get("tools"))
    if params.logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": params.logprobs}
    return body


class LLM:
    """A model on its own engine and worker processes. Any number of threads may call it at once.

    `model` is a checkpoint's folder or a hub id. `flags` are those of `baton serve`, as in
    `LLM(model, tensor_parallel_size=2, dtype="float32", enable_prefix_caching=False)`.

    A request gives what the server would give, bit for bit. Bad input raises ValueError before anything runs,
    and a failure of the engine RuntimeError. Ctrl-C aborts a call's requests, and leaves the LLM usable.
    """

    def __init__(self, model: str | os.PathLike[str], **flags: object) -> None:
        _library.load()
        from baton import _native

        self._llm = _native.LLM(os.fspath(model), as_arguments(flags))
        self._token_texts: dict[int, str] = {}
        close_at_exit(self._llm)

    def generate(
        self,
        prompts: Prompt | Sequence[Prompt],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: bool = True,
    ) -> list[RequestOutput]:
        """Completes any number of prompts, with the same parameters or with one set each, in their order."""
        inputs = _read_prompts(prompts)
        given = SamplingParams() if sampling_params is None else sampling_params
        params = _one_each(given, len(inputs), "sampling_params")
        bodies = (self._completion_body(*pair) for pair in zip(inputs, params, strict=True))
        return [
            read_reply(reply, _text_of(fields), own.logprobs, self._token_text)
            for reply, fields, own in zip(
                self._run(COMPLETIONS, bodies, use_tqdm), inputs, params, strict=True
            )
        ]

    def chat(
        self,
        messages: Messages | Sequence[Messages],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: bool = True,
        chat_template: str | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool = False,
        chat_template_kwargs: Mapping[str, object] | None = None,
        tools: Sequence[Mapping[str, object]] | None = None,
        tool_choice: str | Mapping[str, object] | None = None,
    ) -> list[RequestOutput]:
        """Answers one conversation, or a list of them, through the model's chat template.

        Without `sampling_params`, an answer may fill the rest of the context.
        """
        if isinstance(messages, str):
            raise TypeError('messages is a string; expected [{"role": "user", "content": ...}]')
        chats = [messages] if messages and isinstance(messages[0], Mapping) else messages
        given = SamplingParams(max_tokens=None) if sampling_params is None else sampling_params
        params = _one_each(given, len(chats), "sampling_params")
        fields = {
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "chat_template_kwargs": chat_template_kwargs,
            "tools": tools,
            "tool_choice": tool_choice,
        }
        bodies = (_chat_body(chat, own, fields) for chat, own in zip(chats, params, strict=True))
        return [
            read_reply(reply, self.detokenize(reply["prompt_token_ids"]), own.logprobs, self._token_text)
            for reply, own in zip(self._run(CHAT, bodies, use_tqdm), params, strict=True)
        ]

    def stream(
        self, prompt: Prompt | Messages, sampling_params: SamplingParams | None = None
    ) -> Generator[str, None, None]:
        """The text of one completion, or of the answer to a conversation, in pieces as they come.

        Joined, they are the text of `generate` or `chat`. Closing or dropping the iterator aborts it.
        """
        if isinstance(prompt, list | tuple) and prompt and isinstance(prompt[0], Mapping):
            route, body = CHAT, _chat_body(prompt, sampling_params or SamplingParams(max_tokens=None), {})
        else:
            fields = _prompt_fields(prompt, "prompt")
            route, body = COMPLETIONS, self._completion_body(fields, sampling_params or SamplingParams())
        if body["n"] != 1:
            raise ValueError(f"n is {body['n']}; a stream has one output")
        batch = self._llm.batch()
        batch.add(route, _dump(body | {"stream": True}))

        def pieces() -> Generator[str, None, None]:
            for _, chunk in self._replies(batch):
                for choice in chunk["choices"]:
                    if text := choice["delta"]["content"] if route == CHAT else choice["text"]:
                        yield text

        return pieces()

    def beam_search(
        self, prompts: Prompt | Sequence[Prompt], params: BeamSearchParams, *, use_tqdm: bool = False
    ) -> list[BeamSearchOutput]:
        """The `beam_width` likeliest outputs that the search finds for each prompt."""
        inputs = _read_prompts(prompts)
        search = vars(params) | {"use_beam_search": True, "logprobs": 0, "return_token_ids": True}
        search["n"] = search.pop("beam_width")
        replies = self._run(COMPLETIONS, (fields | search for fields in inputs), use_tqdm)

        def read(beam: Body, prompt: str | None) -> BeamSearchSequence:
            ids = beam["prompt_token_ids"]
            return BeamSearchSequence(
                tokens=ids + beam["token_ids"],
                text=(self.detokenize(ids) if prompt is None else prompt) + beam["text"],
                cum_logprob=sum(beam["logprobs"]["token_logprobs"]),
                finish_reason=beam["finish_reason"],
            )

        return [
            BeamSearchOutput([read(beam, _text_of(fields)) for beam in reply["choices"] if beam["token_ids"]])
            for reply, fields in zip(replies, inputs, strict=True)
        ]

    def embed(
        self,
        prompts: Prompt | Sequence[Prompt],
        *,
        dimensions: int | None = None,
        normalize: bool | None = None,
        truncate_prompt_tokens: int | None = None,
        use_tqdm: bool = True,
    ) -> list[EmbeddingRequestOutput]:
        """A vector for each input. It takes an embedding model, or `LLM(model, convert="embed")`."""
        shared = {
            "dimensions": dimensions,
            "normalize": normalize,
            "truncate_prompt_tokens": truncate_prompt_tokens,
        }
        bodies = (fields | shared for fields in _read_prompts(prompts, "input"))
        return [
            EmbeddingRequestOutput(
                reply["id"], EmbeddingOutput(reply["data"][0]["embedding"]), reply["system_fingerprint"]
            )
            for reply in self._run(EMBEDDINGS, bodies, use_tqdm)
        ]

    def update_weights(
        self,
        weights: Weights,
        version: str | None = None,
        *,
        mode: Literal["drain", "restart"] = "drain",
        in_place: bool = False,
    ) -> str:
        """Takes a checkpoint's folder, or a whole state dict of torch tensors or numpy arrays.

        It needs `LLM(model, dynamic_load_weight=True)`. Returns the version's name once the new weights
        serve; if it raises, the old ones still do. Open requests end on the old weights ("drain"), or go on
        with the new ("restart"). `in_place` never holds two copies. After Ctrl-C the update goes on.
        """

        def update() -> str:
            with offer(weights) as source:
                body = source | {"version": version, "mode": mode, "in_place": in_place}
                return str(self._call("/v1/update_weights", body)["version"])

        return interruptible(update)

    def tokenize(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        """The ids that `generate` makes of a text."""
        body = {"prompt": text, "add_special_tokens": add_special_tokens}
        return list(self._call("/tokenize", body)["tokens"])

    def detokenize(self, token_ids: Sequence[int]) -> str:
        """Their text, with special tokens kept."""
        return str(self._call("/detokenize", {"tokens": token_ids})["prompt"])

    def metrics(self) -> str:
        """What the server shows at /metrics, in Prometheus' text format."""
        return self._llm.metrics()

    def close(self) -> None:
        """Ends the workers and frees their memory. Calls that are under way, and later ones, raise.

        It also happens when the LLM is dropped, and when the interpreter exits.
        """
        self._llm.close()

    def __enter__(self) -> "LLM":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, route: str, body: Body) -> Any:
        return json.loads(self._llm.call(route, _dump(body)))

    def _token_text(self, token: int) -> str:
        if token not in self._token_texts:
            self._token_texts[token] = self.detokenize([token])
        return self._token_texts[token]

    def _completion_body(self, fields: Body, params: SamplingParams) -> Body:
        body = fields | body_of(params)
        if "max_tokens" not in body:  # the route would take 16
            text = _text_of(fields)
            counted = self._call("/tokenize", {"prompt": text or ""})
            used = len(fields["prompt"][0]) if text is None else counted["count"]
            if (kept := params.truncate_prompt_tokens or 0) > 0:
                used = min(used, kept)
            body["max_tokens"] = max(counted["max_model_len"] - used, 1)
        return body

    def _replies(self, batch: Any) -> Generator[tuple[int, Any], None, None]:
        """Each reply or chunk as it comes, with the index of its call."""
        try:
            while replies := batch.next():
                for index, text, error in replies:
                    if error:
                        raise RuntimeError(error)
                    yield index, json.loads(text)
        finally:
            batch.abort()  # a traceback may keep the batch alive for long

    def _run(self, route: str, bodies: Iterable[Body], use_tqdm: bool) -> list[Any]:
        """Checks every body before it runs any."""
        from tqdm.auto import tqdm

        batch = self._llm.batch()
        replies: list[Any] = []
        for body in bodies:
            try:
                batch.add(route, _dump(body))
            except ValueError as error:
                raise ValueError(f"request {len(replies)}: {error}" if replies else str(error)) from None
            replies.append(None)
        tokens = 0
        with tqdm(total=len(replies), desc="Processed prompts", unit="prompt", disable=not use_tqdm) as bar:
            for index, reply in self._replies(batch):
                replies[index] = reply
                tokens += reply["usage"]["completion_tokens"]
                if use_tqdm and tokens and (seconds := bar.format_dict["elapsed"]):
                    bar.set_postfix_str(f"{tokens / seconds:.1f} tokens/s", refresh=False)
                bar.update()
        return replies
