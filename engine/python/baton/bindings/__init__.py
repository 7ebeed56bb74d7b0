"""TensorRT-LLM's `tensorrt_llm.bindings`, as far as it concerns GptManager and Executor.

A program changes its import, and gives a checkpoint's folder or a hub id in place of an engine's path.
"""

from baton import _library

_library.load()

from baton.bindings import executor, tensor_names  # noqa: E402
from baton.bindings._config import (  # noqa: E402
    DecodingMode,
    KvCacheConfig,
    PeftCacheManagerConfig,
    SchedulerPolicy,
    TrtGptModelOptionalParams,
    TrtGptModelType,
)
from baton.bindings._manager import GptManager  # noqa: E402
from baton.bindings._request import InferenceRequest, NamedTensor  # noqa: E402

__all__ = [
    "DecodingMode",
    "GptManager",
    "InferenceRequest",
    "KvCacheConfig",
    "NamedTensor",
    "PeftCacheManagerConfig",
    "SchedulerPolicy",
    "TrtGptModelOptionalParams",
    "TrtGptModelType",
    "executor",
    "tensor_names",
]
