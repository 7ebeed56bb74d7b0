"""How a server's processes start, share memory, rest and end."""

import contextlib
import fcntl
import json
import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from checkpoints import MODELS, copy_model, edit_tensors
from confinement import in_memory_cgroup, in_namespaces, on_presented_host
from server import BATON, READY, Process, Server, errors_in, refusal, wait_until

LLAMA = MODELS / "llama"
MIB = 1 << 20


def answer(server, prompt="The river"):
    choice = server.complete(prompt, max_tokens=8, temperature=0, logprobs=1, ignore_eos=True)["choices"][0]
    return choice["text"], choice["logprobs"]["token_logprobs"]


def answers_to_full_batches(server):
    prompts = [[3 + (7 * n + i) % 250 for i in range(1000)] for n in range(6)]
    with ThreadPoolExecutor(len(prompts)) as pool:
        return list(pool.map(lambda prompt: answer(server, prompt), prompts))


def open_endless_stream(server):
    """Returns once the first event has come. The server needs `endless_model`."""
    connection = server.connect()
    body = {"model": server.model, "prompt": "a", "max_tokens": 100_000, "ignore_eos": True, "stream": True}
    connection.request("POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"})
    stream = connection.getresponse()
    assert stream.readline().startswith(b"data: ")
    return stream


def process_state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def test_workers_show_in_ps_and_in_the_log_by_rank(serve):
    server = serve("llama", "-tp", 2)
    for rank, pid in enumerate(server.worker_pids()):
        assert Path(f"/proc/{pid}/cmdline").read_text().split("\0") == [
            "baton",
            "worker",
            "--rank",
            str(rank),
            "",
        ]
        assert Path(f"/proc/{pid}/comm").read_text() == "baton\n"
        assert f"[rank {rank}]" in server.log
    assert len(server.pids()) == 3


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--colour", "red"], "unknown flag --colour"),
        (["--max_model_len", "many"], "--max-model-len is 'many'"),
        (["--max-model-len", "32k"], "--max-model-len"),
        (["--kv-cache-memory-bytes", "1"], "bytes"),
        (["--num-gpu-blocks-override", "100m"], "available"),
        (["--tokenizer", "/no/such/folder"], "/no/such/folder"),
    ],
)
def test_a_bad_flag_is_named_in_the_last_line(flags, named):
    log = refusal(LLAMA, *flags)
    assert named in log.splitlines()[-1]
    assert len(errors_in(log)) <= 1


def test_a_worker_cannot_be_run_by_hand():
    worker = Process([BATON, "worker", "--rank", 0])
    assert worker.wait() == 2
    assert "started by 'baton serve'" in worker.log


def test_a_taken_port_is_reported_before_the_model_is_looked_for():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        [error] = errors_in(refusal("/no/such/model", "--port", port))
    assert "--port" in error and str(port) in error


def test_a_load_error_on_every_rank_is_told_once_by_the_engine(tmp_path):
    folder = copy_model("llama", tmp_path)
    with edit_tensors(folder) as tensors:
        del tensors["model.norm.weight"]
    log = refusal(folder, "-tp", 3)
    [error] = errors_in(log)
    assert (
        error.startswith("[engine]") and log.count("model.norm.weight") == 1 and "model.norm.weight" in error
    )


def test_a_folder_name_need_not_be_utf8(serve, llama, tmp_path):
    folder = copy_model("llama", tmp_path).rename(tmp_path / os.fsdecode(b"mod\xe8le"))
    assert answer(serve(folder, "--served-model-name", "m")) == answer(llama)


def test_closed_standard_descriptors_are_not_taken_by_anything_else(serve):
    server = serve("llama", prefix=["sh", "-c", 'exec "$@" <&- >&-', "sh"])
    for pid in server.pids():
        assert [os.readlink(f"/proc/{pid}/fd/{n}") for n in (0, 1)] == ["/dev/null"] * 2


def test_S22_more_ranks_than_query_heads_are_refused_before_any_worker_starts():
    log = refusal(MODELS / "qwen2", "-tp", 15, "--log-level", "debug")
    assert "largest usable size is 14" in log
    assert "rank 0" not in log


def test_S23_a_tiny_dev_shm_does_not_matter(serve, llama):
    prefix = in_namespaces("--mount", first="mount -t tmpfs -o size=1m tmpfs /dev/shm")
    server = serve("llama", "-tp", 2, "--max-num-batched-tokens", 2048, prefix=prefix)
    assert answers_to_full_batches(server) == answers_to_full_batches(llama)


@pytest.mark.parametrize("mebibytes", [48, 80, 96, 112, 256])
def test_S23_under_a_tight_memory_limit_it_serves_or_states_what_it_needs(llama, mebibytes):
    flags = ("-tp", 2, "--max-num-batched-tokens", 2048)
    with (
        in_memory_cgroup(mebibytes * MIB) as prefix,
        Server(LLAMA, *flags, prefix=prefix, wait=False) as server,
    ):
        if READY.fullmatch(server.wait_for_log(READY.pattern + "| error ")[0]):
            server.wait_until_ready()
            assert mebibytes > 48
            assert answers_to_full_batches(server) == answers_to_full_batches(llama)
        else:
            assert mebibytes < 256
            assert server.wait() == 1
            [error] = errors_in(server.log)
            assert re.search(r"\d+ bytes", error) and "need" in error and "available" in error


