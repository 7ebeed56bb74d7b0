"""Whatever goes wrong between two instances, the reply keeps its bits and no block stays held."""

import contextlib
import json
import os
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from checkpoints import MODELS, copy_model, edit_tensors
from crowd import stopped
from fleet import FALLBACKS, Instance, free_port, naming, start_pair
from outputs import generate, random_ids
from peer import Peer
from server import PATIENCE, refusal, wait_until

LLAMA = MODELS / "llama"
USAGE = "vllm:kv_cache_usage_perc"
BOTH_WAYS = pytest.mark.parametrize("protocol", ["ipc", "tcp"])
KEY = "a key for tests alone"
SEEDS = iter(range(1000, 2000))


def fresh_prompt():
    return random_ids(100, next(SEEDS))


def open_request(pair, prompt):
    """Returns once both sides hold blocks for it. Prefill's workers must be stopped. Closing it aborts it."""
    connection = pair.decode.connect()
    connection.request(
        "POST", "/v1/completions", json.dumps({"prompt": prompt, "disaggregate_info": pair.prefill.address})
    )
    wait_until(lambda: pair.prefill.metric(USAGE) > 0, "prefill to take the prompt")
    return contextlib.closing(connection)


def assert_transfers(pair, plain, protocol="ipc"):
    prompt = fresh_prompt()
    with pair.transfers(protocol):
        assert generate(pair.front, [prompt]) == generate(plain, [prompt])


def assert_falls_back(decode, plain, prefill, cause):
    prompt, before, logged = fresh_prompt(), decode.metric(FALLBACKS), len(decode.log)
    assert generate(decode, [prompt], disaggregate_info=prefill) == generate(plain, [prompt])
    assert decode.metric(FALLBACKS) == before + 1
    wait_until(lambda: "computing a prompt here" in decode.log[logged:], "the fallback to be logged")
    assert cause in decode.log[logged:]
    decode.wait_until_idle()


@pytest.fixture(scope="module")
def rank_port():
    return free_port()


@pytest.fixture(scope="module")
def pair(rank_port):
    with start_pair(LLAMA, decode=["--rdma-comm-ports", rank_port]) as started:
        yield started


def test_with_no_prefill_instance_decode_computes_the_prompt(pair, llama):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert_falls_back(pair.decode, llama, naming(*deaf.getsockname()), "refused")


def test_a_port_that_is_no_prefill_engines_is_named(pair, llama):
    assert_falls_back(pair.decode, llama, pair.decode.address, "--splitwise-role")
    assert_transfers(pair, llama)


def other_weights(parent):
    folder = copy_model("llama", parent)
    with edit_tensors(folder) as tensors:
        norm = tensors["model.norm.weight"]
        tensors["model.norm.weight"] = norm.with_values([2 * value for value in norm.values()])
    return folder


@pytest.mark.parametrize(
    ("model", "flags", "cause"),
    [
        (other_weights, [], "weights: "),
        (lambda parent: copy_model("llama", parent, config={"rms_norm_eps": 0.1}), [], "architecture: "),
        (None, ["--dtype", "float32"], "dtype: "),
        (None, ["--kv-cache-dtype", "int8"], " int8 in "),
        (None, ["--block-size", 32], "block size: 32 at prefill and 16 at decode"),
        (
            None,
            ["--cache-transfer-protocol", "tcp", "--max-model-len", 64],
            "longest sequence at prefill has 64",
        ),
        (None, ["--cluster-key", KEY], "the same --cluster-key"),
    ],
)
def test_a_mismatch_is_named_on_both_sides(pair, llama, tmp_path, model, flags, cause):
    with Instance(model(tmp_path) if model else LLAMA, "prefill", *flags) as other:
        assert_falls_back(pair.decode, llama, other.address, cause)
        other.wait_for_log(cause)
        assert not any(other.moved().values())


def test_another_numerics_id_alone_is_allowed_logged_and_counted(llama):
    with start_pair(LLAMA, prefill=["--logprobs-mode", "raw_logits"]) as pair:
        assert_transfers(pair, llama)
        for instance in (pair.prefill, pair.decode):
            instance.wait_for_log("whose numerics id is")
            assert instance.metric("baton:numerics_crossings_total") == 1


def test_no_common_protocol_is_named(llama):
    flag = "--cache-transfer-protocol"
    with start_pair(LLAMA, prefill=[flag, "ipc"], decode=[flag, "tcp"]) as pair:
        assert_falls_back(pair.decode, llama, pair.prefill.address, f"no common {flag}")


