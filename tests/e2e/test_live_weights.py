"""--dynamic-load-weight: after any update the bits are a fresh server's, and after a refused one the old."""

import contextlib
import dataclasses
import functools
import os
import re
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import shared_memory
from pathlib import Path

import pytest

from baton import trainer
from checkpoints import ABSENT, MODELS, Tensor, copy_model, edit_json, edit_tensors, read_safetensors
from fleet import FALLBACKS, Router, start_pair
from live import LIVE, control, hand_over, make_version, on_cpu, update
from mpi_job import Job, what_is_missing
from outputs import generate, random_ids, score
from server import Server, refusal, wait_until
from traffic import COMPLETIONS, Ask, pieces
from worker_kills import REPLACED, kill_and_await_replacement

OLD = MODELS / "llama"
LIGHT = ("--threads", 1)
PROMPTS = [random_ids(count, count) for count in (3, 70)]
FIELDS = {"max_tokens": 6, "temperature": 1, "seed": 3, "n": 2}
DOWN = "model.layers.1.mlp.down_proj.weight"
RUNNING, WAITING, HOLDING = "vllm:num_requests_running", "vllm:num_requests_waiting", "baton:holding_requests"
LONG = {"max_position_embeddings": 131072}  # so that no request ends before a test has acted on it
ENDLESS = {"prompt": PROMPTS[1], "max_tokens": 100000, "ignore_eos": True, "return_token_ids": True}


def bits(server):
    return generate(server, PROMPTS, **FIELDS)


@functools.cache
def fresh(folder, *flags):
    with Server(folder, *LIGHT, *flags) as server:
        return bits(server)


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    folder = make_version("llama", tmp_path_factory.mktemp("versions"), 1)
    edit_json(folder / "config.json", LONG)
    return folder


@pytest.fixture(scope="module")
def long_old(tmp_path_factory):
    return copy_model("llama", tmp_path_factory.mktemp("long"), LONG)


@pytest.fixture(scope="module")
def plain_new(new):
    with Server(new, *LIGHT) as server:
        yield server


@pytest.fixture(scope="module")
def shared(long_old):
    with Server(long_old, *LIVE, "-tp", 2) as server:
        yield server


@pytest.fixture
def live(shared):
    """Two ranks, awake, with the old weights under the name "old"."""
    control(shared, "/v1/abort_requests", abort_all=True)
    update(shared, OLD, version="old")
    control(shared, "/v1/wakeup")
    return shared


@pytest.fixture
def pool(live):
    with ThreadPoolExecutor(4) as threads:
        yield threads
        control(live, "/v1/abort_requests", abort_all=True)


def start_endless(server, pool, **fields):
    reply = pool.submit(server.call, COMPLETIONS, **{**ENDLESS, **fields})
    await_tokens(server)
    return reply


def await_tokens(server):
    before = server.metric("vllm:generation_tokens_total")
    wait_until(lambda: server.metric("vllm:generation_tokens_total") > before + 2, "tokens")


def cached_tokens(server):
    return server.complete(PROMPTS[1], max_tokens=1)["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize(
    ("ranks", "flags"), [(1, ()), (3, ()), (2, ("-q", "wint4")), (1, ("--dtype", "float16"))], ids=str
)
def test_after_each_kind_of_update_the_bits_are_a_fresh_servers(new, ranks, flags):
    with Server(OLD, *LIVE, "-tp", ranks, *flags) as server:
        assert bits(server) == fresh(OLD, *flags) != fresh(new, *flags)
        result = update(server, new)
        assert not result["in_place"]
        assert result["system_fingerprint"] == fresh(new, *flags)[0]["fingerprint"]
        assert bits(server) == fresh(new, *flags)
        hand_over(server, OLD)
        assert bits(server) == fresh(OLD, *flags)
        assert hand_over(server, new, in_place=True)["in_place"]
        assert bits(server) == fresh(new, *flags)


