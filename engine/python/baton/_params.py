"""What a caller can ask of a generation. The server's own checks judge the values."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal


@dataclasses.dataclass(kw_only=True)
class StructuredOutputsParams:
    """The form that an output must have. Set exactly one member."""

    json: str | Mapping[str, Any] | None = None
    json_object: bool | None = None
    regex: str | None = None
    choice: Sequence[str] | None = None
    grammar: str | None = None
    structural_tag: str | Mapping[str, Any] | None = None


@dataclasses.dataclass(kw_only=True)
class SamplingParams:
    """Each member is the HTTP API's field of that name, and None stands for the server's default.

    So `temperature`, `top_p`, `top_k`, `min_p` and `repetition_penalty` come from the checkpoint's
    generation_config.json unless they are given. `max_tokens=None` is the rest of the context. `logprobs` and
    `prompt_logprobs` count the alternatives to list beside each token. `extra_body` takes any other field.
    """

    n: int = 1
    max_tokens: int | None = 16
    min_tokens: int | None = None
    seed: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: Mapping[int, float] | None = None
    allowed_token_ids: Sequence[int] | None = None
    bad_words: Sequence[str] | None = None
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    include_stop_str_in_output: bool = False
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    truncate_prompt_tokens: int | None = None
    structured_outputs: StructuredOutputsParams | None = None
    extra_body: Mapping[str, object] | None = None


@dataclasses.dataclass
class BeamSearchParams:
    """A search as in transformers' `generate`. A beam's score is its logprob over length ** `length_penalty`.

    `early_stopping` ends the search once `beam_width` beams have ended (True), once a better one is unlikely
    (False), or once none is possible ("never").
    """

    beam_width: int
    max_tokens: int
    ignore_eos: bool = False
    temperature: float = 0.0  # vLLM's, which has no effect on a search
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False


def body_of(params: SamplingParams) -> dict[str, Any]:
    if not isinstance(params, SamplingParams):
        raise TypeError(f"expected baton.SamplingParams, not {type(params).__name__}")
    body: dict[str, Any] = vars(params) | {"return_token_ids": True, "return_tokens_as_token_ids": True}
    if params.logit_bias:
        body["logit_bias"] = {  # JSON has no infinity, and the server clamps a bias to 100 either way
            str(token): math.copysign(100, bias) if math.isinf(bias) else bias
            for token, bias in params.logit_bias.items()
        }
    if params.structured_outputs:
        body["structured_outputs"] = vars(params.structured_outputs)
    del body["extra_body"]
    return {name: value for name, value in body.items() if value is not None} | dict(params.extra_body or {})
