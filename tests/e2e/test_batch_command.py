"""`baton batch`: the server's bits, bad lines, files as people save them, and runs that are cut short."""

import json
import random
import signal
import threading

import pytest

from checkpoints import MODELS
from mock_instance import MockApi
from server import BATON, PATIENCE, ROOT, Process, wait_until
from terminal import Terminal, run


def request(name, url="/v1/completions", **body):
    return json.dumps({"custom_id": name, "method": "POST", "url": url, "body": body}, ensure_ascii=False)


def numbered(count):
    return [request(f"r{index}", prompt=f"é {index}") for index in range(count)]


def echo(call, body):
    call.reply(200, json.dumps({"model": "m", "said": body["prompt"]}).encode())


class Batch:
    def __init__(self, folder):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.files = ["-i", self.input, "-o", self.output]

    def write(self, lines):
        self.input.write_bytes("".join(line + "\n" for line in lines).encode(errors="surrogateescape"))

    def run(self, *flags, **options):
        """The exit status and standard error."""
        return run("batch", *self.files, *flags, **options)[::2]

    def count(self):
        return self.output.read_bytes().count(b"\n") if self.output.exists() else 0

    def results(self):
        return [json.loads(line) for line in self.output.read_bytes().splitlines()]

    def column(self, key):
        return [result[key] for result in self.results()]

    def bodies(self):
        return [response["body"] for response in self.column("response")]


@pytest.fixture
def batch(tmp_path):
    return Batch(tmp_path)


@pytest.fixture
def api():
    with MockApi(echo) as api:
        yield api


def test_each_route_gives_the_servers_bits(batch, llama):
    lines = (ROOT / "launch/examples/batch.jsonl").read_text().splitlines()
    lines += [request(f"{seed}", prompt=[5, seed], seed=seed, logprobs=2, n=2) for seed in range(20)]
    batch.write(lines)
    status, err = batch.run(MODELS / "llama", "-tp", 2)
    assert status == 0 and "23 succeeded, 0 failed" in err, err
    for line, result in zip(map(json.loads, lines), batch.results(), strict=True):
        response = result["response"]
        assert (result["custom_id"], result["error"], response["status_code"]) == (
            line["custom_id"],
            None,
            200,
        )
        wanted = llama.request(
            "POST", line["url"], line["body"], {"X-Request-Id": response["request_id"]}
        ).json()
        times = dict.fromkeys(["created", "created_at", "completed_at"])
        assert response["body"] | times == wanted | times


def test_embeddings_are_the_servers(batch, serve):
    server = serve("llama", "--convert", "embed")
    batch.write([request("e", "/v1/embeddings", input=["a", "bc"])])
    assert batch.run("--url", server.url, "--seed", 1)[0] == 0
    assert batch.bodies()[0]["data"] == server.call("/v1/embeddings", input=["a", "bc"])["data"]


def test_a_bad_line_fails_alone_and_can_be_mended(batch, llama):
    bad = [
        ('{"custom_id": "cut', "invalid_json_line"),
        ("[]", "invalid_json_line"),
        (request("latin", prompt="caf\udce9"), "invalid_json_line"),
        (request(None, prompt="a"), "invalid_custom_id"),
        (request(None, prompt="a"), "invalid_custom_id"),
        (request("first", prompt="b"), "duplicate_custom_id"),
        (request("get", prompt="a").replace("POST", "GET"), "invalid_method"),
        (request("route", "/v1/sleep"), "invalid_url"),
        ('{"custom_id": "bare", "url": "/v1/completions"}', "invalid_body"),
        (request("stream", prompt="a", stream=True), "invalid_body"),
        (request("huge", prompt="a" * 2**24), "line_too_long"),
    ]
    lines = [
        request("first", prompt="a"),
        "",
        *(line for line, _ in bad),
        request("hot", prompt="a", top_p=2),
        request(7, prompt="a"),
    ]
    batch.write(lines)
    status, err = batch.run("--url", llama.url)
    first, *failures, hot, last = batch.results()
    assert status == 3 and "2 succeeded, 12 failed" in err and "line 8: line 1 has the custom_id" in err
    assert [(one["response"], one["error"]["code"], one["error"]["line"]) for one in failures] == [
        (None, code, number) for number, (_, code) in enumerate(bad, 3)
    ]
    assert hot["response"]["status_code"] == 400 and hot["response"]["body"]["error"]["param"] == "top_p"
    assert last["custom_id"] == 7 and last["response"]["status_code"] == 200

    batch.write([lines[0], request("hot", prompt="a"), lines[-1]])
    batch.output.chmod(0o640)
    assert batch.run("--url", llama.url)[0] == 0
    assert batch.results()[:2] == [first, last] and batch.column("custom_id") == ["first", 7, "hot"]
    assert batch.output.stat().st_mode & 0o777 == 0o640 and len(list(batch.output.parent.iterdir())) == 2