def test_no_cached_prefix_outlives_an_update(live, new):
    assert [cached_tokens(live), cached_tokens(live)] == [0, 64]
    update(live, new, version=7)
    assert cached_tokens(live) == 0
    assert bits(live) == fresh(new)
    for reply in (live.complete("a", max_tokens=1), live.chat("a", max_tokens=1, stream=True)[-1]):
        assert reply["weight_versions"] == ["7"]
        assert reply["system_fingerprint"] == fresh(new)[0]["fingerprint"]
    assert live.get("/v1/weights").json()["version"] == "7"


def test_a_restart_computes_the_kv_of_a_running_request_again_and_lists_both_versions(
    live, pool, new, plain_new, serve, long_old
):
    running = start_endless(live, pool, temperature=0, logprobs=0)
    control(live, "/v1/pause", mode="keep")
    update(live, new, version="new", mode="restart")
    control(live, "/v1/resume")
    await_tokens(live)
    control(live, "/v1/abort_requests", abort_all=True)
    reply = running.result()
    (choice,) = reply["choices"]
    assert reply["weight_versions"] == ["old", "new"]
    cut = choice["weight_versions"][1]["first_token"]
    assert choice["weight_versions"] == [
        {"version": "old", "first_token": 0},
        {"version": "new", "first_token": cut},
    ]
    ids, logprobs = PROMPTS[1] + choice["token_ids"], choice["logprobs"]["token_logprobs"]
    assert logprobs[:cut] == score(serve(long_old, *LIGHT), ids[: 70 + cut])[69:]
    assert logprobs[cut:] == score(plain_new, ids)[69:][cut:]
    assert bits(live) == fresh(new), "it has left old KV in the prefix cache"


def test_a_restart_needs_no_pause(live, pool, new):
    running = start_endless(live, pool, request_id="mine")
    update(live, new, version="new", mode="restart")
    await_tokens(live)
    assert control(live, "/v1/abort_requests", req_ids=["mine", "unknown"]) == {"aborted": ["cmpl-mine"]}
    assert running.result()["weight_versions"] == ["old", "new"]
    assert bits(live) == fresh(new)


def test_a_drain_holds_new_requests_until_the_running_ones_end(live, pool, new):
    running = start_endless(live, pool, request_id="mine")
    updating = pool.submit(update, live, new, version="new")
    wait_until(lambda: live.metric(HOLDING), "the drain")
    held = pool.submit(bits, live)
    wait_until(lambda: live.metric(WAITING) == 4, "the new request to be held")
    assert "under way" in update(live, OLD, 409)
    await_tokens(live)
    assert not updating.done()
    control(live, "/v1/abort_requests", req_ids=["cmpl-mine"])
    assert running.result()["weight_versions"] == ["old"]
    assert running.result()["choices"][0]["finish_reason"] == "abort"
    assert updating.result()["version"] == "new"
    assert held.result() == fresh(new)


def test_a_drain_that_takes_too_long_changes_nothing(live, pool, new):
    start_endless(live, pool)
    assert "still running" in update(live, new, 504, timeout=0.05)
    assert bits(live) == fresh(OLD)


