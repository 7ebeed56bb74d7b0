"""The router in front of mock instances, which can fail in just the way that a test needs."""

import contextlib
import json
import resource
import select
import socket
import threading

import pytest

from fleet import Router
from mock_instance import Call, MockInstance
from server import BATON, PATIENCE, wait_until

ROUTE = "/v1/completions"
ASK = {"prompt": "Hello"}
EVENT = b'data: {"n":1}\n\n'
DONE = b"data: [DONE]\n\n"
QUICK_CHECKS = ("--health-check-interval-secs", 0.05)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def route(stack):
    """Starts a router with a mock for each answer. The first prompt goes to the first of them."""

    def start(*answers, flags=()):
        router = stack.enter_context(Router("--health-check-timeout-secs", PATIENCE, *flags))
        mocks = [stack.enter_context(MockInstance(answer)) for answer in answers]
        for mock in mocks:
            assert router.post("/register", mock.registration()).json() == {"status": "success"}
        return router, *mocks

    return start


def fine(call):
    call.reply(200)


def outcomes(router, name):
    lines = router.get("/metrics").text.splitlines()
    return next(float(line.split()[-1]) for line in lines if f'requests_total{{outcome="{name}"}}' in line)


def open_stream(stack, router):
    connection = stack.enter_context(contextlib.closing(router.connect()))
    connection.request("POST", ROUTE, json.dumps(ASK))
    return connection


def test_without_an_instance_a_request_gets_the_cause(route):
    (router,) = route()
    assert router.get("/health").status == 200
    for reply in router.post(ROUTE, ASK), router.get("/v1/models"), router.get("/health_generate"):
        assert reply.status == 503
        assert "no mixed instance is registered" in reply.json()["error"]["message"]


def test_any_route_passes_as_it_is_over_one_connection(route):
    router, mock = route(lambda call: call.reply(418, b"tea", Brewed="yes"))
    for method, target, body in [
        ("GET", "/new/?a=%20&b", b""),
        ("DELETE", "/v1/x/1", b""),
        ("POST", "/up", b"\0"),
    ]:
        reply = router.request(method, target, body, {"Authorization": "Bearer k", "Keep-Alive": "5"})
        assert (reply.status, reply.text, reply.headers["Brewed"]) == (418, "tea", "yes")
        seen = mock.seen[-1]
        assert (seen.method, seen.target, seen.body) == (method, target, body)
        assert (seen.headers["Authorization"], seen.headers["Keep-Alive"]) == ("Bearer k", None)
    assert router.request("HEAD", "/new").headers["Content-Length"] == "3"
    assert router.get("/health_generate").status == 200
    assert len({seen.client_port for seen in mock.seen}) <= 2  # a health check may have held the first


def test_large_bodies_pass_both_ways(route):
    router, mock = route(lambda call: call.reply(200, call.server.seen[-1].body))
    body = {"prompt": "".join(map(str, range(500_000)))}
    assert router.post(ROUTE, {"kv_transfer_params": {}, **body}).json() == body
    assert router.post(ROUTE, json.dumps(body).encode()[:-1]).status == 400


def test_a_split_request_names_a_prefill_instance_and_no_other(route, stack):
    (router,) = route(flags=["--splitwise"])
    decode, prefill = stack.enter_context(MockInstance()), stack.enter_context(MockInstance())
    kept = b'"prompt":"\\u00e9","seed":18446744073709551615,"top_p":1.00'
    sent = b'{"disaggregate\\u005finfo":{"prefill_ip":"127.0.0.9"},%s,"kv_transfer_params":{}}' % kept
    assert router.post("/register", prefill.registration("PREFILL", connector_port="77")).status == 200
    assert "no decode instance" in router.post(ROUTE, sent).text

    assert router.post("/register", decode.registration("Decode", numerics_id="other")).status == 200
    assert router.post(ROUTE, sent).status == 200
    assert decode.seen[-1].body.startswith(b'{%s,"disaggregate_info":' % kept)
    info = json.loads(decode.seen[-1].body)["disaggregate_info"]
    assert (info["prefill_ip"], info["prefill_connector_port"]) == ("127.0.0.1", "77")
    assert router.metric("baton:router_numerics_crossings_total") == 1
    router.wait_for_log("different numerics ids")
    router.post("/tokenize", sent)
    assert decode.seen[-1].body == b"{%s}" % kept

    assert router.post("/unregister", prefill.registration("prefill", connector_port=77)).status == 200
    assert router.post(ROUTE, sent).status == 200
    assert decode.seen[-1].body == b"{%s}" % kept
    assert router.metric("baton:router_without_prefill_total") == 1
    assert router.metric("baton:router_instance_load") == 0
    assert not prefill.seen


