"""What an Executor takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from baton.bindings._tensors import Tensor


@dataclass(slots=True)
class SamplingConfig:
    """With neither `top_k` nor `top_p`, the likeliest token is taken. docs/library.md has the rest."""

    beam_width: int = 1
    top_k: int | None = None
    top_p: float | None = None
    top_p_min: float | None = None
    top_p_reset_ids: int | None = None
    top_p_decay: float | None = None
    random_seed: int | None = None
    temperature: float | None = None
    min_length: int | None = None
    beam_search_diversity_rate: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    length_penalty: float | None = None
    early_stopping: int | None = None


@dataclass(slots=True)
class OutputConfig:
    """What a Result holds. A stream never has the prompt."""

    return_log_probs: bool = False
    return_context_logits: bool = False
    return_generation_logits: bool = False
    exclude_input_from_output: bool = False


@dataclass(slots=True)
class SpeculativeDecodingConfig:
    """`tokens` are guesses at the first of the output, which they cannot change. The rest is ignored."""

    tokens: Sequence[int]
    logits: Tensor = None
    acceptance_threshold: float | None = None


@dataclass(slots=True)
class PromptTuningConfig:
    """Not supported: a request that has one gets an error."""

    embedding_table: Tensor


@dataclass(slots=True)
class LoraConfig:
    """Not supported: a request that has one gets an error."""

    task_id: int
    weights: Tensor = None
    config: Tensor = None


@dataclass(slots=True)
class Request:
    """There is no end-of-text token unless `end_id` names one. `embedding_bias` is float32 [vocabulary]."""

    input_token_ids: Sequence[int]
    max_new_tokens: int
    streaming: bool = False
    sampling_config: SamplingConfig = field(default_factory=SamplingConfig)
    output_config: OutputConfig = field(default_factory=OutputConfig)
    end_id: int | None = None
    pad_id: int | None = None
    bad_words: Sequence[Sequence[int]] | None = None
    stop_words: Sequence[Sequence[int]] | None = None
    embedding_bias: Tensor = None
    speculative_decoding_config: SpeculativeDecodingConfig | None = None
    prompt_tuning_config: PromptTuningConfig | None = None
    lora_config: LoraConfig | None = None
    logits_post_processor_name: str | None = None


class FinishReason(IntEnum):
    """Why a beam has ended."""

    NOT_FINISHED = 0
    END_ID = 1
    STOP_WORDS = 2
    LENGTH = 3
    CANCELLED = 4


@dataclass(slots=True)
class Result:
    """Lists have an entry for each beam, best first. The tokens do not include `end_id`.

    In a stream, the tokens and their logits are only the new ones, and `log_probs` has all so far.
    `context_logits` is [prompt, vocabulary], and `generation_logits` [beams, new tokens, vocabulary].
    """

    is_final: bool = False
    output_token_ids: list[list[int]] = field(default_factory=list)
    cum_log_probs: list[float] | None = None
    log_probs: list[list[float]] | None = None
    context_logits: Tensor = None
    generation_logits: Tensor = None
    finish_reasons: list[FinishReason] = field(default_factory=list)


@dataclass(frozen=True, init=False)
class Response:
    """An error or a result. After an error, `result` is final and empty."""

    request_id: int
    error_msg: str
    result: Result

    def __init__(self, request_id: int, error_msg: str | Result = "", result: Result | None = None) -> None:
        if isinstance(error_msg, Result):  # Response(id, result)
            result = error_msg
            error_msg = ""
        vars(self).update(request_id=request_id, error_msg=error_msg, result=result or Result(is_final=True))

    def has_error(self) -> bool:
        """Then `error_msg` says what."""
        return bool(self.error_msg)
