"""/v1/embeddings against sentence-transformers and transformers; make_embeddings.py describes the data."""

import base64
import json
import math
import os
import shutil
import signal
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkpoints import MODELS, copy_model, edit_tensors
from fleet import Router
from gpu import GpuServer, needs_plugin
from outputs import random_ids
from server import Server, refusal, wait_until
from worker_kills import LOSSES

FIXTURES = MODELS.parent / "embeddings"
TINY = FIXTURES / "qwen3-embedding"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
TEXTS, IDS = EXPECTED["texts"], EXPECTED["ids"]
FLOAT32 = ["--dtype", "float32"]
HITS, PREEMPTIONS = "vllm:prefix_cache_hits_total", "vllm:num_preemptions_total"
RUNNING = "vllm:num_requests_running"


def pooler(**keys):
    return ["--override-pooler-config", json.dumps(keys)]


def embed(server, inputs, **fields):
    data = server.call("/v1/embeddings", input=inputs, **fields)["data"]
    assert [item["index"] for item in data] == list(range(len(data)))
    return [item["embedding"] for item in data]


def assert_close(vectors, wanted, tolerance=2e-5):
    for vector, reference in zip(vectors, wanted, strict=True):
        assert vector == pytest.approx(reference, abs=tolerance)


def cosine(one, other):
    return sum(a * b for a, b in zip(one, other, strict=True)) / math.hypot(*one) / math.hypot(*other)


def tiny_with(parent, files):
    folder = shutil.copytree(TINY, parent / "model")
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def embedder():
    with Server(TINY, *FLOAT32, "--enable-prompt-tokens-details") as server:
        yield server


def test_the_official_client_gets_what_sentence_transformers_gives(embedder):
    reply = embedder.client.embeddings.create(model=embedder.model, input=TEXTS)
    assert_close([item.embedding for item in reply.data], EXPECTED["LAST"])
    assert (reply.object, reply.model, reply.data[0].object) == ("list", embedder.model, "embedding")
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, IDS))
    shorter = embedder.client.embeddings.create(model=embedder.model, input=TEXTS, dimensions=16)
    assert_close([item.embedding for item in shorter.data], EXPECTED["dimensions"])


def test_s39_base64_holds_the_same_float32_values(serve):
    server = serve(TINY)  # in bfloat16
    [text] = embed(server, TEXTS[1], encoding_format="base64")
    packed = base64.b64decode(text, validate=True)
    assert len(packed) == 256
    assert [list(struct.unpack("<64f", packed))] == embed(server, TEXTS[1], encoding_format="float")


def test_s40_the_closing_token_is_appended_once_to_text_and_never_to_ids(embedder):
    text, ids = TEXTS[2], IDS[2]
    assert ids[-1] == 0 and ids.count(0) == 1  # EOS is 2
    reply = embedder.call("/v1/embeddings", input=text)
    vector = reply["data"][0]["embedding"]
    assert reply["usage"]["prompt_tokens"] == len(ids)
    assert cosine(vector, EXPECTED["LAST"][2]) >= 0.9999
    assert embed(embedder, ids) == [vector]
    assert embedder.call("/v1/embeddings", input=ids[:-1])["usage"]["prompt_tokens"] == len(ids) - 1
    assert embed(embedder, ids[:-1]) == embed(embedder, text, add_special_tokens=False) != [vector]


def test_every_form_of_input_gives_the_same_bits(embedder):
    alone = [embed(embedder, text)[0] for text in TEXTS]
    assert embed(embedder, TEXTS) == embed(embedder, IDS) == alone
    messages = [{"role": "user", "content": "Hello"}]
    rendered = "<|im_start|>user\nHello<|im_end|>\n"
    assert embed(embedder, None, messages=messages) == embed(embedder, rendered, add_special_tokens=False)
    assert embed(embedder, None, messages=messages, add_special_tokens=True) == embed(embedder, rendered)


def test_truncation_keeps_the_start_and_the_closing_token(embedder):
    assert_close(embed(embedder, TEXTS, truncate_prompt_tokens=8), EXPECTED["truncated"])
    for given in (TEXTS[3], IDS[3]):
        kept = embed(embedder, given, truncate_prompt_tokens=8, truncation_side="left")
        assert kept == embed(embedder, IDS[3][-8:])
    filled = embedder.call("/v1/embeddings", input=TEXTS[3] * 9, truncate_prompt_tokens=-1)
    assert filled["usage"]["prompt_tokens"] == 1024


