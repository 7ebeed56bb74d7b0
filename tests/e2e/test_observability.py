"""Logs, request ids, the timeline, the Grafana board's names and the page's delivery."""

import base64
import hashlib
import os
import re
import signal
import time
from datetime import datetime

import pytest

from checkpoints import MODELS
from fleet import Router, start_pair
from mpi_job import Job, assert_plain_bits, what_is_missing
from observed import BOARD, QUERIES, await_records, await_slices, records, slices
from outputs import random_ids
from server import Server, refusal, wait_until

LLAMA = MODELS / "llama"
LOGGED = ("--log-format", "json", "--enable-log-requests")
SECRET = "Nobody may read this prompt in a log. " * 3


@pytest.fixture(scope="module")
def timeline(tmp_path_factory):
    return tmp_path_factory.mktemp("timeline") / "fleet.json"


@pytest.fixture(scope="module")
def fleet(timeline):
    """A router, a prefill instance of two ranks and a decode instance, which share one timeline."""
    flags = (*LOGGED, "--timeline", timeline)
    with Router("--splitwise", *flags) as router:
        joining = ("--router", f"{router.host}:{router.port}", "--log-level", "debug")
        with start_pair(LLAMA, *flags, *joining, prefill=["-tp", 2]) as pair:
            router.wait_for_instances(prefill=1, decode=1)
            pair.front = router
            yield pair


def complete(server, headers=None, **fields):
    body = {"model": server.model, "prompt": SECRET, "max_tokens": 5, "ignore_eos": True, **fields}
    return server.request("POST", "/v1/completions", body, headers)


@pytest.mark.parametrize(
    ("headers", "fields", "given"),
    [
        ({}, {}, None),
        ({"X-Request-Id": "from-header"}, {"request_id": "loses"}, "from-header"),
        ({}, {"request_id": 'a"b\\\n\x1b\u2028\x85 é}', "stream": True}, 'a"b\\\n\x1b\u2028\x85 é}'),
    ],
)
def test_one_id_is_in_the_three_logs_and_the_timeline(fleet, timeline, headers, fields, given):
    reply = complete(fleet.front, headers, cache_salt=repr(given), **fields)
    request_id = given or reply.headers["X-Request-Id"]
    ((routed,), (prefilled,), (decoded,)) = (
        await_records(server, event="request", request_id=request_id)
        for server in (fleet.front, fleet.prefill, fleet.decode)
    )
    assert (routed["outcome"], routed["status"], routed["attempts"]) == ("answered", 200, 1)
    assert routed["instance"] == f"{fleet.decode.host}:{fleet.decode.port}"
    tokens = fleet.front.call("/tokenize", prompt=SECRET)["count"]
    assert (prefilled["outcome"], prefilled["prompt_tokens"]) == ("done", tokens)
    assert (decoded["outcome"], decoded["prompt_tokens"], decoded["generated_tokens"]) == (
        "length",
        tokens,
        5,
    )
    assert decoded["queue_seconds"] <= decoded["first_token_seconds"] <= decoded["seconds"]
    assert abs(datetime.fromisoformat(decoded["time"].replace("Z", "+00:00")).timestamp() - time.time()) < 300

    route, request, wait, prefill = (
        await_slices(timeline, name, request_id=request_id)[0]
        for name in ("route", "request", "await prefill", "prefill")
    )
    assert [one.process.split(" (")[0] for one in (route, request, prefill)] == [
        "router",
        "decode engine",
        "prefill engine",
    ]
    assert route.holds(request) and request.holds(wait) and wait.begin <= prefill.begin <= wait.end
    lease = [prefill.args["lease"]]
    sent, received = (await_slices(timeline, name, 2, leases=lease) for name in ("send KV", "receive KV"))
    assert len({one.process for one in sent}) == 2
    assert sum(one.args["bytes"] for one in sent) == sum(one.args["bytes"] for one in received) > 0
    assert all(wait.holds(one) for one in received)
    for text in fleet.front.log, fleet.prefill.log, fleet.decode.log, timeline.read_text():
        assert "Nobody" not in text


def test_ranks_write_json_and_meet_in_their_exchanges(fleet, timeline):
    complete(fleet.front, cache_salt="exchanges")
    assert {line["process"] for line in records(fleet.prefill)} == {"engine", "rank 0", "rank 1"}
    step = max(
        await_slices(timeline, "step"), key=lambda one: (one.process.startswith("prefill"), one.args["rows"])
    )

    def of_both_ranks():
        steps = [one for one in slices(timeline, "step", **step.args) if one.process.startswith("prefill")]
        return len(steps) == 2 and steps

    first, second = (
        [one for one in slices(timeline, "exchange") if one.process == own.process and own.holds(one)]
        for own in wait_until(of_both_ranks, "both ranks' step")
    )
    assert len(first) >= 4
    for one, other in zip(first, second, strict=True):  # neither leaves before the other has come
        assert max(one.begin, other.begin) <= min(one.end, other.end) + 2


def test_being_observed_changes_no_bit(fleet):
    assert_plain_bits(fleet.front)


def test_a_request_that_the_router_cannot_place_has_its_id_and_its_line():
    with Router("--enable-log-requests") as router:
        reply = router.post("/v1/completions", {"prompt": "x"})
        assert reply.status == 503
        router.wait_for_log(
            rf'request "{reply.headers["X-Request-Id"]}" left the router \(no_instance, 503\)'
        )