def spoil(folder, fault):
    if fault in ("cut off", "no weights"):
        file = folder / "model.safetensors"
        return os.truncate(file, file.stat().st_size - 10) if fault == "cut off" else file.unlink()
    if isinstance(fault, dict):
        return edit_json(folder / "config.json", fault)
    with edit_tensors(folder) as tensors:
        if fault == "missing":
            del tensors[DOWN]
        elif fault == "misshapen":
            tensors[DOWN] = dataclasses.replace(tensors[DOWN], shape=tensors[DOWN].shape[::-1])
        elif fault == "other type":
            tensors[DOWN] = Tensor("F32", tensors[DOWN].shape, 2 * tensors[DOWN].data)
        elif fault == "untied":  # in the last row, which only the last rank reads
            table = tensors["model.embed_tokens.weight"]
            tensors["lm_head.weight"] = dataclasses.replace(table, data=table.data[:-2] + b"\x80\x42")


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("missing", f"model.safetensors has no tensor {DOWN}"),
        ("misshapen", f"{DOWN} has the shape [192, 144]"),
        ("cut off", "model.safetensors: the file is truncated"),
        ("no weights", "has neither model.safetensors"),
        ("other type", "has float32 weights, and this server holds bfloat16"),
        ("untied", "lm_head.weight differs"),
        ({"rms_norm_eps": 0.5}, "rms_norm_eps is 0.5"),
        ({"num_hidden_layers": 1}, "num_hidden_layers is 1, not 2"),
        ({"architectures": ["LlamaModel"]}, 'architectures is ["LlamaModel"]'),
        ({"architectures": ["Nothing"]}, "config.json: the architecture 'Nothing'"),
    ],
    ids=str,
)
def test_a_refused_update_leaves_the_old_weights_serving(live, new, tmp_path, fault, cause, in_place):
    folder = Path(shutil.copytree(new, tmp_path / "spoilt"))
    spoil(folder, fault)
    message = update(live, folder, 400, version="bad", in_place=in_place)
    assert cause in message
    assert str(folder) in message
    assert bits(live) == fresh(OLD)
    assert live.get("/v1/weights").json()["version"] == "old"


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("update_weights", {"path": "/no/such/folder"}, "is not a folder"),
        ("update_weights", {"path": 3}, "path must be a string"),
        ("update_weights", {"path": "a", "cuda_ipc": []}, "only one of"),
        ("update_weights", {"model_path": "a"}, "these fields are unknown: "),
        ("update_weights", {"mode": "later"}, "expected drain or restart"),
        ("update_weights", {"version": "a\nb"}, "control character"),
        ("update_weights", {"timeout": 0}, "timeout is 0"),
        ("update_weights", {"rsync_config": {}}, "not supported"),
        ("update_weights", {"shared_memory": {"name": "a/b"}}, "expected a name"),
        ("update_weights", {"shared_memory": {"name": "baton-test-absent"}}, "cannot read"),
        ("update_weights", {"shared_memory": {}}, "shared_memory.pid must be"),
        ("update_weights", {"cuda_ipc": [{"name": "a"}]}, "cuda_ipc[0].dtype"),
        ("pause", {"mode": "later"}, "expected abort, wait or keep"),
        ("sleep", {"tags": "weight,cache"}, "expected weight, kv_cache"),
        ("abort_requests", {}, "give req_ids"),
    ],
)
def test_bad_fields_are_named(live, path, fields, cause):
    assert cause in control(live, f"/v1/{path}", 400, **fields)
    assert live.get("/v1/is_paused").json() == {"is_paused": False}


def test_a_trainer_hands_over_a_folder_with_the_servers_key(new):
    with Server(OLD, *LIVE, *LIGHT, "--api-key", "sesame") as server:
        with pytest.raises(trainer.Refused, match="needs an API key"):
            trainer.Server(server.url).update(new)
        assert trainer.Server(server.url, api_key="sesame").update(new, "keyed")["version"] == "keyed"


def test_handed_over_tensors_are_checked_like_files(live, new):
    state = on_cpu(read_safetensors(new / "model.safetensors"))
    with pytest.raises(TypeError, match=f"{DOWN} has no memory of its own"):
        trainer.Server(live.url).update(state | {DOWN: dataclasses.replace(state[DOWN], address=0)})
    del state[DOWN]
    with pytest.raises(trainer.Refused, match=f"the shared memory has no tensor {DOWN}"):
        trainer.Server(live.url).update(state)
    tensor = {"name": "a", "dtype": "F32", "shape": [2], "handle": "00" * 64, "offset": 0, "bytes": 8}
    assert "compute on the CPU" in control(live, "/v1/update_weights", 400, cuda_ipc=[tensor])
    assert "takes 8 bytes" in control(live, "/v1/update_weights", 400, cuda_ipc=[{**tensor, "bytes": 4}])
    with open(new / "config.json") as file:
        where = {"pid": os.getpid(), "fd": file.fileno()}
        assert re.search(
            "not shared memory|not a safetensors",
            control(live, "/v1/update_weights", 400, shared_memory=where),
        )
    assert bits(live) == fresh(OLD)


