"""SIGTERM lets the open requests finish."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from crowd import frozen
from fleet import Router
from mpi_job import LLAMA, Job, what_is_missing
from server import PATIENCE, errors_in, wait_until
from traffic import COMPLETIONS, Ask, answer, pieces

BODY = {"prompt": "The river", "max_tokens": 40, "seed": 3, "logprobs": 1, "ignore_eos": True}
ASKS = [Ask(COMPLETIONS, {**BODY, "stream": stream}) for stream in (True, False)]
PATIENT = ("--timeout-graceful-shutdown", PATIENCE)


def wait_for_running(server):
    wait_until(lambda: server.metric("vllm:num_requests_running") > 0, "a request to run")


def assert_drains(front, server, send_signal, llama, ask=ASKS[0]):
    """`front` takes the request and the signal, and the workers of `server` compute it."""
    with ThreadPoolExecutor() as pool, contextlib.closing(front.connect()) as idle, frozen(server):
        idle.connect()
        reply = pool.submit(answer, front, ask)
        wait_for_running(server)
        send_signal()
        front.wait_for_log("waiting for 1 open request")
        assert front.get("/health").status == front.get("/v1/models").status == 503
        refusal = front.post(COMPLETIONS, BODY)
        assert (refusal.status, refusal.headers["Connection"]) == (503, "close")
        assert front.get("/metrics").status == 200
    assert reply.result() == answer(llama, ask)
    assert front.wait(60) == 0
    assert not errors_in(front.log) and "replacing" not in server.log


@pytest.mark.parametrize(("flags", "ask"), [(("-tp", 2), ASKS[0]), (("-dp", 2), ASKS[1])])
def test_a_server_drains_though_its_whole_group_gets_the_signal(serve, llama, flags, ask):
    server = serve("llama", *flags, *PATIENT)
    assert_drains(server, server, lambda: os.killpg(server.pid, signal.SIGTERM), llama, ask)


def test_a_router_drains(serve, llama):
    with Router(*PATIENT) as router:
        server = serve("llama", "--router", router.url)
        router.wait_for_instances(mixed=1)
        assert_drains(router, server, router.process.terminate, llama)


def test_the_last_instance_leaves_its_router_and_finishes_its_streams(serve, llama):
    with Router() as router:
        server = serve("llama", "--router", router.url, *PATIENT)
        router.wait_for_instances(mixed=1)
        with ThreadPoolExecutor() as pool, frozen(server):
            reply = pool.submit(answer, router, ASKS[0])
            wait_for_running(server)
            server.process.terminate()
            router.wait_for_instances(mixed=0)
        assert reply.result() == answer(llama, ASKS[0])
        assert server.wait(60) == 0


def test_a_full_instance_still_takes_over_a_stream(serve, endless_model):
    ask = Ask(COMPLETIONS, {**ASKS[0].body, "max_tokens": 100_000})
    with Router() as router, contextlib.ExitStack() as stack:
        leaver = serve(endless_model, "--router", router.url)
        router.wait_for_instances(mixed=1)
        stack.enter_context(contextlib.closing(stream := pieces(router, ask)))
        next(stream)
        stack.enter_context(frozen(leaver))
        heir = serve(endless_model, "--router", router.url, "--max-concurrency", 1)
        router.wait_for_instances(mixed=2)
        stack.enter_context(contextlib.closing(other := pieces(heir, ask)))
        next(other)
        leaver.process.terminate()
        wait_until(lambda: router.metric("baton:router_resumed_total") == 1, "the stream to move")
        assert leaver.wait(60) == 0


@pytest.mark.skipif(bool(what_is_missing()), reason=str(what_is_missing()))
@pytest.mark.parametrize("to_all", [False, True], ids=["rank-0", "engine-and-ranks"])
def test_a_job_drains(llama, to_all):
    with Job(LLAMA, *PATIENT, ranks=2) as job:
        victims = [job.rank_pid(0), *[job.rank_pid(1), job.engine_pid()] * to_all]
        job.worker_pids = lambda: [job.rank_pid(1)]  # rank 0 must pass the signal on
        assert_drains(job, job, lambda: [os.kill(pid, signal.SIGTERM) for pid in victims], llama)


@pytest.mark.parametrize(
    ("flags", "second"),
    [
        (("--timeout-graceful-shutdown", 0), signal.SIGTERM),
        (("--timeout-graceful-shutdown", 0), signal.SIGINT),
        (("--timeout-graceful-shutdown", 0.1), None),
    ],
)
def test_a_drain_ends_with_its_time_or_with_another_signal(serve, flags, second):
    server = serve("llama", *flags, "--stall-timeout", 100_000)
    with ThreadPoolExecutor() as pool, frozen(server):
        reply = pool.submit(server.post, COMPLETIONS, ASKS[0].body)
        wait_for_running(server)
        server.process.terminate()
        server.wait_for_log("draining")
        if second:
            server.process.send_signal(second)
        assert server.wait(60) == 0
    assert reply.result().events()[-1]["error"]["code"] == 503
    assert ("--timeout-graceful-shutdown" in server.log) == (second is None)