def test_a_bad_registration_is_refused_with_its_cause(route, stack):
    (router,) = route()
    mock, sick = stack.enter_context(MockInstance()), stack.enter_context(MockInstance())
    sick.health = 503
    deaf = stack.enter_context(socket.socket())
    deaf.bind(("127.0.0.1", 0))
    for body, cause in [
        (b"{", "invalid JSON"),
        ([], "must be an object"),
        (mock.registration("chef"), "role is 'chef'"),
        (mock.registration("decode"), "--splitwise"),
        (mock.registration("prefill"), "connector_port"),
        (mock.registration(port="80x"), "port is '80x'"),
        (mock.registration(port=65536), "port is 65536"),
        (mock.registration(host_ip="a\r\nb"), "numeric address"),
        (mock.registration(host_ip="0.0.0.0"), "numeric address"),
        # Its role is wrong too, so this address is not tried even if the rule on addresses breaks.
        (mock.registration("decode", host_ip="192.0.2.1"), "only loopback addresses"),
        (mock.registration(numerics_id="x" * 999), "the limit is"),
        (mock.registration(port=deaf.getsockname()[1]), "Connection refused"),
        (mock.registration(port=router.port), "gave 508"),
        (sick.registration(), "gave 503"),
    ]:
        reply = router.post("/register", body)
        assert reply.status == 400
        assert cause in reply.json()["detail"]
    for _ in range(2):
        assert router.post("/register", mock.registration(port=str(mock.server_port))).status == 200
    assert router.get("/registered_number").json() == {"mixed": 1, "prefill": 0, "decode": 0}


def test_a_restarted_instance_replaces_all_that_was_at_its_address(route):
    router, mock = route(fine)
    for rank in 0, 1:
        router.post("/register", mock.registration(instance_id="old", data_parallel_rank=rank))
    assert router.get("/registered_number").json()["mixed"] == 2
    router.post(ROUTE, {"prompt": "x" * 640})
    router.post("/register", mock.registration(instance_id="new"))
    router.post("/unregister", mock.registration(instance_id="old"))
    assert router.get("/registered_number").json()["mixed"] == 1
    for matched in 0, 640:
        router.post(ROUTE, {"prompt": "x" * 640})
        assert router.metric("baton:router_matched_bytes_total") == matched


FAILURES_BEFORE_THE_FIRST_BYTE = {
    "no reply": lambda call: call.die(),
    "not HTTP": lambda call: call.wfile.write(b"what?\r\n\r\n"),
    "a full queue": lambda call: call.reply(503),
    "half a reply": lambda call: (
        call.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"),
        call.die(),
    ),
    "half an event": lambda call: (call.stream(b"data: {"), call.die()),
    "an error event": lambda call: call.stream(b'data: {"error":{"code":500}}\n\n', DONE, b""),
}


@pytest.mark.parametrize("failure", FAILURES_BEFORE_THE_FIRST_BYTE)
def test_a_failure_before_the_first_byte_is_retried_elsewhere(route, failure):
    router, bad, good = route(
        FAILURES_BEFORE_THE_FIRST_BYTE[failure], lambda call: call.stream(EVENT, DONE, b"")
    )
    reply = router.post(ROUTE, ASK)
    assert reply.events() == [{"n": 1}]
    assert reply.headers["X-Baton-Instance"] == good.name
    assert bad.seen
    assert router.metric("baton:router_retries_total") == 1
    assert router.metric("baton:router_instance_load") == 0


def test_a_request_that_fails_everywhere_reaches_only_three_instances(route):
    router, *mocks = route(*[lambda call: call.reply(500, b"its own words")] * 4)
    reply = router.post(ROUTE, ASK)
    assert (reply.status, reply.text) == (500, "its own words")
    assert [len(mock.seen) for mock in mocks] == [1, 1, 1, 0]


def test_a_bad_request_is_not_retried(route):
    router, _, other = route(lambda call: call.reply(400), fine)
    assert router.post(ROUTE, ASK).status == 400
    assert not other.seen


def test_a_connection_that_was_closed_as_idle_is_replaced(route):
    router, mock = route(lambda call: call.die() if len(call.server.seen) == 1 else call.reply(200))
    assert router.post(ROUTE, ASK).status == 200