def test_the_key_opens_a_pair_and_shows_nowhere(llama):
    given = {"prefill": ["--cluster-key", KEY], "decode_options": {"env": {"BATON_CLUSTER_KEY": KEY}}}
    with start_pair(LLAMA, "--log-level", "debug", **given) as pair:
        assert_transfers(pair, llama)
        for instance in (pair.prefill, pair.decode):
            commands = [Path(f"/proc/{pid}/cmdline").read_text() for pid in instance.worker_pids()]
            assert KEY not in "".join([instance.log, instance.get("/metrics").text, *commands])


@BOTH_WAYS
def test_peer_ports_follow_the_host(llama, protocol):
    hosts = {"prefill": ["--host", "127.0.0.2"], "decode": ["--host", "127.0.0.3"]}
    with start_pair(LLAMA, "--cache-transfer-protocol", protocol, **hosts) as pair:
        assert_transfers(pair, llama, protocol)
        asking = {"do_remote_decode": True}
        params = pair.prefill.complete("One", max_tokens=1, kv_transfer_params=asking)["kv_transfer_params"]
        assert (params["remote_host"], params["remote_port"]) == ("127.0.0.2", pair.prefill.peer_port)


def test_a_role_off_loopback_needs_a_key():
    assert "--cluster-key" in refusal(LLAMA, "--splitwise-role", "decode", "--host", "0.0.0.0")