def test_a_replaced_worker_comes_back_on_the_present_version(live, new, tmp_path):
    hand_over(live, new)
    kill_and_await_replacement(live, 1)
    assert bits(live) == fresh(new)

    data = (OLD / "model.safetensors").read_bytes()
    with contextlib.closing(shared_memory.SharedMemory(create=True, size=len(data))) as memory:
        memory.buf[:] = data
        try:
            control(live, "/v1/update_weights", shared_memory={"name": memory.name})
        finally:
            memory.unlink()
        memory.buf[:] = bytes(len(data))
    kill_and_await_replacement(live)
    assert bits(live) == fresh(OLD)

    folder = Path(shutil.copytree(new, tmp_path / "step"))
    update(live, folder)
    (folder / "model.safetensors").write_bytes(data)
    kill_and_await_replacement(live)
    assert bits(live) == fresh(new)


def test_the_folder_of_the_start_may_go_too(serve, tmp_path):
    folder = copy_model("llama", tmp_path)
    server = serve(folder, *LIVE, *LIGHT)
    shutil.rmtree(folder)
    kill_and_await_replacement(server)
    assert bits(server) == fresh(OLD)
    control(server, "/clear_load_weight")
    control(server, "/update_model_weight")
    assert bits(server) == fresh(OLD)


def test_workers_that_die_between_the_load_and_the_switch_do_not_stop_the_update(live, pool, new):
    start_endless(live, pool)
    updating = pool.submit(update, live, new)
    wait_until(lambda: live.metric(HOLDING), "the drain")
    kill_and_await_replacement(live)
    control(live, "/v1/abort_requests", abort_all=True)
    updating.result()
    assert bits(live) == fresh(new)


def test_a_worker_that_stops_in_mid_update_is_replaced(serve, new):
    server = serve("llama", *LIVE, "-tp", 2, "--stall-timeout", 1)
    os.kill(server.worker_pids()[1], signal.SIGSTOP)
    assert update(server, new)["in_place"]
    assert "rank 1 made no progress with its weights" in server.log
    assert bits(server) == fresh(new)


def test_under_traffic_every_reply_is_wholly_of_one_version(live, pool, new):
    stop = threading.Event()
    expected = (fresh(OLD)[:2], fresh(new)[:2])

    def ask():
        while not stop.is_set():
            assert generate(live, PROMPTS[:1], **FIELDS) in expected

    clients = [pool.submit(ask) for _ in range(3)]
    try:
        for turn in range(8):
            update(live, (new, OLD)[turn % 2], in_place=turn % 3 == 0)
    finally:
        stop.set()
    for client in clients:
        client.result()


def test_a_pause_aborts_what_runs_and_holds_what_comes(live, pool, new):
    running = start_endless(live, pool)
    control(live, "/v1/pause")
    assert running.result()["choices"][0]["finish_reason"] == "abort"
    held = pool.submit(bits, live)
    wait_until(lambda: live.metric(WAITING) == 4, "the request to be held")
    assert update(live, new)["is_paused"]
    assert live.get("/v1/is_paused").json() == live.get("/is_paused").json() == {"is_paused": True}
    assert (live.get("/health").status, live.metric(RUNNING), held.done()) == (200, 0, False)
    control(live, "/v1/resume")
    assert held.result() == fresh(new)


