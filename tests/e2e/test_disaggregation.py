"""A prompt that is computed on one instance and continued on another gets the bits of a single server."""

import math

import pytest

from checkpoints import MODELS, copy_model
from fleet import FALLBACKS, start_pair
from outputs import assert_equal_bits, generate, generate_alone, generate_together, random_ids
from server import Server
from test_promise import PLAIN, PREEMPTIONS, PROMPTS, SETTINGS, plain_run, run_alone

LLAMA = MODELS / "llama"
ROWS = "vllm:iteration_tokens_total_sum"
BLOCK = 16
# The tiny Llama has 2 layers of 3 KV heads of 16. A CPU pads values to 32, and a number takes 2 bytes.
BLOCK_BYTES = BLOCK * 2 * 3 * (16 + 32) * 2
BOTH_WAYS = pytest.mark.parametrize("protocol", ["ipc", "tcp"])
CHAT = [{"role": "user", "content": "Where does the river go, and why does it never come back? " * 3}]


def by(protocol):
    return "--cache-transfer-protocol", protocol


@pytest.fixture(scope="module")
def pair():
    with start_pair(LLAMA, "--enable-prompt-tokens-details") as started:
        yield started


@BOTH_WAYS
@pytest.mark.parametrize(
    ("name", "prefill_ranks", "decode_ranks"),
    [("llama", 1, 1), ("llama", 2, 3), ("llama-biased", 4, 1), ("qwen2", 3, 2), ("qwen3", 1, 3)],
)
def test_equal_bits_between_any_rank_counts(protocol, name, prefill_ranks, decode_ranks):
    """The settings have penalties, n = 2, logprobs and the prompt's logprobs."""
    ranks = {"prefill": ["-tp", prefill_ranks], "decode": ["-tp", decode_ranks]}
    with start_pair(MODELS / name, *by(protocol), **ranks) as pair, pair.transfers(protocol):
        assert_equal_bits(generate_together(pair.front, PROMPTS, SETTINGS), plain_run(name)[0])


@BOTH_WAYS
def test_equal_bits_with_an_int8_cache(protocol):
    int8 = ("--kv-cache-dtype", "int8")
    with start_pair(LLAMA, *by(protocol), *int8, prefill=["-tp", 2]) as pair, pair.transfers(protocol):
        assert_equal_bits(generate_together(pair.front, PROMPTS, SETTINGS), plain_run("llama", *int8)[0])


@BOTH_WAYS
def test_around_block_edges_decode_computes_only_the_last_token_of_a_prompt(llama, protocol):
    with start_pair(LLAMA, *by(protocol)) as pair:
        for length in (2, 15, 16, 17, 18, 32, 33, 34, 49, 513):
            prompt = random_ids(length, 100 + length)
            before = pair.prefill.metric(ROWS), pair.decode.metric(ROWS)
            with pair.transfers(protocol, math.ceil((length - 1) / BLOCK) * BLOCK_BYTES):
                assert generate(pair.front, [prompt], max_tokens=5) == generate(llama, [prompt], max_tokens=5)
            assert pair.prefill.metric(ROWS) - before[0] == length - 1
            assert pair.decode.metric(ROWS) - before[1] == 5


def test_a_prompt_of_one_token_needs_no_transfer(pair, llama):
    moved = pair.decode.moved()
    assert generate(pair.front, [[7]]) == generate(llama, [[7]])
    assert (pair.decode.moved(), pair.decode.metric(FALLBACKS)) == (moved, 0)


@pytest.mark.parametrize(
    ("protocol", "chunk", "block_size"), [("ipc", 7, 16), ("tcp", 40, 5), ("tcp", 64, 1)]
)
def test_a_prompt_in_several_chunks(protocol, chunk, block_size):
    flags = [*by(protocol), "--block-size", block_size]
    with start_pair(LLAMA, *flags, prefill=["--max-num-batched-tokens", chunk]) as pair:
        with pair.transfers(protocol):
            assert_equal_bits(generate_together(pair.front, PROMPTS, SETTINGS), plain_run("llama")[0])
        assert pair.prefill.metric("vllm:iteration_tokens_total_count") >= len(PROMPTS[-1]) / chunk


def test_the_choices_of_a_request_share_one_transfer(pair, llama):
    prompt, fields = random_ids(41, 1), {"n": 4, "temperature": 1, "seed": 3, "max_tokens": 6}
    rows = pair.decode.metric(ROWS)
    with pair.transfers("ipc", 3 * BLOCK_BYTES):
        assert generate(pair.front, [prompt], **fields) == generate(llama, [prompt], **fields)
    assert pair.decode.metric(ROWS) - rows <= 4 * 6


@pytest.mark.parametrize("max_tokens", [0, 3])
def test_the_logprobs_of_a_prompt_come_from_prefill(pair, llama, max_tokens):
    prompt, fields = random_ids(90, 2 + max_tokens), {"echo": True, "max_tokens": max_tokens}
    rows = pair.decode.metric(ROWS)
    assert generate(pair.front, [prompt], **fields) == generate(llama, [prompt], **fields)
    if max_tokens:
        assert pair.decode.metric(ROWS) - rows == max_tokens
    fields = {"prompt_logprobs": 4, "max_tokens": 1, "seed": 1}
    assert pair.front.complete(prompt, **fields)["choices"] == llama.complete(prompt, **fields)["choices"]


