"""What a GptManager takes and gives."""

import operator
from collections.abc import Mapping
from typing import Any

from baton.bindings import tensor_names
from baton.bindings._tensors import (
    LogitsPostProcessor,
    Tensor,
    adapt_post_processor,
    default_stream,
    from_parts,
    to_native,
    to_parts,
)


def as_request_id(value: int, name: str) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}; expected an integer")
    if not 0 <= value < 2**64:
        raise ValueError(f"{name} is {value}; expected 0 to 2**64 - 1")
    return operator.index(value)


class NamedTensor:
    """One tensor of a response."""

    __slots__ = ("_name", "tensor")

    def __init__(self, tensor: Tensor, name: str) -> None:
        self.tensor = tensor
        self._name = name

    @property
    def name(self) -> str:
        """One of `tensor_names`."""
        return self._name

    def __repr__(self) -> str:
        return f"NamedTensor({self.tensor!r}, {self._name!r})"


class _Slot:
    """An attribute that stands for the tensor of some name. It is None until it is set."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, request: "InferenceRequest | None", owner: type | None = None) -> Tensor:
        return self if request is None else request._tensors.get(self.name)

    def __set__(self, request: "InferenceRequest", tensor: Tensor) -> None:
        request._put(self.name, tensor)


class InferenceRequest:
    """A request for a GptManager, whose attributes are tensors. It needs `input_ids` and `max_new_tokens`.

    The tensors are copied when a manager takes the request. What is wrong with their types, shapes or values
    then comes back as its response. It can be pickled unless it has a post-processor.

    The second argument is a post-processor, or a mapping from `tensor_names` to tensors.
    """

    __slots__ = ("__weakref__", "_id", "_post_processor", "_tensors", "is_streaming")

    input_ids = _Slot(tensor_names.INPUT_IDS)
    draft_input_ids = _Slot(tensor_names.DRAFT_INPUT_IDS)
    draft_logits = _Slot(tensor_names.DRAFT_LOGITS)
    max_new_tokens = _Slot(tensor_names.MAX_NEW_TOKENS)
    beam_width = _Slot(tensor_names.BEAM_WIDTH)
    end_id = _Slot(tensor_names.END_ID)
    pad_id = _Slot(tensor_names.PAD_ID)
    bad_words_list = _Slot(tensor_names.BAD_WORDS_LIST)
    stop_words_list = _Slot(tensor_names.STOP_WORDS_LIST)
    embedding_bias = _Slot(tensor_names.EMBEDDING_BIAS)
    temperature = _Slot(tensor_names.TEMPERATURE)
    runtime_top_k = _Slot(tensor_names.RUNTIME_TOP_K)
    runtime_top_p = _Slot(tensor_names.RUNTIME_TOP_P)
    length_penalty = _Slot(tensor_names.LENGTH_PENALTY)
    early_stopping = _Slot(tensor_names.EARLY_STOPPING)
    repetition_penalty = _Slot(tensor_names.REPETITION_PENALTY)
    min_length = _Slot(tensor_names.MIN_LENGTH)
    presence_penalty = _Slot(tensor_names.PRESENCE_PENALTY)
    frequency_penalty = _Slot(tensor_names.FREQUENCY_PENALTY)
    random_seed = _Slot(tensor_names.RANDOM_SEED)
    return_log_probs = _Slot(tensor_names.RETURN_LOG_PROBS)
    return_context_logits = _Slot(tensor_names.RETURN_CONTEXT_LOGITS)
    return_generation_logits = _Slot(tensor_names.RETURN_GENERATION_LOGITS)
    prompt_embedding_table = _Slot(tensor_names.PROMPT_EMBEDDING_TABLE)
    prompt_vocab_size = _Slot(tensor_names.PROMPT_VOCAB_SIZE)
    lora_task_id = _Slot("lora_task_id")
    lora_weights = _Slot("lora_weights")
    lora_config = _Slot("lora_config")

    def __init__(
        self,
        request_id: int,
        logits_post_processor_callback: LogitsPostProcessor | Mapping[str, Tensor] | None = None,
    ) -> None:
        self._id = as_request_id(request_id, "request_id")
        self._tensors: dict[str, Tensor] = {}
        self._post_processor: LogitsPostProcessor | None = None
        self.is_streaming = False
        if isinstance(logits_post_processor_callback, Mapping):
            for name, tensor in logits_post_processor_callback.items():
                if name not in _INPUT_NAMES:
                    raise ValueError(f"{name!r} names no tensor; expected any of {', '.join(_INPUT_NAMES)}")
                self._put(name, tensor)
        else:
            self._set_post_processor(logits_post_processor_callback)

    @property
    def request_id(self) -> int:
        """The caller's choice. It may be used again from the request's final response on."""
        return self._id

    def _set_post_processor(self, function: LogitsPostProcessor | None) -> None:
        if function is not None and not callable(function):
            raise TypeError(f"the logits post-processor is {function!r}; expected a function or None")
        self._post_processor = function

    logits_post_processor = property(
        fset=_set_post_processor,
        doc="Write-only: f(req_id, logits, ids, stream) edits [1, beams, vocabulary] logits in place.",
    )

    def _put(self, name: str, tensor: Tensor) -> None:
        if tensor is None:
            self._tensors.pop(name, None)
        else:
            to_native(tensor, name)  # raises here, where the mistake is
            self._tensors[name] = tensor

    def _for_native(self) -> tuple[Any, ...]:
        tensors = {name: to_native(tensor, name) for name, tensor in self._tensors.items()}
        function = self._post_processor
        edit = None if function is None else adapt_post_processor(function, default_stream())
        return self._id, tensors, bool(self.is_streaming), edit

    def __getstate__(self) -> tuple[Any, ...]:
        if self._post_processor is not None:
            raise RuntimeError("a request with a logits post-processor cannot be pickled; set it afterwards")
        return self._id, {name: to_parts(tensor) for name, tensor in self._tensors.items()}, self.is_streaming

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._id, tensors, self.is_streaming = state
        self._tensors = {name: from_parts(*parts) for name, parts in tensors.items()}
        self._post_processor = None

    def __repr__(self) -> str:
        return f"InferenceRequest({self._id}, {self._tensors!r})"


_INPUT_NAMES = [slot.name for slot in vars(InferenceRequest).values() if isinstance(slot, _Slot)]
_INPUT_NAMES.append("input_lengths")  # obsolete, and ignored
