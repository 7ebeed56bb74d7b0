"""Requests that go on at another instance when their own dies, freezes or leaves."""

import contextlib
import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkpoints import MODELS
from fleet import BYTES, Instance, Router
from mock_instance import MockInstance
from server import PATIENCE, Server, wait_until
from traffic import CHAT, COMPLETIONS, Ask, Traffic, answer, difference, outcome, pieces

MODEL = MODELS / "llama"
LIGHT = ("--threads", 1)
SHORT = {"prompt": "Hello", "max_tokens": 20, "ignore_eos": True, "seed": 1, "logprobs": 1, "stream": True}
LONG = {**SHORT, "prompt": "Hello " * 12, "max_tokens": 700, "presence_penalty": 1, "stream_options": {}}
STREAM = Ask(COMPLETIONS, SHORT)


def count(router, name):
    return router.metric(f"baton:router_{name}")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@contextlib.contextmanager
def overheard(model, *flags):
    """A real instance, whose registration we have as its router would."""
    with MockInstance() as router, Server(model, *LIGHT, "--router", router.name, *flags) as server:
        server.about = json.loads(wait_until(lambda: router.seen, "the registration")[0].body)
        yield server


@pytest.fixture(scope="module")
def real():
    with overheard(MODEL) as server:
        yield server


def frames_of(data):
    frames = []
    while data:
        head = data[: data.index(b"\n") + 1]
        size = len(head) + sum(map(int, head.split()[1:]))
        frames.append(data[:size])
        data = data[size:]
    return frames


class Stage:
    """A router whose instances are go-betweens. Each takes a real instance's whole answer, and the next item
    of `cuts` says how much of it gets through before the connection breaks."""

    def __init__(self, stack, *flags):
        self.stack, self.cuts, self.handovers = stack, [], []
        self.router = stack.enter_context(Router("--health-check-timeout-secs", PATIENCE, *flags))

    def add(self, server, **fields):
        mock = self.stack.enter_context(MockInstance(lambda call: self.pass_on(call, server)))
        about = {**server.about, "port": mock.server_port, **fields}
        assert self.router.post("/register", about).status == 200
        return mock

    def pass_on(self, call, server):
        seen = call.server.seen[-1]
        self.handovers.append(json.loads(seen.body).get("baton_handover"))
        with contextlib.closing(server.connect()) as connection:
            connection.request("POST", seen.target, seen.body, dict(seen.headers))
            response = connection.getresponse()
            data = response.read()
        call.send_response(response.status)
        for name in "Content-Type", "X-Request-Id":
            call.send_header(name, response.headers[name])
        call.send_header("Content-Length", len(data))
        call.end_headers()
        if not self.cuts or response.status != 200:
            return call.wfile.write(data)
        call.wfile.write(self.cuts.pop(0)(frames_of(data)))
        call.die()


def after(frames_kept, then=b""):
    return lambda frames: b"".join(frames[:frames_kept]) + then


def staged(stack, server, instances=2, flags=()):
    stage = Stage(stack, *flags)
    stage.mocks = [stage.add(server) for _ in range(instances)]
    return stage


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("style", ["greedy", "sampled", "penalised", "stop strings", "split characters"])
def test_a_reply_is_the_same_wherever_and_however_often_it_is_cut(stack, real, llama, style, stream):
    draw = random.Random(f"{style} {stream}")

    def anywhere(frames):
        data = b"".join(frames)
        return data[: draw.randrange(len(frames[0]), len(data))] if len(frames) > 1 else data

    stage, traffic = staged(stack, real, 3), Traffic(llama, draw, range(12, 48))
    for _ in range(5):
        ask = traffic.ask(style, stream)
        stage.cuts = [draw.choice([anywhere, anywhere, after(1)]) for _ in range(3 if stream else 2)]
        assert not difference(answer(stage.router, ask), answer(llama, ask)), ask
    assert count(stage.router, "resumed_total") >= 5
    assert count(stage.router, "kept_bytes") == count(stage.router, "instance_load") == 0


@pytest.mark.parametrize("fields", [{"max_tokens": 0}, {"max_tokens": 3, "n": 2}])
def test_a_list_of_scored_prompts_may_be_cut_at_any_frame(stack, real, llama, fields):
    ask = Ask(COMPLETIONS, {**SHORT, "prompt": ["Hi there", "Bye now"], "echo": True, **fields})
    stage, wanted, sizes = staged(stack, real), answer(llama, ask), []
    stage.cuts = [lambda frames: sizes.append(len(frames)) or b""]
    assert answer(stage.router, ask) == wanted
    for kept in range(1, sizes[0]):
        stage.cuts = [after(kept)]
        assert answer(stage.router, ask) == wanted, kept


