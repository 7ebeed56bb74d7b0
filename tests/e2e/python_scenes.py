"""Programs for test_python_life.py, which need a process of their own: python_scenes.py SCENE MODEL."""

import contextlib
import itertools
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def signal_state() -> list[object]:
    """The handlers as the kernel and as Python know them, and this thread's mask."""
    lines = dict(
        line.split(":\t")
        for line in Path("/proc/thread-self/status").read_text().splitlines()
        if ":\t" in line
    )
    ours = ~(3 << 31)  # glibc takes signals 32 and 33 when the first thread starts
    masks = [int(lines[name], 16) & ours for name in ("SigBlk", "SigIgn", "SigCgt")]
    return [*masks, *map(signal.getsignal, signal.valid_signals())]


SIGNALS_AT_FIRST = signal_state()

import baton  # noqa: E402
import baton.bindings as tb  # noqa: E402
from manager_driver import ENDLESS, FLAGS, FUSED, Driver, request  # noqa: E402

scene, model = sys.argv[1:]
FOR_EVER = baton.SamplingParams(max_tokens=ENDLESS, ignore_eos=True)
kept: list[object] = []


def start_llm() -> baton.LLM:
    return baton.LLM(model, device="cpu", threads=1)


def start_executor(*flags: str) -> tb.executor.Executor:
    return tb.executor.Executor(model, executor_config=tb.executor.ExecutorConfig(flags=[*FLAGS, *flags]))


def busy_driver() -> Driver:
    driver = Driver()
    driver.waiting.append(request(1, [5], ENDLESS, is_streaming=True))
    return driver


def in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def threads_run() -> None:
    """Prints the longest pause of a ticking thread, and how long each engine took to close in mid-request."""
    ticks, closing, polls, errors = [time.monotonic()], [], [], []

    def tick() -> None:
        while True:
            time.sleep(0.01)
            ticks.append(time.monotonic())

    def until_it_fails(work: Callable[[], object]) -> None:
        try:
            while True:
                polls.append(bool(work()))
                time.sleep(0.002)
        except RuntimeError as error:
            errors.append(str(error))

    def close(call: Callable[[], None]) -> None:
        time.sleep(0.2)
        began = time.monotonic()
        call()
        closing.append(time.monotonic() - began)

    in_background(tick)
    llm = start_llm()
    users = [
        in_background(lambda: until_it_fails(lambda: llm.generate("a", FOR_EVER, use_tqdm=False))),
        in_background(lambda: until_it_fails(llm.metrics)),
    ]
    close(llm.close)

    def reenter(request_id: int, *_: object) -> None:
        polls.append(bool(executor.get_latest_iteration_stats()) and executor.can_enqueue_requests())

    config = tb.executor.ExecutorConfig(logits_post_processor_map={"reenter": reenter}, flags=FLAGS)
    executor = tb.executor.Executor(model, executor_config=config)
    executor.enqueue_request(tb.executor.Request([5], ENDLESS, logits_post_processor_name="reenter"))
    users.append(in_background(lambda: errors.append(executor.await_responses()[0].error_msg)))
    close(executor.shutdown)

    driver = busy_driver()
    close(driver.start(model).shutdown)
    errors.append(driver.all(1)[-1].error)
    for user in users:
        user.join()
    pause = max(later - earlier for earlier, later in itertools.pairwise(ticks))
    print(json.dumps({"pause": pause, "closing": closing, "polls": sum(polls), "errors": errors}))


def callbacks_end_their_manager() -> None:
    class Ending(Driver):
        def report(self, text: str) -> None:
            if kept:
                manager: Any = kept.pop()
                manager.shutdown(grace=0)

    driver = Ending()
    driver.waiting.append(request(1, [5], ENDLESS))
    kept.append(driver.start(model))
    while kept:
        time.sleep(0.01)
    print("done")


def wait_for_ctrl_c(wait: Callable[[], object]) -> None:
    assert signal_state() == SIGNALS_AT_FIRST
    print("waiting")
    try:
        wait()
    except KeyboardInterrupt:
        print("interrupted at", time.monotonic())
        raise