def test_a_request_may_leave_out_the_normalisation_and_learns_of_cache_hits(embedder):
    ids = random_ids(40, 9)
    [unit], reply = embed(embedder, ids), embedder.call("/v1/embeddings", input=ids, normalize=False)
    raw = reply["data"][0]["embedding"]
    assert math.hypot(*raw) > 2
    assert_close([[value / math.hypot(*raw) for value in raw]], [unit], 1e-6)
    assert reply["usage"]["prompt_tokens_details"] == {"cached_tokens": 32}


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"input": None}, "input", "required"),
        ({"input": []}, "input", "empty"),
        ({"input": [[1], []]}, "input", "input[1] must not be empty"),
        ({"input": 5}, "input", "a string or token ids"),
        ({"input": [300]}, "input", "token id 300"),
        ({"input": [1] * 1025}, "input", "1024 tokens; truncate_prompt_tokens"),
        ({"input": ["a"] * 2049}, "input", "2048"),
        ({"messages": [{"role": "user", "content": "a"}]}, "input", "both"),
        ({"dimensions": 0}, "dimensions", "from 1 to 64"),
        ({"dimensions": 65}, "dimensions", "from 1 to 64"),
        ({"encoding_format": "hex"}, "encoding_format", "float or base64"),
        ({"embed_dtype": "float16"}, "embed_dtype", "float32"),
        ({"truncate_prompt_tokens": 0}, "truncate_prompt_tokens", "from 1 to 1024"),
        ({"stream": True}, "stream", "false"),
    ],
)
def test_a_bad_field_is_named(embedder, fields, param, cause):
    reply = embedder.post("/v1/embeddings", {"input": "a"} | fields)
    error = reply.json()["error"]
    assert (reply.status, error["param"]) == (400, param)
    assert cause in error["message"]


def test_a_server_says_what_it_is_not_for(embedder, llama):
    for server, path, cause in [
        (embedder, "/v1/completions", "--runner generate"),
        (embedder, "/v1/chat/completions", "--runner generate"),
        (llama, "/v1/embeddings", "--convert embed"),
    ]:
        reply = server.post(path, {"prompt": "a", "input": "a"})
        assert reply.status == 400 and cause in reply.text
    assert embedder.post("/v1/embeddings", {"input": "a", "model": "other"}).status == 404


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (pooler(pooling_type="MAX"), "LAST, MEAN, CLS"),
        (pooler(softmax=True), "unknown key 'softmax'"),
        (["--runner", "generate", "--convert", "embed"], "--runner is 'generate'"),
        (["--runner", "generate"], "no tensor lm_head.weight"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, cause):
    assert cause in refusal(TINY, *flags)


def test_a_folder_as_sentence_transformers_saves_it_today(serve, tmp_path):
    assert "Qwen3Model" in EXPECTED["saved"]["config.json"]
    assert_close(embed(serve(tiny_with(tmp_path, EXPECTED["saved"]), *FLOAT32), TEXTS), EXPECTED["MEAN"])


def test_the_first_token_by_vllms_flag(serve):
    server = serve(TINY, *FLOAT32, "--pooler-config", '{"pooling_type": "CLS"}')
    assert_close(embed(server, TEXTS), EXPECTED["CLS"])


def test_sentence_bert_config_sets_the_length_and_the_case(serve, tmp_path):
    settings = json.dumps({"max_seq_length": 300, "do_lower_case": True})
    server = serve(tiny_with(tmp_path, {"sentence_bert_config.json": settings}), *FLOAT32)
    assert server.get("/v1/models").json()["data"][0]["max_model_len"] == 300
    assert_close(embed(server, TEXTS), EXPECTED["lower_case"])


@pytest.mark.parametrize("name", EXPECTED["converted"])
def test_a_converted_decoder_agrees_with_transformers(serve, name):
    server = serve(name, "--convert", "embed", *FLOAT32)
    assert_close(embed(server, IDS[-1]), [EXPECTED["converted"][name]])
    assert "no use for" not in server.log


def test_the_head_is_not_read_and_nan_fails_only_its_own_request(serve, tmp_path):
    folder = copy_model("qwen2", tmp_path)
    with edit_tensors(folder) as tensors:
        tensors["lm_head.weight"] = tensors["model.norm.weight"]  # of a shape that would be refused
        table = tensors["model.embed_tokens.weight"]
        tensors["model.embed_tokens.weight"] = table.with_values([*table.values()[:-1], math.nan])
    server = serve(folder, "--runner", "pooling", *FLOAT32)
    reply = server.post("/v1/embeddings", {"input": [319]})
    assert reply.status == 500 and "NaN" in reply.text
    assert_close(embed(server, IDS[-1]), [EXPECTED["converted"]["qwen2"]])


def test_quantised_weights_stay_close(serve):
    vectors = embed(serve(TINY, "--quantization", "wint8"), TEXTS)
    assert min(map(cosine, vectors, EXPECTED["LAST"])) > 0.995


