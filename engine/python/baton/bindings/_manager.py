"""GptManager: the library's loop, with Python's callbacks."""

import dataclasses
import inspect
import logging
import math
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any, overload

from baton import _native
from baton._lifetime import close_at_exit
from baton.bindings._config import SchedulerPolicy, TrtGptModelOptionalParams, TrtGptModelType
from baton.bindings._request import InferenceRequest, NamedTensor, as_request_id
from baton.bindings._tensors import from_native
from baton.bindings.executor import SchedulerConfig

GetRequests = Callable[[int], Iterable[InferenceRequest]]
SendResponse = Callable[[int, list[NamedTensor], bool, str], object]
PollStopSignal = Callable[[], Iterable[int]]
ReturnStats = Callable[[str], object]


@dataclasses.dataclass
class _Arguments:
    """The constructor's, after the ones in which its forms differ."""

    get_inference_requests_cb: GetRequests
    send_response_cb: SendResponse
    poll_stop_signal_cb: PollStopSignal | None = None
    return_batch_manager_stats_cb: ReturnStats | None = None
    optional_params: TrtGptModelOptionalParams | None = None
    terminate_req_id: int | None = None

    def __post_init__(self) -> None:
        for position, (name, function) in enumerate(vars(self).items()):
            if name.endswith("_cb") and not callable(function) and (position < 2 or function is not None):
                raise TypeError(f"{name} is {function!r}; expected a function")
        if not isinstance(self.optional_params, TrtGptModelOptionalParams | None):
            raise TypeError(
                f"optional_params is {self.optional_params!r}; expected TrtGptModelOptionalParams"
            )
        if self.terminate_req_id is not None:
            self.terminate_req_id = as_request_id(self.terminate_req_id, "terminate_req_id")


def _read_form(args: list[Any], kwargs: dict[str, Any]) -> tuple[_Arguments, TrtGptModelOptionalParams]:
    """Takes what follows `model_type`, in any of the three forms."""
    own: dict[str, Any] = {}
    if "max_beam_width" in kwargs or (args and not callable(args[0])):
        own["max_beam_width"] = args.pop(0) if args else kwargs.pop("max_beam_width")
        keyword = "scheduler_policy" if "scheduler_policy" in kwargs else "scheduler_config"
        scheduler = args.pop(0) if args else kwargs.pop(keyword, None)
        if not isinstance(scheduler, SchedulerConfig | SchedulerPolicy):
            raise TypeError(f"{keyword} is {scheduler!r}; expected a SchedulerConfig or a SchedulerPolicy")
        own["scheduler_config"] = (
            SchedulerConfig(scheduler) if isinstance(scheduler, SchedulerPolicy) else scheduler
        )
    try:
        inspect.signature(_Arguments).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"GptManager(): {error}") from None
    arguments = _Arguments(*args, **kwargs)
    params = dataclasses.replace(arguments.optional_params or TrtGptModelOptionalParams(), **own)
    if params.max_beam_width is None:
        params.max_beam_width = 1
    return arguments, params


class _Relay:
    """What the loop calls. It holds the callbacks weakly, since they often lead back to the manager, and the
    garbage collector cannot see a cycle that passes through C++."""

    def __init__(self, arguments: _Arguments) -> None:
        self._arguments = weakref.ref(arguments)

    def fetch(self, most: int) -> list[tuple[Any, ...]]:
        arguments = self._arguments()
        fetched = arguments.get_inference_requests_cb(most) if arguments else []
        if not isinstance(fetched, Iterable):
            raise TypeError(f"get_inference_requests_cb returned {fetched!r}; expected a list")
        requests = []
        for request in list(fetched):
            if isinstance(request, InferenceRequest):
                requests.append(request._for_native())
            else:  # to raise would lose the others
                logging.getLogger("baton").error("%r was fetched; expected an InferenceRequest", request)
        return requests

    def respond(self, request_id: int, tensors: dict[str, Any], is_final: bool, error: str) -> None:
        if arguments := self._arguments():
            named = [NamedTensor(from_native(tensor), name) for name, tensor in tensors.items()]
            arguments.send_response_cb(request_id, named, is_final, error)

    def poll(self) -> set[int]:
        arguments = self._arguments()
        ids = arguments.poll_stop_signal_cb() if arguments and arguments.poll_stop_signal_cb else ()
        if not isinstance(ids, Iterable):
            raise TypeError(f"poll_stop_signal_cb returned {ids!r}; expected a set of ids")
        return {as_request_id(request_id, "a stop signal") for request_id in tuple(ids)}

    def report(self, text: str) -> None:
        if (arguments := self._arguments()) and arguments.return_batch_manager_stats_cb:
            arguments.return_batch_manager_stats_cb(text)


