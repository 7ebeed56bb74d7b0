"""Workers that die or stall are replaced, and no client can tell."""

import contextlib
import fcntl
import json
import os
import random
import re
import resource
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from checkpoints import MODELS, copy_model, edit_tensors
from fleet import Router, free_port, start_pair
from mock_instance import MockInstance
from outputs import assert_equal_bits, generate, generate_together, random_ids
from server import BATON, errors_in, wait_until
from worker_kills import BLAMED, LOSSES, REPLACED, kill_and_await_replacement, under_fire

USAGE = "vllm:kv_cache_usage_perc"
ROWS = "vllm:iteration_tokens_total_sum"
SAMPLED = {"temperature": 1, "seed": 1}
PROMPTS = [random_ids(length, length) for length in (1, 16, 33, 300)]
SETTINGS = [
    {"max_tokens": 120},
    {"max_tokens": 60, "temperature": 0.9, "seed": 1, "repetition_penalty": 1.3, "frequency_penalty": 0.3},
    {"max_tokens": 40, "temperature": 1.4, "seed": 2, "top_k": 30, "n": 3},
    {"max_tokens": 2, "echo": True},
]


@contextlib.contextmanager
def endless_stream(server):
    """Yields the events as they come, once the first is there."""
    body = {
        "prompt": [5],
        "max_tokens": 100_000,
        "logprobs": 1,
        "ignore_eos": True,
        "stream": True,
        **SAMPLED,
    }
    with contextlib.closing(server.connect()) as connection:
        connection.request("POST", "/v1/completions", json.dumps(body))
        response = connection.getresponse()
        response.peek()
        yield (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))


def read_beyond_now(server, events):
    """The stream's logprobs, up to some that are yet to be computed."""
    count, logprobs = server.metric("vllm:generation_tokens_total") + 20, []
    while len(logprobs) < count:
        logprobs += next(events)["choices"][0]["logprobs"]["token_logprobs"]
    return logprobs


def assert_undisturbed(server, logprobs):
    assert logprobs == generate(server, [[5]], max_tokens=len(logprobs), **SAMPLED)[0]["logprobs"]


def crash(pid):
    resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
    os.kill(pid, signal.SIGABRT)


@pytest.mark.parametrize(
    "flags",
    [[], ["-tp", 3, "--num-gpu-blocks-override", 40], ["-dp", 2, "-tp", 2]],
    ids=["one", "three-preempting", "replicas"],
)
def test_equal_bits_while_workers_are_killed(serve, llama, flags):
    server = serve("llama", "--max-num-batched-tokens", 24, *flags)
    expected = generate_together(llama, PROMPTS, SETTINGS)
    workers = len(server.worker_pids())
    while server.metric(REPLACED) < 6:
        assert_equal_bits(under_fire(server, lambda: generate_together(server, PROMPTS, SETTINGS)), expected)
    assert re.search(r"[1-9]\d* sequence\(s\) go on", server.log)
    named = re.findall(r"\[engine\] (replica \d: )?.*replac(?:ing|ed) the workers", server.log)
    assert set(map(bool, named)) == {"-dp" in flags}
    wait_until(lambda: server.metric(USAGE) == 0 and len(server.pids()) == workers + 1, "all to be at rest")


@pytest.mark.parametrize(
    ("rank", "how", "cause"),
    [(0, signal.SIGKILL, "was killed by SIGKILL"), (1, signal.SIGSTOP, "made no progress for 2 s")],
)
def test_S26_S27_a_stream_goes_on_unchanged_and_the_log_names_the_rank(
    serve, endless_model, rank, how, cause
):
    server = serve(endless_model, "-tp", 2, "--stall-timeout", 2)
    victim = server.worker_pids()[rank]
    with endless_stream(server) as events:
        os.kill(victim, how)
        assert server.get("/health").status == 200
        server.wait_for_log(r"replaced the workers in .*; 1 sequence\(s\) go on")
        logprobs = read_beyond_now(server, events)
    assert_undisturbed(server, logprobs)
    assert re.findall(rf"rank (\d).* {cause}.*; replacing the workers", server.log) == [str(rank)]
    assert not Path(f"/proc/{victim}").exists()
    assert server.metric(LOSSES) == server.metric(REPLACED) == 1