@pytest.mark.parametrize("kind", ["LAST", "MEAN"])
def test_smollm2_agrees_with_transformers(serve, real_model, kind):
    expected = json.loads((FIXTURES / "smollm2.json").read_text())
    server = serve(real_model, "--convert", "embed", *FLOAT32, *pooler(pooling_type=kind))
    assert_close(embed(server, expected["texts"]), expected[kind])


# Lengths on and beside the edges of blocks and attention segments. The last two share a prefix.
PROMPTS = [random_ids(length, length) for length in (1, 16, 33)]
PROMPTS += [random_ids(70, 0) + random_ids(length, length) for length in (1, 190)]
PLAIN = ["--threads", 1, "--max-num-seqs", 1, "--no-enable-prefix-caching"]
CUT_UP = ["--max-num-batched-tokens", 13, "--block-size", 5]


@pytest.fixture(scope="module", params=["LAST", "MEAN", "CLS"])
def plain(request):
    """The flags for a type of pooling, and what one worker with one prompt at a time makes of PROMPTS."""
    flags = pooler(pooling_type=request.param)
    with Server(TINY, *flags, *PLAIN) as server:
        return flags, embed(server, PROMPTS)


def test_equal_bits_across_batches_chunks_cache_hits_and_ranks(serve, plain):
    flags, vectors = plain
    server = serve(TINY, *flags, *CUT_UP, "--tensor-parallel-size", 3)
    assert embed(server, PROMPTS) == vectors
    assert embed(server, PROMPTS[::-1]) == vectors[::-1]
    assert (server.metric(HITS) > 0) == ("LAST" in flags[1])


def test_equal_bits_after_preemption_and_a_killed_worker(serve, plain):
    flags, vectors = plain
    server = serve(TINY, *flags, *CUT_UP, *PLAIN)
    [worker] = server.worker_pids()
    with ThreadPoolExecutor(2) as pool:
        os.kill(worker, signal.SIGSTOP)  # so that the first input is still under way when it is killed
        killed = pool.submit(embed, server, PROMPTS[::-1])
        wait_until(lambda: server.metric(RUNNING), "an input to run")
        urgent = pool.submit(embed, server, PROMPTS[2], priority=-1)
        os.kill(worker, signal.SIGKILL)
        assert (killed.result(), urgent.result()) == (vectors[::-1], vectors[2:3])
        assert server.metric(LOSSES) == 1

        before = server.metric(PREEMPTIONS)
        while server.metric(PREEMPTIONS) == before and "CLS" not in flags[1]:  # whose one row cannot be cut
            batch = pool.submit(embed, server, PROMPTS[-1:] * 10)
            # Urgent inputs that went on coming could starve the batch.
            while not batch.done() and server.metric(PREEMPTIONS) == before:
                assert embed(server, PROMPTS[2], priority=-1) == vectors[2:3]
            assert batch.result() == vectors[-1:] * 10


@pytest.mark.parametrize("plain", ["MEAN"], indirect=True)
def test_replicas_and_a_router_that_loses_an_instance(serve, plain):
    flags, vectors = plain
    with Router() as router, ThreadPoolExecutor(1) as pool:
        doomed = serve(TINY, *flags, "--router", router.url)
        router.wait_for_instances(mixed=1)
        os.kill(doomed.worker_pids()[0], signal.SIGSTOP)
        moved = pool.submit(embed, router, PROMPTS)
        wait_until(lambda: doomed.metric(RUNNING), "the inputs to arrive")
        replicas = serve(TINY, *flags, "--router", router.url, "--data-parallel-size", 2)
        router.wait_for_instances(mixed=3)
        for pid in doomed.pids():
            os.kill(pid, signal.SIGKILL)
        assert moved.result() == vectors
        assert [embed(replicas, ids)[0] for ids in PROMPTS] == vectors
        assert router.post("/v1/embeddings", {"input": []}).status == 400


@needs_plugin
@pytest.mark.parametrize(("kind", "normalize"), [("LAST", True), ("MEAN", False)])
def test_a_gpu_agrees_with_the_reference_and_keeps_its_bits(kind, normalize):
    flags = pooler(pooling_type=kind, normalize=normalize)
    inputs = [
        *IDS[:3],
        IDS[0],
        IDS[0],
        IDS[2],
    ]  # one token by itself runs in a graph, from its second time on
    with GpuServer(TINY, *flags, "--enforce-eager", "--max-num-seqs", 1) as server:
        vectors = embed(server, inputs)
    assert min(map(cosine, vectors, EXPECTED[kind][:3])) > 0.999
    with GpuServer(TINY, *flags, "--max-num-batched-tokens", 20, ranks=2) as server:
        assert embed(server, inputs) == vectors
        assert [embed(server, IDS[0])[0] for _ in range(3)] == [vectors[0]] * 3