def test_a_pause_may_wait_for_what_runs(live, pool):
    running = start_endless(live, pool)
    pausing = pool.submit(live.post, "/pause?wait_for_inflight_requests=true", None)
    wait_until(lambda: live.metric(HOLDING), "the drain")
    await_tokens(live)
    assert not (pausing.done() or running.done())
    control(live, "/v1/abort_requests", abort_all=True)
    assert pausing.result().json()["result"]["is_paused"]


def test_sleep_and_wakeup_by_tags(live, new):
    hand_over(live, new, version="new")
    assert live.post("/v1/sleep?tags=weight%2Ckv_cache", None).json()["result"]["asleep"] == [
        "weight",
        "kv_cache",
    ]
    reply = live.post(COMPLETIONS, {"prompt": "a"})
    assert (reply.status, live.get("/is_sleeping").json()) == (503, {"is_sleeping": True})
    assert "asleep" in reply.text
    assert "asleep" in control(live, "/v1/resume", 409)
    assert control(live, "/v1/wakeup", tags=["weight"])["is_paused"]
    awake = control(live, "/v1/wakeup", tags="kv_cache")
    assert (awake["version"], awake["is_paused"], awake["asleep"]) == ("new", False, [])
    assert bits(live) == fresh(new)

    control(live, "/v1/sleep")
    assert update(live, OLD)["asleep"] == ["kv_cache"]
    control(live, "/v1/wakeup")
    assert bits(live) == fresh(OLD)


def test_workers_that_die_asleep_are_replaced_at_the_wakeup(live, new):
    hand_over(live, new)
    control(live, "/v1/sleep")
    replaced = live.metric(REPLACED)
    os.kill(live.worker_pids()[0], signal.SIGKILL)
    wait_until(lambda: len(live.worker_pids()) == 1, "the worker to end")
    assert (live.get("/health").status, live.metric(REPLACED)) == (200, replaced)
    control(live, "/v1/wakeup")
    assert (bits(live), live.metric(REPLACED)) == (fresh(new), replaced + 1)


def test_the_older_routes_free_the_weights_and_read_their_folder_again(live, new, tmp_path):
    folder = copy_model("llama", tmp_path)
    update(live, folder)
    assert control(live, "/clear_load_weight")["asleep"] == ["weight", "kv_cache"]
    shutil.copy(new / "model.safetensors", folder)
    assert not control(live, "/update_model_weight")["is_paused"]
    assert bits(live) == fresh(new)


def held_megabytes(server):
    """Its processes' own memory, and the copies of weights in shared memory."""
    total = 0
    for pid in server.pids():
        total += 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
        for file in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                total += file.stat().st_size if "memfd:baton-weights" in os.readlink(file) else 0
    return total / 1e6


def test_sleep_frees_the_memory_and_updates_leak_none(serve, tmp_path):
    folder = copy_model("llama", tmp_path, {"vocab_size": 1 << 17})
    with edit_tensors(folder) as tensors:  # of 38 MB
        table = tensors["model.embed_tokens.weight"]
        tensors["model.embed_tokens.weight"] = Tensor("BF16", [1 << 17, 144], table.data[: 256 * 288] * 512)
    server = serve(folder, *LIVE, *LIGHT)
    before, awake = bits(server), held_megabytes(server)
    for _ in range(3):
        update(server, folder)
    control(server, "/v1/sleep")
    assert held_megabytes(server) < awake - 60
    control(server, "/v1/wakeup")
    assert bits(server) == before


def test_a_server_may_start_with_no_weights(serve, tmp_path, new):
    empty = copy_model("llama", tmp_path, files={"model.safetensors": None})
    server = serve(empty, *LIVE, "--load-strategy", "meta", "-tp", 2)
    assert (server.get("/health").status, server.get("/v1/weights").json()["version"]) == (200, None)
    reply = server.post(COMPLETIONS, {"prompt": "a"})
    assert reply.status == 503
    assert "no weights yet" in reply.text
    assert "no weights to wake" in control(server, "/v1/wakeup", 409)
    assert "has neither" in control(server, "/update_model_weight", 400)
    hand_over(server, new)
    assert bits(server) == fresh(new)
    kill_and_await_replacement(server)
    assert bits(server) == fresh(new)