def ctrl_c_in_generate() -> None:
    llm = start_llm()
    wait_for_ctrl_c(lambda: llm.generate("a", FOR_EVER, use_tqdm=False))


def ctrl_c_in_await() -> None:
    executor = start_executor()
    id = executor.enqueue_request(tb.executor.Request([5], ENDLESS))
    wait_for_ctrl_c(lambda: executor.await_responses(id))


def ctrl_c_in_shutdown() -> None:
    driver = busy_driver()
    manager = driver.start(model)
    driver.next(1)
    wait_for_ctrl_c(lambda: manager.shutdown(grace=None))


def ctrl_c_in_download() -> None:
    wait_for_ctrl_c(lambda: baton.LLM("some/model", device="cpu"))


def ctrl_c_in_update() -> None:
    llm = baton.LLM(model, device="cpu", threads=1, dynamic_load_weight=True)
    stream = llm.stream("a", FOR_EVER)
    next(stream)
    wait_for_ctrl_c(lambda: llm.update_weights(model))  # it waits for the stream to end


def exit_with_everything_open() -> None:
    llm, executor, driver = start_llm(), start_executor(), busy_driver()
    stream = llm.stream("a", FOR_EVER)
    next(stream)
    kept.extend([llm, executor, stream, driver.start(model)])
    executor.enqueue_request(tb.executor.Request([5], ENDLESS))

    def generate() -> None:
        with contextlib.suppress(RuntimeError):
            llm.generate("a", FOR_EVER, use_tqdm=False)

    def poll() -> None:
        while True:
            executor.await_responses(timeout=0.001)

    in_background(generate)
    in_background(poll)
    driver.next(1)
    print("done")


def exit_while_a_callback_blocks() -> None:
    entered = threading.Event()

    def fetch(most: int) -> list[tb.InferenceRequest]:
        entered.set()
        while True:
            time.sleep(0.001)

    kept.append(
        tb.GptManager(model, FUSED, fetch, print, None, None, tb.TrtGptModelOptionalParams(flags=FLAGS))
    )
    entered.wait()
    print("done")


def exit_of_a_forked_child() -> None:
    llm, driver = start_llm(), Driver()
    with driver.start(model):
        if (child := os.fork()) == 0:
            try:
                llm.generate("a")
            except RuntimeError as error:
                sys.exit(0 if "forked" in str(error) else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert len(driver.run(request(1, [5], 3))[0].ids) == 4
    assert llm.generate("a", use_tqdm=False)[0].outputs[0].token_ids
    print("done")


def ranks_with_mpi4py() -> None:
    """Only rank 0 knows the requests, and broadcasts them from the callback."""
    from mpi4py import MPI

    world, ended = MPI.COMM_WORLD, threading.Event()
    log: list[tuple[int, object, bool]] = []
    waiting = [request(id, [5, 6, id], 6, is_streaming=id == 7) for id in (7, 8)] if world.rank == 0 else []

    def fetch(most: int) -> list[tb.InferenceRequest]:
        if world.rank == 0 and sum(final for _, _, final in log) == 2:
            waiting.append(tb.InferenceRequest(0))
        fetched: list[tb.InferenceRequest] = world.bcast(waiting[:1])
        del waiting[:1]
        if fetched and fetched[0].request_id == 0:
            ended.set()
        return fetched

    def respond(id: int, tensors: list[tb.NamedTensor], final: bool, error: str) -> None:
        log.append((id, error or tensors[0].tensor[0, 0].tolist(), final))

    with tb.GptManager(model, FUSED, 1, tb.executor.SchedulerConfig(), fetch, respond, terminate_req_id=0):
        ended.wait()
    logs = world.gather(log)
    if world.rank == 0:
        print("logs:", json.dumps(logs))


def ranks_with_a_leader() -> None:
    executor = tb.executor.Executor(model)
    if executor.can_enqueue_requests():
        (response,) = executor.await_responses(executor.enqueue_request(tb.executor.Request([5, 6, 8], 6)))
        print("tokens:", response.result.output_token_ids[0])
    kept.append(executor)


globals()[scene]()
