"""Tensors of torch, numpy and anything else with DLPack, as the library's, and back."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy

from baton import _native

Tensor: TypeAlias = Any
"""In: torch's, numpy's or anything with __dlpack__. Out: torch's if it is loaded, or numpy's."""

LogitsPostProcessor: TypeAlias = Callable[[int, Tensor, list[list[int]], Any], object]
"""f(req_id, logits, ids, stream). The logits are in host memory, so `stream` is None."""


def to_native(tensor: Tensor, name: str) -> _native.Tensor:
    """A copy."""
    dtype = None
    torch = sys.modules.get("torch")
    if torch and isinstance(tensor, torch.Tensor):
        tensor = tensor.detach().cpu()
        if tensor.dtype == torch.bfloat16:  # numpy has no such type
            dtype, tensor = "bfloat16", tensor.view(torch.int16)
    try:
        if not isinstance(tensor, numpy.ndarray | numpy.generic):
            if not hasattr(tensor, "__dlpack__"):
                raise TypeError(f"expected a torch tensor or a numpy array, not {type(tensor).__name__}")
            tensor = numpy.from_dlpack(tensor)
        dtype = dtype or str(tensor.dtype)
        return _native.Tensor(dtype, tensor.shape, tensor.tobytes())
    except (TypeError, BufferError, RuntimeError) as error:
        raise TypeError(f"{name}: {error}") from None


def from_native(tensor: _native.Tensor | None) -> Tensor:
    """It shares the elements, and keeps them alive."""
    if tensor is None:
        return None
    array = numpy.asarray(tensor)
    # Another thread may be in the middle of importing it.
    from_numpy = getattr(sys.modules.get("torch"), "from_numpy", None)
    return from_numpy(array) if from_numpy else array


def adapt_post_processor(function: LogitsPostProcessor) -> Callable[..., None]:
    def edit(request_id: int, logits: _native.Tensor, ids: list[list[int]]) -> None:
        function(request_id, from_native(logits), ids, None)

    return edit