def test_a_stream_that_breaks_ends_with_an_error_after_its_last_whole_event(route):
    router, bad, other = route(lambda call: (call.stream(EVENT + b'data: {"n"'), call.die()), fine)
    first, last = router.post(ROUTE, ASK).events()
    assert first == {"n": 1}
    assert last["error"]["code"] == 502
    assert f"instance {bad.name} failed during its reply" in last["error"]["message"]
    assert not other.seen


def test_a_request_has_a_deadline(route):
    router, _ = route(lambda call: call.wait_for_hang_up(), flags=["--request-timeout-secs", 0.1])
    reply = router.post(ROUTE, ASK)
    assert reply.status == 504
    assert "--request-timeout-secs" in reply.text


def test_an_instance_that_fails_its_checks_is_dropped_and_its_requests_move_on(route, stack):
    router, stuck, other = route(lambda call: call.wait_for_hang_up(), fine, flags=QUICK_CHECKS)
    connection = open_stream(stack, router)
    wait_until(lambda: stuck.seen, "the request to arrive")
    stuck.health = 503
    assert connection.getresponse().headers["X-Baton-Instance"] == other.name
    assert router.metric("baton:router_dropped_instances_total") == 1
    router.wait_for_instances(mixed=1)


@pytest.mark.skipif(
    BATON.parent.name == "build-asan", reason="UBSan opens a pipe to check a virtual call, or else reports it"
)
def test_a_router_out_of_descriptors_blames_no_instance(route, stack, monkeypatch):
    monkeypatch.setattr(Call, "protocol_version", "HTTP/1.0")  # so each call needs a new connection
    go_on = threading.Event()
    flags = (*QUICK_CHECKS, "--log-level", "debug")
    router, mock = route(lambda call: (go_on.wait(PATIENCE), fine(call)), flags=flags)
    early = open_stream(stack, router)
    wait_until(lambda: mock.seen, "the request to arrive")
    late = stack.enter_context(contextlib.closing(router.connect()))
    late.request("GET", "/health")
    late.getresponse().read()

    limits = resource.prlimit(router.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(router.pid, resource.RLIMIT_NOFILE, (0, limits[1]))
    late.request("POST", ROUTE, json.dumps(ASK))
    with late.getresponse() as refused:
        assert refused.status == 503
        assert b"the router is busy" in refused.read()
    wait_until(lambda: router.log.count("cannot check") > 3, "more checks than would drop an instance")
    resource.prlimit(router.pid, resource.RLIMIT_NOFILE, limits)

    go_on.set()
    assert early.getresponse().status == 200
    assert router.post(ROUTE, ASK).status == 200
    assert "gets no requests" not in router.log


@pytest.mark.parametrize("begun", [False, True])
def test_a_hang_up_reaches_the_instance(route, stack, begun):
    hung_up = threading.Event()
    router, mock = route(lambda call: (begun and call.stream(EVENT), call.wait_for_hang_up(), hung_up.set()))
    connection = open_stream(stack, router)
    wait_until(lambda: mock.seen, "the request to arrive")
    if begun:
        with connection.getresponse() as response:
            assert response.read(len(EVENT)) == EVENT
    connection.close()
    assert hung_up.wait(PATIENCE)
    assert outcomes(router, "hung_up") == 1
    assert router.metric("baton:router_instance_load") == 0


def test_a_slow_client_holds_back_its_own_instance_and_loses_nothing(route, stack):
    event = b"data: %s\n\n" % (b"x" * 60_000)
    most, sent, blocked = 2000, [], threading.Event()

    def flood(call):
        call.stream()
        while len(sent) < most and select.select([], [call.connection], [], 0.3)[1]:
            call.connection.sendall(b"%x\r\n%s\r\n" % (len(event), event))
            sent.append(event)
        blocked.set()
        call.write(DONE, b"")

    router, _, _ = route(flood, fine)
    response = open_stream(stack, router).getresponse()
    assert blocked.wait(PATIENCE)
    assert len(sent) < most / 2  # the sockets' own buffers take some megabytes
    assert router.post(ROUTE, ASK).status == 200
    assert response.read() == b"".join(sent) + DONE


def test_a_router_that_stops_ends_its_streams_with_an_error(route, stack):
    router, _ = route(lambda call: (call.stream(EVENT), call.wait_for_hang_up()))
    response = open_stream(stack, router).getresponse()
    assert router.stop() == 0
    text = response.read()
    assert text.startswith(EVENT) and b"shutting down" in text and text.endswith(DONE)
