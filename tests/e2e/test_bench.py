"""`baton bench`, on the tiny checkpoints and against a mock of another server. No speed is asserted."""

import contextlib
import json
import math
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest

from checkpoints import MODELS, copy_model
from gpu import needs_plugin, needs_simulator
from outputs import generate
from server import BATON, ROOT, Process

GIVEN_LIMITS = ("--bandwidth", 1, "--peak", 10)
SHORT = ("--rounds", 1, "--workloads", "decode:1x4+3")


def bench(*flags):
    process = Process([BATON, "bench", *flags])
    try:
        return process.wait(), process.log
    finally:
        process.stop(signal.SIGKILL)


def report(*flags):
    status, log = bench(*flags, "--json")
    assert status == 0, log
    return json.loads(next(line for line in log.splitlines() if line.startswith("{")))


def honest(body):
    usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": body["max_tokens"]}
    if not body["stream"]:
        return 200, [json.dumps({"usage": usage})]
    events = [{"choices": [{"text": "a"}]}] * body["max_tokens"]
    events.append({"choices": [{"text": "", "finish_reason": "length"}], "usage": usage})
    return 200, [f"data: {json.dumps(event)}\r\n\r\n" for event in events] + ["data: [DONE]\r\n\r\n"]


@contextlib.contextmanager
def mock(answer=honest, models=("m",)):
    """Yields a URL. `answer` maps a request's body to a status and the pieces of a reply."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status, pieces):
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.end_headers()
                for piece in pieces:
                    self.wfile.write(piece.encode())

        def do_GET(self):
            self.reply(200, [json.dumps({"data": [{"id": name} for name in models]})])

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.reply(*answer({**body, "authorization": self.headers["Authorization"]}))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_every_workload_runs_on_its_own_server_and_another_and_is_plotted(llama, tmp_path):
    sizes = "prefill:1x32+1,decode:1x4+8,serve:3x8+4,prefix:3x40+4,long:1x64+8,poisson:4x8+4"
    flags = ["--workloads", sizes, "--rounds", 2, "--request-rate", 200, "--url", f"<other>={llama.url}/v1"]
    before = llama.metric("vllm:generation_tokens_total")
    found = report(MODELS / "llama", *flags, *GIVEN_LIMITS)
    assert llama.metric("vllm:generation_tokens_total") - before == 1 + 2 * (1 + 8 + 12 + 12 + 8 + 16)
    assert [figure["unit"] for figure in found["figures"]] == ["tokens/s"] * 6 + ["ms"] * 6
    for figure in found["figures"]:
        assert list(figure["servers"]) == ["baton", "<other>"]
        assert all(
            len(result["rounds"]) == 2 and result["limit"] > 0 for result in figure["servers"].values()
        )

    (tmp_path / "report.json").write_text(json.dumps(found))
    svg = subprocess.check_output([sys.executable, ROOT / "tests/bench/plot.py", tmp_path / "report.json"])
    assert "<other>" in ElementTree.fromstring(svg).itertext()


def test_limits_are_measured_for_the_path_in_use():
    status, log = bench(MODELS / "llama", *SHORT)
    assert status == 0, log
    if "on cpu portable with" in log:
        assert "No limits were measured" in log
    else:
        assert "Limits: reads" in log and "; int8 " in log and "% |" in log


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_profile_and_the_limits_count_what_the_config_says(ranks):
    config = json.loads((MODELS / "qwen3/config.json").read_text())
    hidden, layers, vocabulary = config["hidden_size"], config["num_hidden_layers"], config["vocab_size"]
    queries, keys = (config["head_dim"] * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    weights = hidden * (layers * (2 * queries + 2 * keys + 3 * config["intermediate_size"]) + vocabulary)
    flags = ["--workloads", "decode:1x4+2", "--rounds", 1, "--profile", "-tp", ranks]
    found = report(MODELS / "qwen3", *flags, "--bandwidth", 1e9, "--peak", 1)
    assert found["server"]["kv_bytes_a_token"] == layers * 2 * keys * 4
    assert found["server"]["memory_bytes"] > found["server"]["weight_bytes"] >= 4 * weights

    prompt, decode = found["profiles"]["decode:1x4+2"]
    assert [(steps["steps"], steps["rows"]) for steps in (prompt, decode)] == [(1, 4), (1, 1)]
    assert {"attention", "lm_head", "norm", "exchange", "sampling", "between steps"} < set(decode["parts"])
    assert math.isclose(
        decode["microseconds"], sum(part["microseconds"] for part in decode["parts"].values())
    )
    both_steps = 2 * (5 * weights - 3 * hidden * vocabulary) + 4 * layers * queries * 15
    assert math.isclose(found["figures"][0]["servers"]["baton"]["limit"], 2 / (both_steps / 1e9))
    if ranks == 1:
        counted = sum(part["operations"] for part in decode["parts"].values())
        assert counted == 2 * weights + 4 * layers * queries * 5


def test_an_embedding_that_is_not_the_head_does_not_count_as_read(tmp_path):
    folders = [copy_model("llama", tmp_path, {"tie_word_embeddings": tied}) for tied in (True, False)]
    flags = ["--load-format", "dummy", "--dtype", "float32", *SHORT, *GIVEN_LIMITS]
    tied, untied = (report(folder, *flags)["server"]["weight_bytes"] for folder in folders)
    assert untied == pytest.approx(tied, abs=256)


def test_profiling_changes_no_bit(serve, llama):
    profiled, prompts = serve("llama", "--profile-steps", "-tp", 2), [[5, 6, 7], [8] * 20]
    assert generate(profiled, prompts, max_tokens=8) == generate(llama, prompts, max_tokens=8)
    profiled.wait_for_log(r'\[rank 0\] step profile \{"rows"')


def test_servers_take_turns_with_fresh_ids():
    seen = []

    def noting(name):
        return lambda body: seen.append((name, body)) or honest(body)

    with mock(noting("a")) as a, mock(noting("b")) as b:
        flags = ["--workloads", "decode:1x9+5", "--rounds", 2, "--api-key", "k", "--vocabulary", 50]
        found = report("--url", f"a={a}", "--url", f"b={b}", *flags)
    assert "".join(name for name, _ in seen[2:]) == "abba"
    assert len({tuple(body["prompt"]) for _, body in seen}) == 6
    for _, body in seen[2:]:
        assert len(body["prompt"]) == 9 and max(body["prompt"]) < 50
        wanted = {
            "model": "m",
            "max_tokens": 5,
            "temperature": 0,
            "ignore_eos": True,
            "authorization": "Bearer k",
        }
        assert wanted.items() < body.items()
    assert found["limits"] is None and found["figures"][0]["servers"]["a"]["share"] is None


def test_requests_are_open_at_once():
    together = threading.Barrier(5, timeout=60)

    def gathering(body):
        if body["max_tokens"] == 6:
            together.wait()
        return honest(body)

    with mock(gathering) as url:
        assert bench("--url", url, "--workloads", "serve:5x4+6", "--rounds", 1)[0] == 0


def test_an_event_counts_when_its_last_byte_comes():
    def late(pieces):
        yield pieces[0][:9]
        time.sleep(0.2)
        yield from [pieces[0][9:], *pieces[1:]]

    with mock(lambda body: (200, late(honest(body)[1]))) as url:
        found = report("--url", url, "--workloads", "poisson:1x4+3", "--rounds", 1)
    assert next(iter(found["figures"][0]["servers"].values()))["median"] >= 200


def only_streams(answer):
    return lambda body: answer(body) if body["stream"] else honest(body)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda body: honest({**body, "max_tokens": 2}), "was asked for 3 tokens after 4"),
        (lambda body: honest({**body, "prompt": [1, *body["prompt"]]}), '"prompt_tokens":5'),
        (lambda body: (200, ["{}"]), "its usage is null"),
        (lambda body: (200, ["<html>\x1b"]), r'something other than JSON: "<html>\u001b"'),
        (lambda body: (429, ["slow down"]), 'status 429: "slow down"'),
        (only_streams(lambda body: (200, honest(body)[1][:2])), "its usage is null"),
        (only_streams(lambda body: (200, honest(body)[1][3:])), "did not stream its tokens"),
        (only_streams(lambda body: (200, ['data: {"error": "lost"}\n\n'])), "failed in mid-stream"),
    ],
)
def test_a_server_that_does_other_work_gets_no_figure(answer, message):
    with mock(answer) as url:
        status, log = bench("--url", f"peer={url}", "--workloads", "long:1x4+3")
    assert status == 1 and f"peer ({url}/v1/completions)" in log and message in log
    assert "tokens/s" not in log


def test_a_server_that_is_absent_silent_or_empty_is_named():
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        assert f"({url}/v1/models) gave no reply" in bench(MODELS / "llama", "--url", url)[1]
        port.listen()
        assert "did not answer in time" in bench("--url", url, "--timeout", 0.1)[1]
    with mock(models=()) as url:
        assert "lists no model" in bench("--url", url)[1]


def test_a_server_that_cannot_start_or_is_too_short_says_why(tmp_path):
    status, log = bench(tmp_path)
    assert status == 1 and "config.json" in log and "the server did not start" in log
    status, log = bench(MODELS / "llama", "--max-model-len", 100)
    assert status == 2 and "prefill takes 513 tokens, and the model's length is 100" in log


def test_its_server_ends_when_it_is_killed():
    process = Process([BATON, "bench", MODELS / "llama", *SHORT, "--rounds", 1000])
    try:
        process.wait_for_log("round 1 of")
        assert process.worker_pids()
    finally:
        process.stop(signal.SIGKILL)  # fails if anything stays behind


@needs_plugin
@needs_simulator
def test_a_gpu_is_profiled_and_gets_no_made_up_limits(tmp_path):
    flags = ["--device", "cuda", "--profile", "--workloads", "decode:1x4+4", "--rounds", 1]
    env = {"BATON_BUILD": BATON.parent, "XDG_CACHE_HOME": tmp_path, "CUDA_VISIBLE_DEVICES": None}
    command = ["bash", ROOT / "tests/on-simulator", BATON, "bench", MODELS / "llama-biased", *flags]
    process = Process(command, env)
    try:
        assert process.wait() == 0, process.log
    finally:
        process.stop(signal.SIGKILL)
    assert "on cuda sm_" in process.log and "No limits were measured" in process.log
    assert "| attention " in process.log.partition("3 decode steps")[2]
    assert "simulator:" not in process.log