def test_an_idle_server_outlives_many_kills_and_holds_no_more_than_before(serve, llama):
    def holdings():
        own = Path(f"/proc/{server.pid}")
        descriptors = [os.readlink(path) for path in (own / "fd").iterdir()]
        return (
            sorted(name for name in descriptors if not name.startswith("socket:")),
            (own / "maps").read_text().count("/memfd:"),
            len(list((own / "task").iterdir())),
            sum(len((task / "children").read_text().split()) for task in (own / "task").iterdir()),
        )

    server = serve("llama", "-tp", 2)
    expected = generate(llama, PROMPTS[:2])
    assert generate(server, PROMPTS[:2]) == expected
    before, sockets = holdings(), len(os.listdir(f"/proc/{server.pid}/fd"))
    for kill in range(12):
        kill_and_await_replacement(server, kill % 2)
        if kill % 4 == 3:
            assert generate(server, PROMPTS[:2]) == expected
    assert holdings() == before
    wait_until(lambda: len(os.listdir(f"/proc/{server.pid}/fd")) <= sockets, "the connections to close", 10)


def test_a_request_that_keeps_killing_workers_is_failed_alone_and_goes_to_no_other_instance(
    serve, endless_model
):
    with contextlib.ExitStack() as stack:
        router = stack.enter_context(Router("--policy", "round_robin"))
        flags = ("--num-gpu-blocks-override", 8192, "--max-num-batched-tokens", 256, "--router", router.url)
        server = serve(endless_model, *flags)
        router.wait_for_instances(mixed=1)
        serve(endless_model, *flags)
        router.wait_for_instances(mixed=2)
        pool = stack.enter_context(ThreadPoolExecutor(1))
        innocent = stack.enter_context(endless_stream(server))
        # It takes most of the pool whenever it runs, and the first crash comes well into its prompt.
        poison = pool.submit(router.post, "/v1/completions", {"prompt": random_ids(100_000, 0)})
        wait_until(lambda: server.metric(USAGE) > 0.5, "the prompt to begin")
        rows = server.metric(ROWS)
        wait_until(lambda: server.metric(ROWS) > rows + 6000, "the prompt to be under way")
        while not poison.done():
            replaced = server.metric(REPLACED)
            if server.metric(USAGE) > 0.5:
                crash(server.worker_pids()[0])
                wait_until(lambda n=replaced: server.metric(REPLACED) > n, "the replacement")
        assert poison.result().status == 500
        assert re.search("keeps killing the workers.*rank 0 .*SIGABRT", poison.result().text)
        assert router.metric("baton:router_retries_total") == 0
        logprobs = read_beyond_now(server, innocent)
    assert_undisturbed(server, logprobs)
    assert server.metric(BLAMED) == 1


@pytest.mark.parametrize(
    ("end", "reason"),
    [(lambda pid: os.kill(pid, signal.SIGKILL), "did no work.*SIGKILL"), (crash, "no request.*SIGABRT")],
    ids=["killed", "crashing"],
)
def test_S26_workers_that_keep_dying_end_the_server_with_the_reason(serve, endless_model, end, reason):
    server = serve(endless_model, "-tp", 2)
    with endless_stream(server) as events, ThreadPoolExecutor(1) as pool:
        rest = pool.submit(list, events)
        while server.process.poll() is None:
            with contextlib.suppress(OSError):
                for children in Path(f"/proc/{server.pid}/task").glob("*/children"):
                    for pid in children.read_text().split():
                        # Another child is LeakSanitizer's, which the server waits for as it exits.
                        if b"--rank" in Path(f"/proc/{pid}/cmdline").read_bytes():
                            end(int(pid))
        assert "the workers keep dying" in rest.result()[-1]["error"]["message"]
    assert server.wait() == 1
    [error] = errors_in(server.log)
    assert re.search(reason, error)


def change_weights(folder):
    with edit_tensors(folder) as tensors:
        tensors["model.norm.weight"] = tensors["model.layers.0.input_layernorm.weight"]