class GptManager:
    """Runs a model in a loop that asks for requests and hands over responses.

    `trt_engine_path` is a checkpoint's folder or a hub id. A thread of the manager's makes every callback,
    perhaps before the constructor has returned. In each iteration:

    - `get_inference_requests_cb(max_num)` returns a list of new InferenceRequests.
    - `send_response_cb(req_id, tensors, is_final, err_msg)` gets each stream's new token, and each end.
    - `poll_stop_signal_cb()` returns the ids of requests to stop. They end with their tokens so far.
    - `return_batch_manager_stats_cb(json)` gets the step's statistics.

    An exception in a callback is logged, and the loop goes on. If it concerns one request, that ends with an
    error. A request with `terminate_req_id` ends the loop, once the active ones have ended.
    """

    @overload
    def __init__(
        self,
        trt_engine_path: str | os.PathLike[str],
        model_type: TrtGptModelType,
        max_beam_width: int,
        scheduler_config: SchedulerConfig,
        get_inference_requests_cb: GetRequests,
        send_response_cb: SendResponse,
        poll_stop_signal_cb: PollStopSignal | None = None,
        return_batch_manager_stats_cb: ReturnStats | None = None,
        optional_params: TrtGptModelOptionalParams = ...,
        terminate_req_id: int | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        trt_engine_path: str | os.PathLike[str],
        model_type: TrtGptModelType,
        max_beam_width: int,
        scheduler_policy: SchedulerPolicy,
        get_inference_requests_cb: GetRequests,
        send_response_cb: SendResponse,
        poll_stop_signal_cb: PollStopSignal | None = None,
        return_batch_manager_stats_cb: ReturnStats | None = None,
        optional_params: TrtGptModelOptionalParams = ...,
        terminate_req_id: int | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        trt_engine_path: str | os.PathLike[str],
        model_type: TrtGptModelType,
        get_inference_requests_cb: GetRequests,
        send_response_cb: SendResponse,
        poll_stop_signal_cb: PollStopSignal | None = None,
        return_batch_manager_stats_cb: ReturnStats | None = None,
        optional_params: TrtGptModelOptionalParams = ...,
        terminate_req_id: int | None = None,
    ) -> None: ...

    def __init__(
        self, trt_engine_path: str | os.PathLike[str], model_type: TrtGptModelType, *args: Any, **kwargs: Any
    ) -> None:
        self._arguments, params = _read_form(list(args), kwargs)
        self._shut_down = False
        self._manager = _native.Manager(
            os.fspath(trt_engine_path),
            TrtGptModelType(model_type),
            params,
            self._arguments.terminate_req_id,
            _Relay(self._arguments),
            self._arguments.poll_stop_signal_cb is not None,
            self._arguments.return_batch_manager_stats_cb is not None,
        )
        close_at_exit(self._manager)

    def shutdown(self, grace: float | None = 3.0) -> None:
        """Asks for no more requests, and returns when the loop and the workers have ended.

        Requests that are still active after `grace` seconds end with an error. With None, or once
        `terminate_req_id` has come, they take as long as they need; with 0 they never do. Other threads run
        meanwhile. From a callback it returns at once.
        It also happens when the manager is dropped, and at exit.
        """
        self._shut_down = True
        self._manager.shutdown(math.inf if grace is None else grace)

    def __enter__(self) -> "GptManager":
        if self._shut_down:
            raise RuntimeError("this GptManager has been shut down")
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type:
            self.shutdown(grace=0)
        else:
            self.shutdown()

    def __del__(self) -> None:
        if hasattr(self, "_manager"):
            self._manager.close()  # while the callbacks can still get the last responses