def test_gpt2_takes_float32_if_its_config_names_no_type_and_keeps_its_positions(serve, tmp_path):
    folder = copy_model("gpt2", tmp_path, {"dtype": ABSENT})
    with edit_tensors(folder) as tensors:
        for name, tensor in tensors.items():
            tensors[name] = Tensor("F32", tensor.shape, 2 * tensor.data).with_values(tensor.values())
    server = serve(folder, *LIVE, *LIGHT, "--load-strategy", "meta")
    update(server, folder)
    wanted = fresh(folder)
    edit_json(folder / "config.json", {"n_positions": 10})
    assert "n_positions is 10, not 700" in update(server, folder, 400)
    assert bits(server) == wanted


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("models/ernie-moe", ("--enable-expert-parallel",)),
        ("quantized/gptq-moe", ("--tokenizer", OLD)),
        ("quantized/w8a8", ("--tokenizer", OLD)),
    ],
)
def test_experts_and_quantised_checkpoints_are_handed_over_too(serve, name, flags):
    folder = MODELS.parent / name
    server = serve(folder, *LIVE, *flags, "--load-strategy", "meta", "-tp", 2)
    for _ in range(2):  # in place, and then beside the first
        hand_over(server, folder)
        assert bits(server) == fresh(folder, *flags)


def test_an_embedding_says_which_weights_made_it(serve, new):
    server, plain = serve(OLD, *LIVE, *LIGHT, "--convert", "embed"), serve(new, *LIGHT, "--convert", "embed")
    ask = {"path": "/v1/embeddings", "input": PROMPTS}
    server.call(**ask)
    control(server, "/v1/pause")
    with ThreadPoolExecutor(2) as pool:
        held = pool.submit(server.call, **ask)
        aborted = pool.submit(server.post, "/v1/embeddings", {"input": PROMPTS, "request_id": "mine"})
        wait_until(lambda: server.metric(WAITING) == 4, "the requests to be held")
        try:
            assert control(server, "/v1/abort_requests", req_ids=["mine"]) == {"aborted": ["embd-mine"]}
            update(server, new, version="new")
        finally:
            control(server, "/v1/resume")
    assert "aborted" in aborted.result().text
    reply, wanted = held.result(), plain.call(**ask)
    assert (reply["weight_versions"], reply["system_fingerprint"]) == (["new"], wanted["system_fingerprint"])
    starts = {"weight_versions": [{"version": "new", "first_token": 0}]}
    assert reply["data"] == [item | starts for item in wanted["data"]]


def test_without_the_flag_there_are_no_such_routes(llama):
    for path in ("update_weights", "pause", "resume", "sleep", "wakeup", "abort_requests"):
        assert llama.post(f"/v1/{path}", {}).status == 404
    for path in ("/v1/is_paused", "/v1/weights", "/clear_load_weight", "/update_model_weight"):
        assert llama.get(path).status == 404
    assert "weight_versions" not in llama.complete("a", max_tokens=1)
    assert "--dynamic-load-weight" in refusal(OLD, "--load-strategy", "meta")


def test_a_rollouts_logprobs_are_those_of_scoring_it(live, new):
    """launch/examples/rl.py, with made-up steps."""
    for folder in (new, OLD):
        hand_over(live, folder)
        for rollout in generate(live, PROMPTS, n=4, max_tokens=24, temperature=1, seed=9)[4:]:
            assert score(live, PROMPTS[1] + rollout["ids"])[-24:] == rollout["logprobs"]


