"""Executor: the library's class, with Python's values."""

import dataclasses
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any, overload

from baton import _native
from baton._lifetime import close_at_exit
from baton.bindings._request import as_request_id
from baton.bindings._tensors import adapt_post_processor, from_native, to_native
from baton.bindings.executor._config import BatchingType, ExecutorConfig, ModelType
from baton.bindings.executor._request import FinishReason, Request, Response, Result
from baton.bindings.executor._stats import (
    IterationStats,
    RequestStatsPerIteration,
    read_iteration_stats,
    read_request_stats,
)

Timeout = timedelta | float | None


def _check(config: ExecutorConfig) -> None:
    if not isinstance(config, ExecutorConfig):
        raise TypeError(f"executor_config is {config!r}; expected an ExecutorConfig")
    BatchingType(config.batching_type)
    if config.medusa_choices:
        raise ValueError("medusa_choices is set, and Medusa is not supported")
    if config.parallel_config and config.parallel_config.participant_ids is not None:
        raise ValueError("participant_ids is set; it is not supported, since all ranks take part")
    for name, function in (config.logits_post_processor_map or {}).items():
        if not isinstance(name, str) or not callable(function):
            raise TypeError(f"logits_post_processor_map has {name!r}: {function!r}; expected name: function")


def _refusal(request: Request) -> str | None:
    if not isinstance(request, Request):
        raise TypeError(f"expected an executor.Request, not {type(request).__name__}")
    if request.lora_config:
        return "the request has a lora_config, and LoRA is not supported"
    if request.prompt_tuning_config:
        return "the request has a prompt_tuning_config, and prompt tables are not supported"
    return None


def _for_native(request: Request) -> Request:
    ids, bias = request.input_token_ids, request.embedding_bias
    return dataclasses.replace(
        request,
        input_token_ids=ids.tolist() if hasattr(ids, "tolist") else ids,
        bad_words=[] if request.bad_words is None else request.bad_words,
        stop_words=[] if request.stop_words is None else request.stop_words,
        embedding_bias=None if bias is None else to_native(bias, "embedding_bias"),
    )


class Executor:
    """Runs a model for requests that any thread enqueues, and keeps the responses until one awaits them.

    `model_path` is a checkpoint's folder or a hub id. Other threads run during a wait, and Ctrl-C ends it.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        model_type: ModelType = ModelType.DECODER_ONLY,
        executor_config: ExecutorConfig | None = None,
    ) -> None:
        ModelType(model_type)
        config = ExecutorConfig() if executor_config is None else executor_config
        _check(config)
        # The library holds them weakly: the garbage collector cannot see a cycle that passes through C++.
        given = config.logits_post_processor_map or {}
        self._processors = {name: adapt_post_processor(function, 0) for name, function in given.items()}
        proxies: dict[str, Any] = {
            name: weakref.proxy(function) for name, function in self._processors.items()
        }
        self._refusals: dict[int, str] = {}
        self._refusals_lock = threading.RLock()
        self._shut_down = False
        self._executor = _native.Executor(os.fspath(model_path), config, proxies)
        close_at_exit(self._executor)

    def enqueue_request(self, request: Request) -> int:
        """Returns the request's id. What is wrong with its values comes back as its response."""
        return self.enqueue_requests([request])[0]

    def enqueue_requests(self, requests: Iterable[Request]) -> list[int]:
        """These reach the scheduler together."""
        # The library's requests cannot ask for what it lacks. An empty one gets an id and an error there.
        checked = [(_refusal(request), request) for request in requests]
        plain = [_for_native(Request([], 0) if refusal else request) for refusal, request in checked]
        with self._refusals_lock:
            ids = self._executor.enqueue(plain)
            self._refusals |= {id: refusal for id, (refusal, _) in zip(ids, checked, strict=True) if refusal}
        return ids

    def can_enqueue_requests(self) -> bool:
        """False after a shutdown, once the workers are lost for good, and on every rank but the leader."""
        return self._executor.can_enqueue()

    def cancel_request(self, id: int) -> None:
        """The request gets a final response, with its tokens so far and no error."""
        self._executor.cancel(as_request_id(id, "id"))

    @overload
    def await_responses(self, timeout: Timeout = None) -> list[Response]: ...
    @overload
    def await_responses(self, id: int, timeout: Timeout = None) -> list[Response]: ...
    @overload
    def await_responses(self, ids: Sequence[int], timeout: Timeout = None) -> list[list[Response]]: ...

    def await_responses(self, *args: Any, **kwargs: Any) -> list[Response] | list[list[Response]]:
        """Waits for a response to any request, to one, or to each of several, and takes all that are ready.

        Returns none after `timeout`, a timedelta or a float of seconds, and none after a shutdown.
        """
        if args and isinstance(args[0], Timeout):
            args = (None, *args)
        return self._await(*args, **kwargs)

    def get_num_responses_ready(self, id: int | None = None) -> int:
        """For one request, or for all."""
        return self._executor.count_ready(id)

    def get_latest_iteration_stats(self) -> list[IterationStats]:
        """Those of the steps since the last call, oldest first."""
        return [read_iteration_stats(text) for text in self._executor.iteration_stats()]

    def get_latest_request_stats(self) -> list[RequestStatsPerIteration]:
        """Likewise. There are none unless ExecutorConfig.request_stats_max_iterations is set."""
        return [read_request_stats(text) for text in self._executor.request_stats()]

    def shutdown(self) -> None:
        """Ends the open requests with an error, and returns when the workers are gone.

        It also happens when the executor is dropped, and at the interpreter's exit.
        """
        self._shut_down = True
        self._executor.shutdown()

    def __enter__(self) -> "Executor":
        if self._shut_down:
            raise RuntimeError("this Executor has been shut down")
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def __del__(self) -> None:
        if hasattr(self, "_executor"):
            self._executor.close()

    def _await(
        self, id: Any = None, timeout: Timeout = None, *, ids: Sequence[int] | None = None
    ) -> list[Response] | list[list[Response]]:
        if isinstance(id, Iterable):
            id, ids = None, list(id)
        id = None if id is None else as_request_id(id, "id")
        ids = None if ids is None else [as_request_id(each, "an id") for each in ids]
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        groups = self._executor.await_responses(id, ids, seconds)
        responses = [[self._read_response(*parts) for parts in group] for group in groups]
        return responses[0] if ids is None else responses

    def _read_response(self, id: int, error: str, *members: Any) -> Response:
        if error:
            with self._refusals_lock:
                return Response(id, self._refusals.pop(id, error))
        result = Result(*members)
        result.context_logits = from_native(result.context_logits)
        result.generation_logits = from_native(result.generation_logits)
        result.finish_reasons = [FinishReason(number) for number in result.finish_reasons]
        return Response(id, result)
