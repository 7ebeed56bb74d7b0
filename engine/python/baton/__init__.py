"""Runs language models in this process, on the engine and the workers of `baton serve`.

    with baton.LLM("HuggingFaceTB/SmolLM2-360M-Instruct") as llm:
        print(llm.chat([{"role": "user", "content": "Hello"}])[0].outputs[0].text)

`baton.bindings` has TensorRT-LLM's GptManager and Executor, and `baton.trainer` hands weights to a server.
"""

from baton._llm import LLM
from baton._outputs import (
    BeamSearchOutput,
    BeamSearchSequence,
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    Logprob,
    RequestOutput,
)
from baton._params import BeamSearchParams, SamplingParams, StructuredOutputsParams

__version__ = "0.1.0"

__all__ = [
    "LLM",
    "BeamSearchOutput",
    "BeamSearchParams",
    "BeamSearchSequence",
    "CompletionOutput",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "Logprob",
    "RequestOutput",
    "SamplingParams",
    "StructuredOutputsParams",
]
