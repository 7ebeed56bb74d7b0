"""Tensors of torch, numpy and anything else with DLPack, as the library's, and back."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy

from baton import _native

Tensor: TypeAlias = Any
"""In: torch's, numpy's or anything with __dlpack__. Out: torch's if it is loaded, or numpy's."""

LogitsPostProcessor: TypeAlias = Callable[[int, Tensor, list[list[int]], Any], object]
"""f(req_id, logits, ids, stream). The logits are in host memory, so nothing needs `stream`."""


Parts: TypeAlias = tuple[str, tuple[int, ...], bytes]
"""A tensor's type, shape and elements. Unlike some tensors, such as torch's of uint64, it can be pickled."""


def to_parts(tensor: Tensor) -> Parts:
    dtype = None
    torch = sys.modules.get("torch")
    if torch and isinstance(tensor, torch.Tensor):
        tensor = tensor.detach().cpu()
        if tensor.dtype == torch.bfloat16:  # numpy has no such type
            dtype, tensor = "bfloat16", tensor.view(torch.int16)
    if not isinstance(tensor, numpy.ndarray | numpy.generic):
        if not hasattr(tensor, "__dlpack__"):
            raise TypeError(f"expected a torch tensor or a numpy array, not {type(tensor).__name__}")
        tensor = numpy.from_dlpack(tensor)
    return dtype or str(tensor.dtype), tensor.shape, tensor.tobytes()


def from_parts(dtype: str, shape: tuple[int, ...], data: bytes) -> Tensor:
    if dtype == "bfloat16":
        torch = importlib.import_module("torch")
        return from_parts("int16", shape, data).view(torch.bfloat16)
    return _as_users_tensor(numpy.frombuffer(bytearray(data), dtype).reshape(shape))


def to_native(tensor: Tensor, name: str) -> _native.Tensor:
    """A copy."""
    try:
        return _native.Tensor(*to_parts(tensor))
    except (TypeError, BufferError, RuntimeError) as error:
        raise TypeError(f"{name}: {error}") from None


def from_native(tensor: _native.Tensor | None) -> Tensor:
    """It shares the elements, and keeps them alive."""
    return None if tensor is None else _as_users_tensor(numpy.asarray(tensor))


def _as_users_tensor(array: Any) -> Tensor:
    # Another thread may be in the middle of importing it.
    from_numpy = getattr(sys.modules.get("torch"), "from_numpy", None)
    return from_numpy(array) if from_numpy else array


def default_stream() -> object:
    """torch's, if it is loaded: post-processors for TensorRT-LLM enter the stream that they are given."""
    torch = sys.modules.get("torch")
    if not torch or not hasattr(torch, "Stream") or not hasattr(torch, "cuda"):
        return None
    if torch.cuda.is_available():
        return torch.Stream(stream_id=0, device_index=0, device_type=1)  # so it needs no CUDA context
    return torch.Stream(device="cpu")


def adapt_post_processor(function: LogitsPostProcessor, stream: object) -> Callable[..., None]:
    def edit(request_id: int, logits: _native.Tensor, ids: list[list[int]]) -> None:
        function(request_id, from_native(logits), ids, stream)

    return edit