def test_a_prefix_that_decode_has_is_left_out_and_one_that_prefill_has_is_not_computed(pair, llama):
    first = random_ids(70, 7)
    second = first + generate(pair.front, [first], max_tokens=30)[0]["ids"] + random_ids(40, 8)
    rows = pair.prefill.metric(ROWS)
    with pair.transfers("ipc", (9 - 6) * BLOCK_BYTES):  # decode has 99 tokens of it, and prefill 69
        assert generate(pair.front, [second]) == generate(llama, [second])
    assert pair.prefill.metric(ROWS) - rows == 139 - 4 * BLOCK


def test_a_salt_keeps_prefixes_apart_on_both_sides(pair):
    prompt = random_ids(70, 9)
    for salt in ("one", "two"):
        rows = pair.prefill.metric(ROWS)
        with pair.transfers("ipc", 5 * BLOCK_BYTES):
            generate(pair.front, [prompt], cache_salt=salt)
        assert pair.prefill.metric(ROWS) - rows == 69


def test_a_streamed_chat(pair, llama):
    def choices(server):
        events = server.chat(CHAT, stream=True, seed=5, max_tokens=20, logprobs=True, top_logprobs=2)
        return [{**event["choices"][0], "arrival_time": None} for event in events]

    with pair.transfers("ipc"):
        assert choices(pair.front) == choices(llama)


def test_either_role_serves_a_plain_request_by_itself(pair, llama):
    prompt, moved = random_ids(50, 10), pair.decode.moved()
    for instance in (pair.prefill, pair.decode):
        assert generate(instance, [prompt], disaggregate_info=None) == generate(llama, [prompt])
    assert pair.decode.moved() == moved


def test_the_protocol_is_the_best_that_both_have():
    with start_pair(LLAMA, prefill=by("tcp,ipc"), decode=by("rdma,tcp")) as pair, pair.transfers("tcp"):
        generate(pair.front, [random_ids(20, 11)])


@BOTH_WAYS
def test_small_pools_without_prefix_caching_and_with_preemption(llama, protocol):
    flags = [
        *by(protocol),
        "--num-gpu-blocks-override",
        44,
        "--max-model-len",
        700,
        "--no-enable-prefix-caching",
    ]
    with start_pair(LLAMA, *flags) as pair:
        outgrowing = {"n": 8, "temperature": 1, "seed": 4, "max_tokens": 100}
        assert generate(pair.front, PROMPTS[3:4], **outgrowing) == generate(llama, PROMPTS[3:4], **outgrowing)
        assert pair.decode.metric(PREEMPTIONS) > 0
        assert_equal_bits(generate_together(pair.front, PROMPTS, SETTINGS), plain_run("llama")[0])
        assert pair.decode.metric(FALLBACKS) == 0
        pair.prefill.wait_until_idle()
        pair.decode.wait_until_idle()


def test_S35_a_pool_that_transfers_fill(llama):
    prompts = [random_ids(64, 12), random_ids(64, 13)]
    with start_pair(LLAMA, decode=["--num-gpu-blocks-override", 8]) as pair, pair.transfers("ipc"):
        assert generate(pair.front, prompts, max_tokens=20) == generate(llama, prompts, max_tokens=20)


@pytest.fixture(scope="module")
def two_kv_heads(tmp_path_factory):
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    model = copy_model("llama", tmp_path_factory.mktemp("model"), config=heads)
    return model, run_alone(model, ["--load-format", "dummy"], PROMPTS[1:5], SETTINGS[1:3])[0]