def test_S24_killed_servers_leave_no_shared_memory(llama):
    # Memory that has no name lasts only while a process holds it, and `wait` shows that none is left.
    for _ in range(10):
        with Server(LLAMA, "-tp", 2) as server:
            assert answer(server) == answer(llama)
            maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in server.pids())
            shared = re.findall(r"^\S+ rw.s \S+ \S+ \S+ +(.*)$", maps, re.MULTILINE)
            assert shared and all(name.startswith("/memfd:") for name in shared)
            os.killpg(server.pid, signal.SIGKILL)
            assert server.wait() == -signal.SIGKILL


def test_S24_two_servers_with_equal_pids_do_not_meet(serve):
    prefix = in_namespaces("--pid", "--fork", "--kill-child")
    with contextlib.ExitStack() as cleanup:
        servers = {}
        for name in ("llama", "qwen3"):
            servers[name] = serve(name, "-tp", 2, "--log-level", "debug", prefix=prefix)
            cleanup.callback(servers[name].stop, signal.SIGKILL)  # unshare passes no other signal on
        first, second = (re.findall(r"rank \d is process (\d+)", server.log) for server in servers.values())
        assert first == second and len(first) == 2
        with ThreadPoolExecutor(2) as pool:
            together = list(pool.map(answers_to_full_batches, servers.values()))
        assert together == [answers_to_full_batches(serve(name)) for name in servers]


@pytest.mark.parametrize("stopped", [False, True], ids=["running", "one-worker-stopped"])
def test_S25_workers_die_with_the_top_process_and_the_port_is_free(serve, llama, endless_model, stopped):
    server = serve(endless_model, "-tp", 2)
    with open_endless_stream(server):
        if stopped:
            os.kill(server.worker_pids()[1], signal.SIGSTOP)
        server.process.kill()
        server.wait(5)
        assert answer(serve("llama", "--port", server.port)) == answer(llama)


def test_S28_an_idle_server_uses_no_cpu_and_stays_healthy_past_the_stall_timeout(serve):
    def cpu_seconds():  # utime and stime, of all threads
        return sum(int(ticks) for pid in pids for ticks in process_state(pid)[11:13]) / os.sysconf(
            "SC_CLK_TCK"
        )

    server = serve("llama", "-tp", 4, "--stall-timeout", 8)
    first = answer(server)
    pids = server.pids()
    before = cpu_seconds()
    time.sleep(10)
    assert cpu_seconds() - before < 0.1
    assert server.get("/health").status == 200
    assert answer(server) == first


@pytest.mark.parametrize("version", [1, 2])
def test_S29_threads_and_the_kv_pool_follow_the_cgroup(serve, endless_model, tmp_path, version):
    server = serve(endless_model, prefix=on_presented_host(tmp_path, version, cores=1, memory=1024 * MIB))
    assert "compute threads 1," in server.log
    blocks = int(server.wait_for_log(r"KV pool: (\d+) blocks of 16 tokens")[1])
    config = json.loads((LLAMA / "config.json").read_text())
    values = 16 * 2 * config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
    total = blocks * values * 2 + (LLAMA / "model.safetensors").stat().st_size
    assert 256 * MIB < total < 0.9 * 1024 * MIB


def test_a_server_suspended_as_a_whole_finds_no_stall(serve, endless_model):
    server = serve(endless_model, "-tp", 2, "--stall-timeout", 2)
    expected = answer(server)
    with open_endless_stream(server):
        os.killpg(server.pid, signal.SIGSTOP)
        time.sleep(3)
        os.killpg(server.pid, signal.SIGCONT)
        assert answer(server) == expected
    assert server.metric("baton:worker_losses_total") == 0


@pytest.mark.parametrize(("how", "flags"), [(signal.SIGINT, ()), (signal.SIGTERM, ("--shutdown-timeout", 0))])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_ends_a_busy_server_cleanly(serve, endless_model, how, flags, send):
    server = serve(endless_model, "-tp", 2, *flags)
    with open_endless_stream(server) as stream:
        send(server.pid, how)
        *_, last, done = re.findall(r"^data: (.*)$", stream.read().decode(), re.MULTILINE)
    assert "error" in json.loads(last) and done == "[DONE]"
    assert server.wait() == 0
    assert not errors_in(server.log)


def test_a_signal_does_not_wait_for_a_stopped_worker(serve, endless_model):
    server = serve(endless_model, "-tp", 2, "--stall-timeout", 100_000)
    with open_endless_stream(server):
        os.kill(server.worker_pids()[1], signal.SIGSTOP)
        assert server.stop() == 0


def test_ctrl_c_ends_a_load(serve, tmp_path):
    # Opening a file waits while another process holds a lease on it, so the workers cannot finish loading.
    folder = copy_model("llama", tmp_path)
    with (folder / "model.safetensors").open("r+b") as weights:
        try:
            fcntl.fcntl(weights, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
            fcntl.fcntl(weights, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            pytest.skip(f"this file system has no leases: {error}")
        server = serve(folder, "-tp", 2, wait=False)
        wait_until(
            lambda: fcntl.fcntl(weights, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the weights to be opened"
        )
        os.killpg(server.pid, signal.SIGINT)
        assert server.wait() == 0
    assert not re.search("ready on|error|still busy", server.log)


def test_ctrl_c_ends_a_download(serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(300)
        endpoint = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        env = {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": 0, "HF_HOME": tmp_path, "no_proxy": "127.0.0.1"}
        server = serve("some/model", "--download-dir", tmp_path, env=env, wait=False)
        with silent_hub.accept()[0]:
            assert server.stop(signal.SIGINT) == 0
    assert not re.search("error|still busy", server.log)