def test_the_router_assigns_the_seed_and_the_first_instance_all_else(stack):
    server = stack.enter_context(overheard(MODEL, "--enable-prompt-tokens-details"))
    stage = staged(stack, server)
    body = {"messages": [{"role": "user", "content": "Hi " * 30}], "max_tokens": 12, "ignore_eos": True}
    # This template renders another prompt each second.
    body |= {"chat_template": "{{ strftime_now('%S') ~ messages[0].content }}", "temperature": 5}
    ask = Ask(CHAT, {**body, "stream": True, "stream_options": {}, "return_token_ids": True})
    first = []
    stage.cuts = [lambda frames: first.extend(frames) or time.sleep(1.1) or b"".join(frames[:4])]
    reply = list(pieces(stage.router, ask))
    ages = [choice["arrival_time"] for piece in reply for choice in piece["choices"]]
    assert ages[-1] > 1.1
    uncut = [json.loads(event) for frame in first for event in frame.split(b"data: ")[1:] if b"{" in event]
    assert reply[-1]["usage"]["prompt_tokens_details"] == {"cached_tokens": 0}
    assert outcome(reply) == outcome(uncut)
    answer(stage.router, ask)
    seeds = [handover["seed"] for handover in stage.handovers]
    assert seeds[0] == seeds[1] != seeds[2]


def test_a_client_can_neither_forge_notes_nor_see_them(stack, real, llama):
    stage = staged(stack, real, 1)
    wanted = answer(llama, STREAM)
    assert answer(stage.router, STREAM) == wanted
    proof = stage.mocks[0].seen[0].headers["X-Baton-Handover"]
    notes = [{"id": "forged", "created": 1, "prompts": [[5]]}]
    forged = {**SHORT, "baton_handover": {"seed": 1, "age": 0, "notes": notes}}
    assert "cmpl-forged" in real.request("POST", COMPLETIONS, forged, {"X-Baton-Handover": proof}).text

    assert answer(real, Ask(COMPLETIONS, forged)) == wanted
    for guess in "", "0" * 64, real.about["instance_id"]:
        assert real.request("POST", COMPLETIONS, forged, {"X-Baton-Handover": guess}).status == 403
    reply = stage.router.request("POST", COMPLETIONS, forged, {"X-Baton-Handover": proof})
    assert outcome(reply.events()) == wanted and "forged" not in reply.text
    shown = str(reply.headers) + stage.router.get("/metrics").text + stage.router.log + real.log
    assert not any(secret in shown for secret in (proof, real.about["handover_key"], "baton-frames"))

    for bad in [0, 0, "", [9999]], [0, 1, "", []], [1, 0, "", []], [0, 0, "longer than a token", [5]], [0]:
        forged["baton_handover"]["notes"] = [*notes, bad]
        assert real.request("POST", COMPLETIONS, forged, {"X-Baton-Handover": proof}).status == 400


def last_error(router, body=SHORT):
    reply = router.post(COMPLETIONS, body)
    return (reply.events()[-1] if reply.status == 200 else reply.json())["error"]


@pytest.mark.parametrize(
    "cuts, attempts",
    [([after(2)] + [after(0)] * 9, 3), ([after(1)] * 20, 10), ([after(0, b"503 0 3\nbye")] * 20, 9)],
)
def test_a_request_that_ends_instance_after_instance_is_stopped(stack, real, cuts, attempts):
    stage = staged(stack, real, 10)
    stage.cuts = list(cuts)
    assert "so many instances have ended under this request" in last_error(stage.router)["message"]
    assert (len(stage.handovers), count(stage.router, "stopped_total")) == (attempts, 1)


@pytest.mark.parametrize("stream", [True, False])
def test_a_requests_own_failure_is_not_handed_over(stack, real, llama, stream):
    stage = staged(stack, real)
    stuck = {**SHORT, "stream": stream, "bad_words": ["xx"]}
    stuck["allowed_token_ids"] = llama.call("/tokenize", prompt="x", add_special_tokens=False)["tokens"]
    assert last_error(stage.router, stuck) == last_error(llama, stuck)
    assert len(stage.handovers) == 1


@pytest.mark.parametrize("ending", [b"502 0 13\na rank failed", b"what?\n"])
def test_a_request_leaves_an_engine_that_has_failed_or_talks_nonsense(stack, real, llama, ending):
    stage = staged(stack, real)
    stage.cuts = [after(3, ending)]
    assert answer(stage.router, STREAM) == answer(llama, STREAM)


def test_equal_numerics_are_preferred_and_a_crossing_is_counted(stack, real):
    stage = Stage(stack, "--policy", "round_robin")
    _, unlike, alike = stage.add(real), stage.add(real, numerics_id="other"), stage.add(real)
    stage.cuts = [after(3)]
    answer(stage.router, STREAM)
    assert (len(alike.seen), len(unlike.seen), count(stage.router, "numerics_crossings_total")) == (1, 0, 0)
    stage.cuts = [after(3)]
    answer(stage.router, STREAM)
    assert (len(unlike.seen), count(stage.router, "numerics_crossings_total")) == (1, 1)
    stage.router.wait_for_log(f"has moved from {unlike.name} to .* different numerics ids")