@pytest.mark.parametrize("flag", ["--pd-comm-port", "--rdma-comm-ports"])
def test_a_taken_peer_port_is_named(flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert flag in refusal(LLAMA, "--splitwise-role", "decode", flag, taken.getsockname()[1])


def test_a_malformed_message_closes_its_connection_and_nothing_else(pair, llama):
    assert_transfers(pair, llama)
    pairings = pair.decode.log.count("paired with")

    def answer_badly(listener):
        with listener.accept()[0] as connection:
            peer = Peer(connection, caller=False)
            hello = peer.receive()
            peer.send(hello[:-1])
            assert "malformed" in peer.farewell()
            return hello

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(PATIENCE)
        answered = pool.submit(answer_badly, listener)
        assert_falls_back(pair.decode, llama, naming(*listener.getsockname()), "malformed")
        hello = answered.result()

    noise = random.Random(0).randbytes(200)
    for messages in ([b""], [noise], [hello[:40]], [hello + b"x"], [hello, hello[:5] + noise]):
        with socket.create_connection(("127.0.0.1", pair.prefill.peer_port)) as connection:
            peer = Peer(connection, caller=True)
            for message in messages:
                peer.send(message)
            assert "malformed" in peer.farewell()
    assert_transfers(pair, llama)
    assert pair.decode.log.count("paired with") == pairings


def test_a_client_at_a_peer_port_is_turned_away(pair, llama, rank_port):
    for port in (pair.prefill.peer_port, rank_port):
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
            connection.sendall(b"GET /health HTTP/1.1\r\n\r\n" * 10)
            with contextlib.suppress(ConnectionResetError):
                while connection.recv(4096):
                    pass
    assert_transfers(pair, llama)


def test_a_silent_prefill_instance_is_given_up(llama):
    with start_pair(LLAMA, decode=["--kv-transfer-timeout", 0.3]) as pair:
        with stopped(pair.prefill.pid):
            assert_falls_back(pair.decode, llama, pair.prefill.address, "")
        pair.prefill.wait_until_idle()


def test_S34_a_cancel_needs_no_word_from_prefill():
    with start_pair(LLAMA, "--kv-transfer-timeout", PATIENCE) as pair, stopped(*pair.prefill.worker_pids()):
        request = open_request(pair, fresh_prompt())
        with stopped(pair.prefill.pid):
            with request:
                assert pair.decode.metric(USAGE) > 0
            pair.decode.wait_until_idle()
            pair.prefill.stop(signal.SIGKILL)
        assert pair.decode.metric(FALLBACKS) == 0
        assert pair.decode.get("/health").status == 200


@BOTH_WAYS
def test_S36_a_late_write_does_not_reach_blocks_that_were_reused(llama, protocol):
    flags = ["--cache-transfer-protocol", protocol, "--kv-transfer-timeout", PATIENCE, "--log-level", "debug"]
    with start_pair(LLAMA, *flags, decode=["--num-gpu-blocks-override", 8]) as pair:
        assert_transfers(pair, llama, protocol)
        late, other = fresh_prompt(), fresh_prompt()
        with contextlib.ExitStack() as held_engine:
            # The step that sends waits in the workers' queue, and their engine never hears of the cancel.
            with stopped(*pair.prefill.worker_pids()):
                with open_request(pair, late):
                    held_engine.enter_context(stopped(pair.prefill.pid))
                assert generate(pair.decode, [other], disaggregate_info=None) == generate(llama, [other])
            pair.decode.wait_for_log("refused KV from .*: the lease has been closed")
        hits = pair.decode.metric("vllm:prefix_cache_hits_total")
        assert generate(pair.decode, [other], disaggregate_info=None) == generate(llama, [other])
        assert pair.decode.metric("vllm:prefix_cache_hits_total") - hits == 96
        assert_transfers(pair, llama, protocol)


@BOTH_WAYS
def test_S38_either_side_restarts_at_the_same_address(llama, protocol):
    def flags():
        ports = ["--pd-comm-port", free_port(), "--rdma-comm-ports", free_port()]
        return ["--cache-transfer-protocol", protocol, *ports]

    prefill, decode = flags(), flags()
    with start_pair(LLAMA, prefill=prefill, decode=decode) as pair, contextlib.ExitStack() as stack:
        assert_transfers(pair, llama, protocol)
        with stopped(*pair.prefill.worker_pids()), open_request(pair, fresh_prompt()):
            pair.decode.stop(signal.SIGKILL)
            pair.front = pair.decode = stack.enter_context(Instance(LLAMA, "decode", *decode))
            pair.decode.prefill = pair.prefill.address
        pair.prefill.wait_until_idle()
        assert_transfers(pair, llama, protocol)

        prompt = fresh_prompt()
        with ThreadPoolExecutor(1) as pool, stopped(*pair.prefill.worker_pids()):
            in_flight = pool.submit(generate, pair.front, [prompt])
            wait_until(lambda: pair.prefill.metric(USAGE) > 0, "prefill to take the prompt")
            pair.prefill.stop(signal.SIGKILL)
            assert in_flight.result() == generate(llama, [prompt])
        assert pair.decode.metric(FALLBACKS) == 1
        pair.prefill = stack.enter_context(Instance(LLAMA, "prefill", *prefill))
        assert_transfers(pair, llama, protocol)


def test_a_worker_of_prefill_dies_with_a_prompt_in_hand(llama):
    prompt = fresh_prompt()
    with start_pair(LLAMA, prefill=["-tp", 2]) as pair, ThreadPoolExecutor(1) as pool:
        worker = pair.prefill.worker_pids()[1]
        with stopped(worker):
            in_flight = pool.submit(generate, pair.front, [prompt])
            wait_until(lambda: pair.prefill.metric(USAGE) > 0, "prefill to take the prompt")
            os.kill(worker, signal.SIGKILL)
        assert in_flight.result() == generate(llama, [prompt])
        assert pair.decode.metric(FALLBACKS) == 1
        assert_transfers(pair, llama)


def test_a_crowd_that_hangs_up_at_random_on_small_pools(llama):
    """Two instances of each role, with unequal ranks and both protocols. The prompts share prefixes."""
    rng = random.Random(0)
    stems = [random_ids(200, stem) for stem in range(3)]

    def draw():
        prompt = rng.choice(stems)[: rng.randrange(200)] + random_ids(rng.randrange(1, 90), rng.random())
        fields = {"n": rng.choice([1, 1, 3]), "max_tokens": rng.randrange(1, 30), "echo": rng.random() < 0.2}
        return prompt, {**fields, "temperature": 1, "seed": 1}, rng.choice([None, None, rng.random() / 30])

    def run(prefill, decode, prompt, fields, patience):
        named = {**fields, "disaggregate_info": prefill.address}
        if patience is None:
            assert generate(decode, [prompt], **named) == generate(llama, [prompt], **fields)
            return
        with contextlib.closing(decode.connect()) as connection:
            connection.request("POST", "/v1/completions", json.dumps({"prompt": prompt, **named}))
            time.sleep(patience)

    flags = ["--num-gpu-blocks-override", 40, "--max-model-len", 400, "--max-num-batched-tokens", 50]
    tcp = ["--cache-transfer-protocol", "tcp"]
    with (
        start_pair(LLAMA, *flags, prefill=["-tp", 2]) as one,
        start_pair(LLAMA, *flags, prefill=tcp, decode=["-tp", 2]) as two,
        ThreadPoolExecutor(12) as pool,
    ):
        prefills, decodes = [one.prefill, two.prefill], [one.decode, two.decode]
        for job in [pool.submit(run, rng.choice(prefills), rng.choice(decodes), *draw()) for _ in range(120)]:
            job.result()
        for instance in (*decodes, *prefills):
            instance.wait_until_idle()
        for decode in decodes:
            assert decode.metric(FALLBACKS) == 0
            assert decode.moved()["ipc"] and decode.moved()["tcp"]