def test_a_file_reads_the_same_however_it_was_saved(api):
    lines = [
        *numbered(3),
        request("wide", prompt="😀" * 40000),
    ]  # its characters straddle the reader's pieces
    text = "\n".join(lines) + "\n"
    saved = [text.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")]
    saved += [text.replace("\n", end).encode() for end in ("\r\n", "\r", " \t\n\n", "\n\ufeff")]
    saved += [
        text.rstrip().encode(),
        text.encode() + b"\x1a",
        "\n".join(json.dumps(json.loads(line)) for line in lines).encode(),
    ]
    outputs = {
        run("run-batch", "--url", api.url, "-i", "-", "-o", "-", stdin=content)[:2] for content in saved
    }
    ((status, out),) = outputs
    assert status == 0
    assert [json.loads(line)["response"]["body"]["said"] for line in out.splitlines()] == [
        "é 0",
        "é 1",
        "é 2",
        "😀" * 40000,
    ]


def test_a_file_that_holds_no_request_is_refused_whole(batch, api):
    batch.input.write_text(json.dumps([json.loads(line) for line in numbered(2)], indent=1))
    status, err = batch.run("--url", api.url)
    assert status == 2 and "holds no request (line 1: " in err and not batch.output.exists()
    batch.write([""])
    assert batch.run("--url", api.url)[0] == 0 and batch.results() == []


def test_kills_lose_and_repeat_no_line_and_change_no_seeded_bit(batch, llama):
    batch.write([request(f"r{index}", prompt="a", max_tokens=40, ignore_eos=True) for index in range(60)])
    assert batch.run("--url", llama.url, "--seed", 1)[0] == 0
    wanted = [(result["id"], result["response"]["body"]["choices"]) for result in batch.results()]
    assert len({choices[0]["text"] for _, choices in wanted}) > 50
    batch.output.unlink()
    flags = [MODELS / "llama", "--seed", 1, "--concurrency", 2]
    for goal in (1, 20, 40):
        process = Process([BATON, "batch", *batch.files, *flags])
        try:
            wait_until(lambda goal=goal: batch.count() >= goal, "results")
        finally:
            process.stop(signal.SIGKILL)  # fails if its server stays behind
    assert batch.run(*flags)[0] == 0
    assert [(result["id"], result["response"]["body"]["choices"]) for result in batch.results()] == wanted
    status, err = batch.run(MODELS / "qwen2")
    assert status == 2 and "has results of the model" in err


def test_a_run_goes_on_from_any_byte(batch, api):
    batch.write([*numbered(3), "{", "{", *numbered(5)[2:]])
    assert batch.run("--url", api.url)[0] == 3
    whole, rng = batch.output.read_bytes(), random.Random(1)
    end = whole.index(b"\n")
    for cut in [0, end, end + 1, end + 2, len(whole) - 1, len(whole), *rng.sample(range(20, len(whole)), 6)]:
        batch.output.write_bytes(whole[:cut] + b"\0" * (cut % 2 if cut else 0))
        done, before = whole[:cut].count(b"\n"), len(api.bodies)
        assert batch.run("--url", api.url)[0] == 3
        assert batch.output.read_bytes() == whole
        assert len(api.bodies) - before == sum(error is None for error in batch.column("error")[done:])


def test_what_is_not_its_own_output_is_never_touched(batch, api):
    batch.write(numbered(2))
    assert batch.run("--url", api.url)[0] == 0
    own = batch.output.read_bytes()
    for content, message in [
        (b"{", "is not an output"),
        (batch.input.read_bytes(), "is not an output"),
        (b'{"id":"batch_req_1","custom_id":"r0"}\n', "is not an output"),
        (own + b"my note", "line 3 of"),
        (own + own, "repeats an earlier result"),
    ]:
        batch.output.write_bytes(content)
        status, err = batch.run("--url", api.url, "--retry-failed")
        assert status == 2 and message in err and batch.output.read_bytes() == content
    batch.output.write_bytes(own)
    batch.write([numbered(1)[0], request("r1", prompt="changed")])
    status, err = batch.run("--url", api.url)
    assert status == 2 and '(custom_id "r1")' in err and batch.output.read_bytes() == own
    batch.write(numbered(4)[::-1])
    assert batch.run("--url", api.url)[0] == 0 and batch.column("custom_id") == ["r0", "r1", "r3", "r2"]


def test_a_slow_request_bounds_the_work_ahead_and_a_signal_stops_the_run(batch):
    release, lock, open_now, most = threading.Event(), threading.Lock(), [0], [0]

    def answer(call, body):
        with lock:
            open_now[0] += 1
            most[0] = max(most[0], open_now[0])
        if body["prompt"] == "é 5":
            release.wait(PATIENCE)
        with lock:
            open_now[0] -= 1
        echo(call, body)

    batch.write(numbered(200))
    with MockApi(answer) as api:
        process = Process([BATON, "batch", *batch.files, "--url", api.url, "--concurrency", 3])
        try:
            wait_until(lambda: len(api.bodies) >= 5 + 16 * 3, "the window to fill")
            status, err = batch.run("--url", api.url)
            assert status == 2 and "another run is writing" in err
        finally:
            status = process.stop(signal.SIGTERM)
            release.set()
        assert status == 143 and "5 of 200 results" in process.log and "goes on from there" in process.log
        assert len(api.bodies) == 5 + 16 * 3 and 2 <= most[0] <= 3
        with Terminal("batch", *batch.files, "--url", api.url) as terminal:
            assert terminal.wait() == 0
            assert b"\r[" in terminal.screen and b"/200, 0 failed" in terminal.screen
    assert batch.column("custom_id") == [f"r{index}" for index in range(200)]


def test_a_server_that_is_full_or_away_fails_no_line(batch):
    troubles = {"é 0": [429, 429], "é 1": [503, None], "é 2": [500], "é 3": ["silence"], "é 4": ["html"]}

    def answer(call, body):
        trouble = (troubles.get(body["prompt"]) or [200]).pop()
        acts = {
            200: lambda: echo(call, body),
            None: call.die,
            "silence": call.wait_for_hang_up,
            "html": lambda: call.reply(200, b"<p>"),
        }
        acts.get(trouble, lambda: call.reply(trouble))()

    batch.write(numbered(6))
    with MockApi(answer) as api:
        assert batch.run("--url", api.url, "--request-timeout", 1)[0] == 3
        outcomes = [
            one["error"]["code"] if one["error"] else one["response"]["status_code"]
            for one in batch.results()
        ]
        assert outcomes == [200, 200, 500, "request_timeout", "invalid_reply", 200]
        assert batch.run("--url", api.url)[0] == 3
        assert batch.run("--url", api.url, "--retry-failed")[0] == 0
        assert batch.column("custom_id") == ["r0", "r1", "r5", "r2", "r3", "r4"]

        troubles["é 7"] = [503] * 1000
        batch.write(numbered(9))
        status, err = batch.run("--url", api.url, "--retry-wait", 0.2)
        assert status == 1 and "status 503" in err and batch.count() == 7


def test_a_full_disk_stops_the_run_and_loses_nothing(batch, api):
    batch.write(numbered(20))
    status, err = batch.run("--url", api.url, prefix=["prlimit", "--fsize=1000"])
    assert status == 1 and "cannot write" in err and batch.output.stat().st_size == 1000
    assert batch.run("--url", api.url)[0] == 0
    assert [body["said"] for body in batch.bodies()] == [f"é {index}" for index in range(20)]