@pytest.mark.parametrize(
    ("protocol", "prefill_ranks", "decode_ranks"), [("ipc", 1, 4), ("tcp", 4, 1), ("tcp", 2, 4)]
)
def test_S37_ranks_that_share_a_kv_head(two_kv_heads, protocol, prefill_ranks, decode_ranks):
    model, plain = two_kv_heads
    ranks = {"prefill": ["-tp", prefill_ranks], "decode": ["-tp", decode_ranks]}
    with start_pair(model, "--load-format", "dummy", *by(protocol), **ranks) as pair:
        # One holder sends a head, and each of its holders receives it.
        with pair.transfers(protocol, 2 * BLOCK_BYTES // 3 * max(2, decode_ranks)):
            generate(pair.front, [random_ids(33, 14)])
        assert_equal_bits(generate_alone(pair.front, PROMPTS[1:5], SETTINGS[1:3]), plain)


@pytest.mark.parametrize(
    ("path", "body"),
    [("/v1/completions", {"prompt": random_ids(70, 15)}), ("/v1/chat/completions", {"messages": CHAT})],
)
def test_llm_ds_sidecar_asks_prefill_and_then_decode(pair, llama, path, body):
    body = {**body, "seed": 1, "max_tokens": 9, "cache_salt": "llm-d", "disaggregate_info": None}
    asking = dict.fromkeys(["remote_engine_id", "remote_block_ids", "remote_host", "remote_port"])
    asking |= {"do_remote_decode": True, "do_remote_prefill": False}
    first = pair.prefill.call(
        path, **{**body, "max_tokens": 1, "stream": False, "kv_transfer_params": asking}
    )
    before = [pair.prefill.metric(ROWS), pair.decode.metric(ROWS)]
    with pair.transfers("ipc"):
        reply = pair.decode.call(path, **body, kv_transfer_params=first["kv_transfer_params"])
    assert reply["choices"] == llama.call(path, **body)["choices"]
    assert "kv_transfer_params" not in reply
    assert pair.prefill.metric(ROWS) - before[0] <= BLOCK
    assert pair.decode.metric(ROWS) - before[1] <= 9


def test_llm_d_is_told_the_address_of_the_replica_that_has_the_prompt(llama):
    prompt = random_ids(70, 16)
    with start_pair(LLAMA, prefill=["--host", "127.0.0.2", "--data-parallel-size", 2]) as pair:
        for salt in ("one", "two"):
            first = pair.prefill.complete(
                prompt, max_tokens=1, cache_salt=salt, kv_transfer_params={"do_remote_decode": True}
            )
            fields = {"kv_transfer_params": first["kv_transfer_params"], "disaggregate_info": None}
            rows = pair.prefill.metric(ROWS)
            with pair.transfers("ipc"):
                assert generate(pair.decode, [prompt], cache_salt=salt, **fields) == generate(llama, [prompt])
            assert pair.prefill.metric(ROWS) - rows == 5


@pytest.mark.parametrize("stream", [False, True])
def test_fastdeploys_router_posts_to_both_and_prefill_computes_the_prompt_once(pair, llama, stream):
    ignored = {
        "decode_ip": "127.0.0.1",
        "decode_device_ids": ["0"],
        "transfer_protocol": "rdma",
        "decode_tp_size": 1,
    }
    body = {"seed": 2, "return_token_ids": True, "max_tokens": 4, "cache_salt": f"stream={stream}"}
    info, rows = {**pair.prefill.address, **ignored}, pair.prefill.metric(ROWS)
    answer = pair.prefill.chat(CHAT, **body, stream=stream, disaggregate_info=info)
    assert (answer if stream else answer["choices"]) == []
    assert pair.prefill.metric(ROWS) == rows
    with pair.transfers("ipc"):
        reply = pair.decode.chat(CHAT, **body, disaggregate_info=info)
    assert reply["choices"] == llama.chat(CHAT, **body)["choices"]
    assert pair.prefill.metric(ROWS) - rows == reply["usage"]["prompt_tokens"] - 1


def test_a_bad_field_is_named(pair):
    info, params = "disaggregate_info", "kv_transfer_params"
    good = pair.prefill.address
    fetch = {"do_remote_prefill": True, "remote_host": "localhost", "remote_port": pair.prefill.peer_port}
    ports = (None, 0, 65536, "80x", "", 1.5, [1])
    cases = [
        *(
            (pair.decode, {info: {**good, "prefill_connector_port": port}}, "must be a port")
            for port in ports
        ),
        *(
            (pair.decode, {info: {**good, "prefill_ip": host}}, "must be an address")
            for host in (None, 5, "a b")
        ),
        (pair.decode, {info: {**good, "prefill_ip": "0.0.0.0"}}, "no --cluster-key"),
        (pair.decode, {params: {**fetch, "remote_host": "::"}}, "no --cluster-key"),
        (pair.decode, {params: {**fetch, "do_remote_prefill": 1}}, "must be a boolean"),
        (pair.decode, {params: {**fetch, "do_remote_decode": True}}, "expected one"),
        (pair.decode, {params: fetch, info: good}, "cannot be combined"),
        (
            pair.decode,
            {params: {"do_remote_decode": True}},
            "--splitwise-role prefill, and this one is decode",
        ),
        (pair.prefill, {params: fetch}, "--splitwise-role decode, and this one is prefill"),
        (pair.prefill, {params: {"do_remote_decode": True}, "stream": True}, "cannot be streamed"),
    ]
    for instance, fields, words in cases:
        reply = instance.post("/v1/completions", {"prompt": "One", **fields})
        assert reply.status == 400 and words in reply.text, (fields, reply.text)
        assert reply.json()["error"]["param"] == next(iter(fields))


def test_three_commands_serve_a_real_model(real_model):
    messages = [{"role": "user", "content": "What is the capital of France? Answer in one sentence."}]
    fields = {"temperature": 0, "max_tokens": 12, "logprobs": True, "top_logprobs": 3}
    with Server(real_model, *PLAIN) as single:
        plain = single.chat(messages, **fields)
    with start_pair(real_model, router=True) as pair:
        with pair.transfers("ipc"):
            reply = pair.front.chat(messages, **fields)
        assert pair.prefill.metric(ROWS) == reply["usage"]["prompt_tokens"] - 1
        assert pair.decode.metric(ROWS) <= 12
    assert "Paris" in reply["choices"][0]["message"]["content"]
    assert (reply["choices"], reply["system_fingerprint"]) == (plain["choices"], plain["system_fingerprint"])
