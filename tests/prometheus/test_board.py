"""Runs the Grafana board's queries in a real Prometheus that scrapes a fleet under traffic."""

import contextlib
import http.client
import json
import math
import os
import re
import signal
import threading
import urllib.parse
import uuid

import pytest

from checkpoints import MODELS
from fleet import free_port, start_pair
from observed import BOARD, QUERIES
from server import Process, wait_until

PROGRAM = os.environ.get("PROMETHEUS", "prometheus")
DRAFTING = ("--speculative-config", '{"method": "ngram", "adaptive": false}')


def keep_busy(server, done):
    while not done.wait(0.05):
        server.complete(
            [5, 6, 7] * 20, max_tokens=60, temperature=0, ignore_eos=True, cache_salt=uuid.uuid4().hex
        )


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Calls Prometheus's API with Grafana's variables filled in."""
    folder, port, done = tmp_path_factory.mktemp("prometheus"), free_port(), threading.Event()

    def ask(route, name, expression):
        filled = re.sub(r"\$(job|instance)", ".+", expression).replace("$__rate_interval", "10s")
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("GET", f"/api/v1/{route}?{urllib.parse.urlencode({name: filled})}")
            reply = json.load(connection.getresponse())
        assert reply["status"] == "success", reply
        return reply["data"]

    with contextlib.ExitStack() as stack:
        pair = stack.enter_context(start_pair(MODELS / "llama", decode=DRAFTING, router=True))
        targets = [f"{server.host}:{server.port}" for server in (pair.front, pair.prefill, pair.decode)]
        job = {"job_name": "baton", "scrape_interval": "500ms", "static_configs": [{"targets": targets}]}
        (folder / "config.yml").write_text(json.dumps({"scrape_configs": [job]}))
        flags = [f"--config.file={folder}/config.yml", f"--storage.tsdb.path={folder}/data"]
        prometheus = Process([PROGRAM, *flags, f"--web.listen-address=127.0.0.1:{port}"])
        stack.callback(prometheus.stop, signal.SIGKILL)
        traffic = threading.Thread(target=keep_busy, args=(pair.front, done))
        traffic.start()
        stack.callback(traffic.join)
        stack.callback(done.set)
        prometheus.wait_for_log("Server is ready to receive web requests")
        scraped = "count(sum_over_time(up[1m]) >= 6) == 3"
        wait_until(lambda: ask("query", "query", scraped)["result"], "six scrapes of each", 120)
        yield ask


@pytest.mark.parametrize("query", QUERIES, ids=lambda query: re.findall(r"\w+:(\w+)", query["expr"])[0])
def test_a_query_gives_numbers_with_the_labels_of_its_legend(ask, query):
    series = ask("query", "query", query["expr"])["result"]
    values = [float(one["value"][1]) for one in series]
    assert values and all(math.isfinite(value) and value >= 0 for value in values), series
    shown = set(re.findall(r"{{(\w+)}}", query.get("legendFormat", "")))
    assert all(shown <= one["metric"].keys() for one in series)
    if re.search(r"(generation_tokens|prompt_tokens|bytes|busy_seconds)_total|_bucket", query["expr"]):
        assert max(values) > 0


def test_the_variables_offer_the_job_and_every_process(ask):
    found = {}
    for variable in BOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found[label] = len(ask(f"label/{label}/values", "match[]", selector))
    assert found == {"job": 1, "instance": 3}