def test_replicas_change_as_one(serve, new):
    server = serve("llama", *LIVE, "-dp", 2)
    update(server, new)
    assert re.findall(r"baton:weight_switches_total{.*} (\d+)", server.get("/metrics").text) == ["1", "1"]
    for salt in range(4):
        assert generate(server, PROMPTS, cache_salt=str(salt), **FIELDS) == fresh(new)
    assert all(re.findall(r"vllm:generation_tokens_total{.*} ([1-9]?)", server.get("/metrics").text))


@pytest.mark.skipif(bool(what_is_missing()), reason=what_is_missing() or "")
def test_under_mpirun(new):
    with Job(OLD, *LIVE, ranks=2) as job:
        hand_over(job, new)
        control(job, "/v1/sleep")
        control(job, "/v1/wakeup")
        assert bits(job) == fresh(new)


def test_no_kv_passes_between_instances_of_different_versions(new):
    with start_pair(OLD, *LIVE, *LIGHT) as pair:
        with pair.transfers("ipc"):
            assert bits(pair.front) == fresh(OLD)
        for first, second, folder, before in [
            (pair.prefill, pair.decode, new, OLD),
            (pair.decode, pair.prefill, OLD, new),
        ]:
            update(first, folder)
            moved, fallbacks = pair.decode.moved(), pair.decode.metric(FALLBACKS)
            wanted = fresh(folder if first is pair.decode else before)
            assert generate(pair.front, PROMPTS, cache_salt="apart", **FIELDS) == wanted
            assert (pair.decode.moved(), pair.decode.metric(FALLBACKS)) == (moved, fallbacks + 2)
            update(second, folder)
            with pair.transfers("ipc"):
                assert bits(pair.front) == fresh(folder)
        control(pair.prefill, "/v1/pause")
        assert generate(pair.front, PROMPTS, cache_salt="paused", **FIELDS) == fresh(OLD)
        control(pair.prefill, "/v1/resume")
        with pair.transfers("ipc"):
            generate(pair.front, PROMPTS, cache_salt="resumed", **FIELDS)
        assert control(pair.prefill, "/v1/sleep")["asleep"] == ["weight"]
        assert generate(pair.front, PROMPTS, cache_salt="asleep", **FIELDS) == fresh(OLD)


def test_a_stream_that_moves_to_another_version_says_so(serve, long_old, new, plain_new):
    with Router() as router:
        first, second = (serve(long_old, *LIVE, *LIGHT, "--router", router.url) for _ in range(2))
        router.wait_for_instances(mixed=2)
        for reply in (
            router.post("/v1/update_weights", {"path": str(new)}),
            router.get("/clear_load_weight"),
        ):
            assert (reply.status, "call each instance" in reply.text) == (404, True)
        update(first, OLD, version="old")
        control(second, "/v1/pause")
        update(second, new, version="new")
        router.wait_for_log(f"now has the numerics id {fresh(new)[0]['fingerprint']}")

        body = {**ENDLESS, "logprobs": 0, "seed": 1, "stream": True}
        chunks = []
        for chunk in pieces(router, Ask(COMPLETIONS, body)):
            if not chunks:  # the paused instance was passed over
                control(first, "/v1/pause", mode="keep")
                control(second, "/v1/resume")
                first.process.kill()
            chunks.append(chunk)
            if len(chunks) > 3 and "new" in chunks[-3]["weight_versions"]:
                break
    assert (chunks[0]["weight_versions"], chunks[-1]["weight_versions"]) == (["old"], ["old", "new"])
    choices = [chunk["choices"][0] for chunk in chunks]
    _, (start,) = (choice["weight_versions"] for choice in choices if "weight_versions" in choice)
    ids = [token for choice in choices for token in choice["token_ids"]]
    logprobs = [value for choice in choices for value in choice["logprobs"]["token_logprobs"]]
    cut = start["first_token"]
    assert logprobs[cut:] == score(plain_new, PROMPTS[1] + ids)[69:][cut:]
