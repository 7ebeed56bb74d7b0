"""A server and a router under more requests than they may take, and under very many that they may."""

import asyncio
import contextlib
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from crowd import Caller, allow_many_connections, frozen
from fleet import Router
from mock_instance import MockInstance
from outputs import random_ids
from server import PATIENCE, wait_until
from traffic import COMPLETIONS, Ask, answer

BODY = {"prompt": "The river", "max_tokens": 6, "seed": 3, "logprobs": 1}
ASK = Ask(COMPLETIONS, {**BODY, "stream": True})
LOAD = "baton:router_instance_load"


def wait_for_running(server, count):
    wait_until(lambda: server.metric("vllm:num_requests_running") == count, f"{count} running request(s)")


def assert_told_to_wait(reply, flag):
    assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
    assert flag in reply.json()["error"]["message"]


@pytest.mark.parametrize("replicas", [1, 2])
def test_past_max_concurrency_comes_429_and_a_place_is_free_once_its_reply_ends(serve, llama, replicas):
    server = serve("llama", "--max-concurrency", 1, "-dp", replicas)
    with ThreadPoolExecutor() as pool, frozen(server):
        held = pool.submit(answer, server, ASK)
        wait_for_running(server, 1)
        assert_told_to_wait(server.post(COMPLETIONS, BODY), "--max-concurrency")
        with pytest.raises(openai.RateLimitError):
            server.client.chat.completions.create(
                model=server.model, messages=[{"role": "user", "content": "a"}]
            )
        assert server.get("/health").status == server.post("/tokenize", {"prompt": "a"}).status == 200
    assert held.result() == answer(llama, ASK)
    for _ in range(20):
        assert server.post(COMPLETIONS, {"prompt": []}).status == 400
        assert server.post(COMPLETIONS, BODY).status == 200

    with frozen(server), contextlib.closing(server.connect()) as deserter:
        deserter.request("POST", COMPLETIONS, json.dumps(BODY))
        wait_for_running(server, 1)
    wait_until(lambda: server.post(COMPLETIONS, BODY).status == 200, "the place of a client that has gone")


def test_max_waiting_time_refuses_the_queued_and_not_the_slow(serve, llama):
    server = serve("llama", "--max-num-seqs", 1, "--max-waiting-time", 1.1)
    with ThreadPoolExecutor() as pool, frozen(server):
        slow = pool.submit(answer, server, ASK)
        wait_for_running(server, 1)
        for reply in pool.map(lambda body: server.post(COMPLETIONS, body), (BODY, ASK.body)):
            assert_told_to_wait(reply, "--max-waiting-time")
    assert slow.result() == answer(llama, ASK) == answer(server, ASK)
    assert server.metric("vllm:generation_tokens_total") == 2 * BODY["max_tokens"]


def full(call):
    call.reply(429, b'{"error": {"message": "full"}}', **{"Retry-After": "1"})


@contextlib.contextmanager
def routed(*answers, flags=()):
    with contextlib.ExitStack() as stack:
        router = stack.enter_context(Router("--health-check-timeout-secs", PATIENCE, *flags))
        mocks = [stack.enter_context(MockInstance(answer)) for answer in answers]
        for mock in mocks:
            assert router.post("/register", mock.registration()).status == 200
        yield router, mocks


def test_the_router_tries_every_instance_before_it_passes_a_429_on():
    with routed(full, full, full, full, lambda call: call.reply(200)) as (router, mocks):
        assert router.post(COMPLETIONS, BODY).headers["X-Baton-Instance"] == mocks[-1].name
        mocks[-1].answer = full
        assert_told_to_wait(router.post(COMPLETIONS, BODY), "full")
        assert [len(mock.seen) for mock in mocks] == [2] * 5
        assert router.get("/registered_number").json()["mixed"] == 5


def test_the_router_holds_a_request_until_there_is_room_and_has_a_limit_of_its_own():
    flags = ("--max-waiting-time", PATIENCE / 2, "--max-concurrency", 1)
    with routed(full, flags=flags) as (router, (mock,)), ThreadPoolExecutor() as pool:
        waiting = pool.submit(router.post, COMPLETIONS, BODY)
        wait_until(lambda: len(mock.seen) > 1, "the router to ask again")
        assert_told_to_wait(router.post(COMPLETIONS, BODY), "--max-concurrency")
        mock.answer = lambda call: call.reply(200)
        assert waiting.result().status == 200
    with routed(full, flags=("--max-waiting-time", 0.3)) as (router, _):
        assert_told_to_wait(router.post(COMPLETIONS, BODY), "full")