def change_config(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "rms_norm_eps": 0.01}))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (change_weights, "the weights have changed on disk"),
        (change_config, "other bits: their numerics id"),
        (lambda folder: (folder / "model.safetensors").unlink(), "keep dying.*model.safetensors"),
    ],
    ids=["weights", "config", "gone"],
)
def test_a_checkpoint_that_has_changed_ends_the_server_and_no_stream_goes_on_with_it(
    serve, endless_model, change, reason
):
    server = serve(endless_model)
    with endless_stream(server) as events:
        change(endless_model)
        os.kill(server.worker_pids()[0], signal.SIGKILL)
        assert re.search(reason, list(events)[-1]["error"]["message"])
    assert server.wait() == 1
    assert re.search(reason, errors_in(server.log)[0])


def test_a_server_that_fails_does_not_leave_its_router_as_if_in_good_order(serve, tmp_path):
    folder = copy_model("llama", tmp_path)
    with MockInstance() as router:
        server = serve(folder, "--router", router.name)
        server.wait_for_log("registered with the router")
        change_weights(folder)
        os.kill(server.worker_pids()[0], signal.SIGKILL)
        assert server.wait() == 1
    assert {seen.target for seen in router.seen} == {"/register"}


def test_new_workers_are_of_the_engines_build_whatever_is_on_disk(serve, llama, tmp_path):
    program = Path(shutil.copy(BATON, tmp_path))
    server = serve("llama", "-tp", 2, program=program)
    for change in program.unlink, lambda: shutil.copy("/bin/false", program):
        change()
        kill_and_await_replacement(server)
        assert generate(server, PROMPTS[:2]) == generate(llama, PROMPTS[:2])


@contextlib.contextmanager
def replacement_that_hangs(server, folder):
    """Opening a file waits while another process holds a lease on it."""
    with (folder / "model.safetensors").open("r+b") as weights:
        try:
            fcntl.fcntl(weights, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
            fcntl.fcntl(weights, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            pytest.skip(f"this file system has no leases: {error}")
        os.kill(server.worker_pids()[0], signal.SIGKILL)
        wait_until(
            lambda: fcntl.fcntl(weights, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the weights to be opened"
        )
        yield


def test_a_long_replacement_shows_in_health_and_requests_wait_for_it_through_another_death(
    serve, llama, tmp_path
):
    folder = copy_model("llama", tmp_path)
    server = serve(folder, "-tp", 2)
    with ThreadPoolExecutor(1) as pool:
        with replacement_that_hangs(server, folder):
            os.kill(server.worker_pids()[1], signal.SIGKILL)
            wait_until(lambda: server.get("/health").status == 503, "health to fail")
            waiting = pool.submit(generate, server, PROMPTS)
            time.sleep(0.1)
        assert waiting.result() == generate(llama, PROMPTS)
    assert server.get("/health").status == 200
    assert (server.metric(LOSSES), server.metric(REPLACED)) == (2, 1)


def test_a_signal_does_not_wait_for_a_replacement(serve, tmp_path):
    folder = copy_model("llama", tmp_path)
    server = serve(folder, "-tp", 2)
    with replacement_that_hangs(server, folder):
        assert server.stop() == 0
    assert not re.search("error|still busy", server.log)


@pytest.mark.parametrize("protocol", ["ipc", "tcp"])
def test_a_pair_transfers_again_after_either_sides_workers_are_replaced(llama, protocol):
    flags = ["--cache-transfer-protocol", protocol, "--max-num-batched-tokens", 24]
    seeds = random.Random(0)

    def run(server, seed):
        return generate_together(server, [random_ids(length, seed) for length in (40, 300)], SETTINGS[1:])

    fixed_port = ["--rdma-comm-ports", free_port()]
    with start_pair(MODELS / "llama", *flags, prefill=["-tp", 2], decode=fixed_port) as pair:
        for side in (pair.decode, pair.prefill):
            while side.metric(REPLACED) < 3:
                seed = seeds.getrandbits(32)
                assert_equal_bits(under_fire(side, lambda s=seed: run(pair.front, s)), run(llama, seed))
            kill_and_await_replacement(side)
            seed = seeds.getrandbits(32)
            with pair.transfers(protocol):
                assert_equal_bits(run(pair.front, seed), run(llama, seed))