def test_an_older_instance_takes_only_replies_that_have_not_begun(stack, real, llama):
    stage = Stage(stack, "--policy", "round_robin")
    stage.add(real)
    older = stage.add(real, handover_key=None)
    whole = Ask(COMPLETIONS, {**SHORT, "stream": False})
    stage.cuts = [after(1)]
    assert answer(stage.router, whole) == answer(llama, whole)
    assert json.loads(older.seen[0].body) == whole.body and "X-Baton-Handover" not in older.seen[0].headers
    stage.router.wait_for_instances(mixed=2)
    stage.cuts = [after(3)]
    assert answer(stage.router, STREAM) == answer(llama, STREAM)
    assert len(older.seen) == 1


def test_an_instance_that_refuses_a_handover_is_passed_over_or_named(stack, real):
    small = stack.enter_context(overheard(MODEL, "--max-model-len", 16))
    stage = Stage(stack, "--policy", "round_robin", "--failover-wait-secs", 0)
    _, restarted, _ = stage.add(real), stage.add(real, handover_key="stale"), stage.add(small)
    stage.cuts = [after(3)]
    error = last_error(stage.router)
    assert "maximum context length is 16" in error["message"] and len(restarted.seen) == 1


def freeze_in_mid_stream(router, servers, ask):
    """Returns the instance whose workers are now stopped, and a function that reads the rest of the reply."""
    workers = {pid: server for server in servers for pid in server.worker_pids()}
    stream = pieces(router, ask)
    first = next(stream)
    for pid in workers:  # before anything else, since the reply is soon over
        os.kill(pid, signal.SIGSTOP)
    (victim,) = [server for server in servers if server.metric("vllm:num_requests_running")]
    for pid, server in workers.items():
        if server is not victim:
            os.kill(pid, signal.SIGCONT)
    return victim, lambda: outcome([first, *stream])


@pytest.fixture(scope="module")
def long_answer(llama):
    return answer(llama, Ask(COMPLETIONS, LONG))


@pytest.mark.parametrize(
    "how, role, flags",
    [
        (signal.SIGKILL, "mixed", ()),
        (signal.SIGTERM, "mixed", ("-dp", 2)),
        (signal.SIGSTOP, "mixed", ()),
        (signal.SIGKILL, "decode", ()),
    ],
)
def test_a_stream_outlives_its_instance(stack, long_answer, how, role, flags):
    split = ["--splitwise"] * (role == "decode")
    checks = ("--health-check-interval-secs", 0.1, "--health-check-timeout-secs", 1) * (how == signal.SIGSTOP)
    router = stack.enter_context(Router(*split, *checks))
    shared = (*LIGHT, "--router", router.url, *flags)
    roles = [role, role] + ["prefill"] * len(split)
    servers = [stack.enter_context(Instance(MODEL, one, *shared)) for one in roles]
    router.wait_for_instances(**{role: 4 if flags else 2, "prefill": len(split)})
    victim, rest = freeze_in_mid_stream(router, servers[:2], Ask(COMPLETIONS, LONG))
    stack.callback(victim.stop, signal.SIGKILL)
    os.kill(victim.pid, how)
    assert not difference(rest(), long_answer)
    assert count(router, "resumed_total") >= 1
    (heir,) = set(servers[:2]) - {victim}
    assert 0 < heir.metric("vllm:generation_tokens_total") < LONG["max_tokens"]
    assert not split or heir.metric(BYTES) > 0


def test_with_no_instance_left_a_stream_waits_for_one(stack, long_answer):
    router = stack.enter_context(Router("--failover-wait-secs", PATIENCE))
    server = stack.enter_context(Server(MODEL, *LIGHT, "--router", router.url))
    router.wait_for_instances(mixed=1)
    _, rest = freeze_in_mid_stream(router, [server], Ask(COMPLETIONS, LONG))
    server.stop(signal.SIGKILL)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(rest)
        wait_until(lambda: count(router, "waiting_requests") == 1, "the request to wait")
        stack.enter_context(Server(MODEL, *LIGHT, "--router", router.url, "--port", server.port))
        assert not difference(reply.result(), long_answer)


@pytest.mark.parametrize("stream", [True, False])
def test_the_wait_for_an_instance_is_bounded(stack, real, stream):
    stage = staged(stack, real, 1, ["--failover-wait-secs", 0.2])
    stage.cuts = [lambda frames: setattr(stage.mocks[0], "health", 503) or frames[0]]
    error = last_error(stage.router, {**SHORT, "stream": stream})
    assert error["code"] == 503
    assert f"instance {stage.mocks[0].name} failed" in error["message"]
    assert "no instance took the request over in 0.2 s (--failover-wait-secs)" in error["message"]
    assert count(stage.router, "waiting_requests") == count(stage.router, "kept_bytes") == 0