@pytest.mark.parametrize(
    ("field", "item", "limit"),
    [("bad_words", "a", 65536), ("stop_token_ids", 5, 1 << 19), ("allowed_token_ids", 5, 1 << 19)],
)
def test_lists_in_a_request_are_bounded(llama, field, item, limit):
    assert llama.post(COMPLETIONS, {"prompt": "a", "max_tokens": 1, field: [item] * limit}).status == 200
    error = llama.post(COMPLETIONS, {"prompt": "a", field: [item] * (limit + 1)}).json()["error"]
    assert error["param"] == field and f"the limit is {limit}" in error["message"]


def errors_of(server):
    samples = re.findall(
        r'^baton:http_errors_total{status="(\d+)"} (\S+)$', server.get("/metrics").text, re.MULTILINE
    )
    return {int(status): float(count) for status, count in samples if float(count) > 0}


@pytest.mark.parametrize("replicas", [1, 2])
def test_refusals_are_counted_by_status(serve, replicas):
    server = serve("llama", "--api-key", "sesame", "-dp", replicas)
    assert errors_of(server) == {} and server.metric("baton:http_errors_total") == 0
    server.post(COMPLETIONS, BODY)
    server.key = "sesame"
    for body in BODY, {"prompt": []}, b"{":
        server.post(COMPLETIONS, body)
    server.get("/nowhere")
    server.request("POST", COMPLETIONS, None, {"Content-Length": str(1 << 30)})
    assert errors_of(server) == {400: 2, 401: 1, 404: 1, 413: 1}


@pytest.mark.parametrize("kind", ["server", "replicas", "router"])
def test_clients_beyond_the_descriptors_get_429_at_once_and_the_rest_are_served(serve, kind):
    clients, few = 500, ["prlimit", "--nofile=256"]

    async def crowd(front, server, places):
        with frozen(server):
            callers = []  # which never close their ends
            for _ in range(clients):
                callers.append(await Caller.connect(front))
                callers[-1].send(COMPLETIONS, BODY)
            statuses = [asyncio.create_task(caller.status()) for caller in callers]
            for _, status in zip(range(clients - places), asyncio.as_completed(statuses), strict=False):
                assert await status == 429
            assert front.get("/health").status == 200
            assert errors_of(front) == {429: clients - places}
            if kind == "server":  # it has descriptors left to replace a worker
                os.kill(server.worker_pids()[0], signal.SIGKILL)
        assert (await asyncio.gather(*statuses)).count(200) == places
        for caller in callers:
            caller.close()

    allow_many_connections()
    with contextlib.ExitStack() as stack:
        if kind == "router":
            front = stack.enter_context(Router("--health-check-timeout-secs", PATIENCE, prefix=few))
            server = serve("llama", "--stall-timeout", PATIENCE)
            about = {"role": "mixed", "host_ip": server.host, "port": server.port}
            assert front.post("/register", about).status == 200
        else:
            replicas = 2 if kind == "replicas" else 1
            front = server = serve("llama", "--stall-timeout", PATIENCE, "-dp", replicas, prefix=few)
        places = int(front.metric("baton:http_connections_limit"))
        assert 50 < places < 256
        asyncio.run(asyncio.wait_for(crowd(front, server, places), PATIENCE))
        wait_until(lambda: front.post(COMPLETIONS, BODY).status == 200, "the places to be free")
        assert front.log.count("ulimit -Hn") == 1


def test_2000_streams_at_once_through_a_router_are_neither_lost_nor_changed(serve, llama):
    prompts = [random_ids(2 + index % 5, seed=index) for index in range(2000)]
    fields = {"max_tokens": 4, "seed": 7, "ignore_eos": True, "logprobs": 0, "return_token_ids": True}

    def told(choices):
        ids = [token for choice in choices for token in choice["token_ids"]]
        logprobs = [value for choice in choices for value in choice["logprobs"]["token_logprobs"]]
        return ids, logprobs, "".join(choice["text"] for choice in choices), choices[-1]["finish_reason"]

    async def crowd(router, server):
        with frozen(server):
            callers = [await Caller.connect(router) for _ in prompts]
            for caller, prompt in zip(callers, prompts, strict=True):
                caller.send(COMPLETIONS, {**fields, "prompt": prompt, "stream": True})
            wait_until(lambda: router.metric(LOAD) == len(prompts), "all streams to be open")
        replies = []
        for caller in callers:
            assert await caller.status() == 200
            replies.append(told([event["choices"][0] for event in await caller.events()]))
            caller.close()
        return replies

    allow_many_connections()
    with Router("--health-check-timeout-secs", PATIENCE) as router:
        server = serve("llama", "--router", router.url, "--stall-timeout", PATIENCE)
        router.wait_for_instances(mixed=1)
        replies = asyncio.run(asyncio.wait_for(crowd(router, server), PATIENCE))
        assert router.metric("baton:router_retries_total") == 0
    assert replies == [told([choice]) for choice in llama.complete(prompts, **fields)["choices"]]