def test_each_replica_logs_its_throughput_and_is_silent_while_idle(serve):
    server = serve("llama", "-dp", 2, "--log-format", "json", "--log-stats-interval", 0.1)
    time.sleep(0.4)
    assert not records(server, event="stats")
    for seed in range(8):
        server.complete(random_ids(40, seed), max_tokens=30, ignore_eos=True)

    def logged(kind, **replica):
        lines = records(server, event="stats", **replica)
        return round(sum(line[f"{kind}_tokens_per_second"] * line["seconds"] for line in lines))

    wait_until(lambda: logged("generation") == 8 * 30, "the lines to add up")
    assert logged("prompt") == 8 * 40
    for replica in 0, 1:
        counted = re.search(
            rf'generation_tokens_total{{engine="{replica}".* (\S+)', server.get("/metrics").text
        )
        assert logged("generation", replica=replica) == float(counted[1]) > 0
    time.sleep(0.4)
    settled = server.log
    time.sleep(0.6)
    assert server.log == settled
    assert not records(server, event="request")
    assert "<title>baton</title>" in server.get("/").text


def test_the_timeline_outlasts_a_replaced_worker_and_a_killed_server(serve, tmp_path):
    path = tmp_path / "timeline.json"
    flags = ("--timeline", path, "--log-stats-interval", 0.01, "--disable-log-stats")
    server = serve("llama", *flags, "--enable-log-requests", "--disable-log-requests")
    complete(server, request_id="before")
    await_slices(path, "step", 5)
    os.kill(server.worker_pids()[0], signal.SIGKILL)
    complete(server, request_id="after")
    await_slices(path, "replace workers")
    await_slices(path, "request", request_id="after")
    wait_until(lambda: len({one.process for one in slices(path, "step")}) == 2, "the new worker's steps")
    assert server.metric("baton:workers_ready") == server.metric("baton:workers") == 1
    assert server.metric("baton:worker_busy_seconds_total") > 0
    server.stop(signal.SIGKILL)
    assert "tokens/s" not in server.log and "before" not in server.log

    with path.open("a") as file:
        file.write('{"ph":"X","name":"cut off by the ki')
    restarted = serve("llama", "--timeline", path)
    complete(restarted, request_id="restarted")
    restarted.stop()
    assert [one.args["request_id"] for one in slices(path, "request")] == ["before", "after", "restarted"]


@pytest.mark.skipif(bool(what_is_missing()), reason=what_is_missing() or "")
def test_the_ranks_of_a_job_write_json_and_the_timeline(tmp_path):
    with Job(LLAMA, *LOGGED, "--timeline", tmp_path / "job.json", ranks=2) as job:
        complete(job)
        wait_until(
            lambda: len({one.process for one in slices(tmp_path / "job.json", "exchange")}) == 2, "both"
        )
        assert {line["process"] for line in records(job)} == {"engine", "rank 0", "rank 1"}


def test_bad_values_are_refused_and_another_file_is_left_alone(tmp_path):
    notes = tmp_path / "notes.json"
    notes.write_text("[\n1]")
    assert "holds something other than a timeline" in refusal(LLAMA, "--timeline", notes)
    assert notes.read_text() == "[\n1]"
    assert "No such file or directory" in refusal(LLAMA, "--timeline", tmp_path / "no/file")
    assert "--log-format is 'xml'" in refusal(LLAMA, "--log-format", "xml")
    assert "--log-stats-interval is -1" in refusal(LLAMA, "--log-stats-interval=-1")


def test_the_board_asks_only_for_metrics_and_labels_that_exist(fleet):
    text = "".join(server.get("/metrics").text for server in (fleet.front, fleet.prefill, fleet.decode))
    labels_of = {
        name: {"job", "instance", *re.findall(r'(\w+)="', labels)}  # Prometheus adds the first two
        for name, labels in re.findall(r"^([\w:]+)(\S*)", text, re.MULTILINE)
    }
    variables = [{"expr": variable["query"]} for variable in BOARD["templating"]["list"][1:]]
    for query in QUERIES + variables:
        names = re.findall(r"\w+:\w+", query["expr"])
        groups = [
            label for group in re.findall(r"by \((.*?)\)", query["expr"]) for label in group.split(", ")
        ]
        shown = re.findall(r"{{(\w+)}}", query.get("legendFormat", ""))
        used = {*re.findall(r'(\w+)=~?"', query["expr"]), *groups, *shown} - {"__name__"}
        assert names and all(used <= labels_of[name] for name in names), query


def test_the_router_passes_on_the_metrics_of_its_own_instances_alone(fleet, llama):
    reply = fleet.front.get(f"/metrics?instance={fleet.prefill.host}%3A{fleet.prefill.port}")
    assert 'baton:workers{device="cpu",engine="0",role="prefill"} 2.0' in reply.text
    assert "baton:kv_transfer_seconds_sum" in reply.text
    for other in f"{llama.host}:{llama.port}", "", "%", "%zz%3":
        assert fleet.front.get(f"/metrics?instance={other}").status == 404


def test_the_page_is_one_file_whose_policy_allows_only_its_own_script_and_style(fleet, llama: Server):
    page = llama.get("/")
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    policy = dict(rule.split(" ", 1) for rule in page.headers["Content-Security-Policy"].split("; "))
    assert (policy["default-src"], policy["connect-src"]) == ("'none'", "'self'")
    for tag in "script", "style":
        (inline,) = re.findall(rf"<{tag}.*?>(.+?)</{tag}>", page.text, re.DOTALL)
        digest = base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()
        assert policy[f"{tag}-src"] == f"'sha256-{digest}'"
    assert not re.search(r'(src|href)="(?!data:)', page.text)
    assert fleet.front.get("/").text == page.text
