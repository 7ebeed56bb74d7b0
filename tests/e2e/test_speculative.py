"""Drafts change no bit, with each method and however requests are run."""

import functools
import json
import re

import pytest

from checkpoints import MODELS, copy_model, edit_tensors, read_safetensors
from fleet import start_pair
from gpu import GpuServer, Trace, count, needs_plugin, needs_simulator
from layouts import to_paddle
from live import LIVE, control, make_version, update
from mpi_job import Job, what_is_missing
from outputs import assert_equal_bits, generate, generate_alone, generate_together, random_ids
from server import refusal
from test_promise import HITS, PENALTIES, PLAIN, STEPS, assert_equal_bits_under_pressure, run_alone
from worker_kills import REPLACED, kill_and_await_replacement, under_fire

HEAD = MODELS.parent / "mtp"
TARGET = MODELS / "ernie-moe"
RUNS, DRAFTED, ACCEPTED = (
    f"vllm:spec_decode_num_{name}_total" for name in ("drafts", "draft_tokens", "accepted_tokens")
)
METHODS = {
    "ngram": {"method": "ngram", "prompt_lookup_min": 1},
    "draft_model": {"method": "draft_model", "model": str(TARGET), "quantization": "wint4"},
    "mtp": {"method": "mtp", "model": str(HEAD)},
}
TWIN = {"method": "draft_model", "model": str(TARGET)}  # draws what the served model draws
EACH_METHOD = pytest.mark.parametrize("method", METHODS)

# With few tokens to choose from, even a poor drafter is often right.
FEW = {"allowed_token_ids": [40, 41, 42, 43]}
SETTINGS = [
    {"max_tokens": 90, **FEW},
    {"max_tokens": 24, "temperature": 0.9, "seed": 1, "top_p": 0.9, **PENALTIES},
    {"max_tokens": 30, "temperature": 3, "seed": 2, "n": 3, **FEW, **PENALTIES},
    {"max_tokens": 40, "temperature": 3, "seed": 3, "stop_token_ids": [43], "min_tokens": 9, **FEW},
    {"max_tokens": 5, "echo": True},
]
PROMPTS = [random_ids(length, length) for length in (1, 15, 16, 33, 257)]
PROMPTS += [random_ids(64, 0) + random_ids(length, length) for length in (1, 58)]


def drafting(keys, **more):
    """Always as many drafts as there is room for, unless `more` says otherwise."""
    return "--speculative-config", json.dumps(
        {"num_speculative_tokens": 3, "adaptive": False, **keys, **more}
    )


@functools.cache
def plain_outputs():
    return run_alone(TARGET, [], PROMPTS, SETTINGS)[0]


def assert_drafts_met_both_fates(server):
    assert 0 < server.metric(ACCEPTED) < server.metric(DRAFTED)


def accepted_by_position(server):
    pattern = r'^vllm:spec_decode_num_accepted_tokens_per_pos_total{.*position="\d+"} (\S+)$'
    return [float(value) for value in re.findall(pattern, server.get("/metrics").text, re.MULTILINE)]


@EACH_METHOD
@pytest.mark.parametrize("adaptive", [False, True])
def test_equal_bits_alone_and_together(serve, method, adaptive):
    server = serve(TARGET, *drafting(METHODS[method], adaptive=adaptive))
    assert_equal_bits(generate_alone(server, PROMPTS, SETTINGS), plain_outputs())
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), plain_outputs())
    assert server.metric(HITS) > 0
    assert sum(accepted_by_position(server)) == server.metric(ACCEPTED)
    if not adaptive:
        assert_drafts_met_both_fates(server)


PRESSURE = ["--block-size", 5, "--max-num-batched-tokens", 37, "--num-gpu-blocks-override", 90]


@EACH_METHOD
def test_equal_bits_on_three_ranks_with_chunks_and_preemption(serve, method):
    server = serve(TARGET, *drafting(METHODS[method]), "-tp", 3, *PRESSURE)
    assert_equal_bits_under_pressure(server, plain_outputs(), PROMPTS, SETTINGS)
    assert_drafts_met_both_fates(server)


@pytest.mark.parametrize("method", ["draft_model", "mtp"])
def test_equal_bits_with_an_int8_cache_and_quantised_weights(serve, method):
    light = ["--kv-cache-dtype", "int8", "--quantization", "wint8"]
    server = serve(TARGET, *drafting(METHODS[method]), *light)
    expected = run_alone(TARGET, light, PROMPTS, SETTINGS)[0]
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), expected)
    assert_drafts_met_both_fates(server)


def test_a_twin_is_always_right_so_its_kv_and_random_numbers_are(serve):
    server = serve(TARGET, *drafting(TWIN), *PRESSURE)
    assert_equal_bits_under_pressure(server, plain_outputs(), PROMPTS, SETTINGS)
    assert server.metric(ACCEPTED) == server.metric(DRAFTED) > 1000


@EACH_METHOD
def test_a_stop_string_may_end_inside_a_draft(serve, method):
    plain, server = serve(TARGET), serve(TARGET, *drafting(METHODS[method]))
    text = plain_outputs()[0][3]["text"]
    for end in range(12, 20):
        fields = {**SETTINGS[0], "stop": text[4:end]}
        [output] = generate(server, [PROMPTS[3]], **fields)
        assert [output] == generate(plain, [PROMPTS[3]], **fields)
        assert output["finish_reason"] == "stop"
    assert server.metric(ACCEPTED) > 0


@EACH_METHOD
def test_equal_bits_while_workers_are_killed(serve, method):
    server = serve(TARGET, *drafting(METHODS[method]), "-tp", 2)
    outputs = under_fire(server, lambda: generate_together(server, PROMPTS, SETTINGS), kills=2)
    assert_equal_bits(outputs, plain_outputs())
    assert server.metric(REPLACED) > 0
    assert_drafts_met_both_fates(server)


@EACH_METHOD
def test_equal_bits_from_prefill_to_decode(method):
    ranks = {"prefill": ["-tp", 2], "decode": ["-tp", 3]}
    with start_pair(TARGET, *drafting(METHODS[method]), **ranks) as pair, pair.transfers("ipc"):
        assert_equal_bits(generate_together(pair.front, PROMPTS, SETTINGS), plain_outputs())
        assert_drafts_met_both_fates(pair.decode)


@pytest.mark.skipif(bool(what_is_missing()), reason=what_is_missing() or "")
@pytest.mark.parametrize("method", ["draft_model", "mtp"])
def test_equal_bits_under_mpirun(method):
    with Job(TARGET, *drafting(METHODS[method]), ranks=2) as job:
        assert_equal_bits(generate_together(job, PROMPTS, SETTINGS), plain_outputs())
        assert_drafts_met_both_fates(job)


def steps_for_a_long_prompt(server):
    """Two plain steps and five of four tokens, and one more if the drafter has over 512 rows to make up."""
    before = server.metric(RUNS), server.metric(ACCEPTED)
    generate(server, [random_ids(700, 0)], max_tokens=22)
    return server.metric(RUNS) - before[0], server.metric(ACCEPTED) - before[1]


def test_the_drafters_kv_is_filled_late_and_then_found_in_the_prefix_cache(serve):
    server = serve(TARGET, *drafting(TWIN))
    assert steps_for_a_long_prompt(server) == (5, 14)
    assert steps_for_a_long_prompt(server) == (5, 15)


def test_the_drafters_kv_comes_from_the_prefill_instance():
    flags = [*drafting(TWIN), "--cache-transfer-protocol", "tcp", "--max-num-batched-tokens", 600]
    with start_pair(TARGET, *flags, prefill=["-tp", 2]) as pair, pair.transfers("tcp"):
        assert steps_for_a_long_prompt(pair.decode) == (5, 15)


def test_the_drafters_layers_count_in_the_pool(serve):
    def blocks(*flags):
        return int(
            serve(TARGET, "--kv-cache-memory-bytes", "4M", *flags).wait_for_log(r"pool: (\d+) blocks")[1]
        )

    assert blocks(*drafting(TWIN)) == blocks() // 2


@pytest.mark.parametrize("method", ["draft_model", "mtp"])
def test_equal_bits_after_new_weights(serve, tmp_path, method):
    version = make_version("ernie-moe", tmp_path, 1)
    expected = run_alone(version, [], PROMPTS, SETTINGS[:3])[0]
    server = serve(TARGET, *drafting(METHODS[method]), *LIVE)
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS[:1]), plain_outputs()[:1])
    update(server, version)
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS[:3]), expected)
    control(server, "/v1/sleep")
    control(server, "/v1/wakeup")
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS[:3]), expected)
    kill_and_await_replacement(server)
    accepted = server.metric(ACCEPTED)
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS[:3]), expected)
    assert server.metric(ACCEPTED) > accepted


def assert_drafts_as_torch_does(server):
    """tests/fixtures/make_mtp.py has the head's definition, and explains the cases."""
    expected = json.loads((HEAD / "expected.json").read_text())
    runs = []
    for case in 2 * expected["cases"]:  # the second time from the prefix cache
        fields = {"max_tokens": len(case["output"]), "allowed_token_ids": case["allowed"]}
        assert generate(server, [case["prompt"]], **fields)[0]["ids"] == case["output"]
        runs += case["accepted"]
        assert server.metric(RUNS) == len(runs)
        assert accepted_by_position(server) == [sum(n > at for n in runs) for at in range(expected["drafts"])]


@pytest.mark.parametrize("layout", ["apart", "together", "paddle"])
def test_the_mtp_head_agrees_with_torch(serve, tmp_path, layout):
    folder = copy_model("ernie-moe", tmp_path)
    if layout != "apart":
        with edit_tensors(folder) as tensors:
            tensors |= read_safetensors(HEAD / "model.safetensors")
    if layout == "paddle":
        to_paddle(folder)
    keys = METHODS["mtp"] if layout == "apart" else {"method": "ernie_mtp"}
    server = serve(
        folder, *drafting(keys), "--dtype", "float32", "--block-size", 5, "-tp", 1 + (layout == "apart")
    )
    assert_drafts_as_torch_does(server)
    assert "no use for" not in server.log


def test_the_mtp_head_agrees_with_torch_after_a_transfer():
    with start_pair(TARGET, *drafting(METHODS["mtp"]), "--dtype", "float32") as pair, pair.transfers("ipc"):
        assert_drafts_as_torch_does(pair.decode)


def test_a_draft_model_of_another_shape_and_a_shorter_context(serve, tmp_path):
    drafter = copy_model("ernie", tmp_path, {"max_position_embeddings": 64})
    server = serve(TARGET, *drafting({"model": str(drafter)}), "-tp", 2)
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), plain_outputs())
    assert_drafts_met_both_fates(server)


def test_drafters_that_cannot_work_are_refused(tmp_path):
    other = copy_model("ernie", tmp_path)
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    small = copy_model("ernie", tmp_path, {"vocab_size": 200})
    for model, keys, reason in [
        (TARGET, {"model": str(other)}, r"another vocabulary than .*: its token \d+ is 'b', not 'a'"),
        (TARGET, {"model": str(small)}, "another vocabulary than .*: it has 200 tokens, not 320"),
        (
            TARGET,
            {"model": str(tmp_path / "absent")},
            "the model of --speculative-config: there is no folder",
        ),
        (TARGET, {"method": "mtp"}, r"cannot load the MTP head .*mtp_emb_norm\.0\.weight"),
        (MODELS / "llama", {"method": "mtp"}, "needs ERNIE 4.5's head"),
        (TARGET, {"method": "eagle"}, "expected one of: none, ngram, draft_model, mtp"),
    ]:
        assert re.search(reason, refusal(model, *drafting(keys)))


def test_fastdeploys_keys_are_taken_and_those_without_effect_are_named(serve):
    keys = {"method": "mtp", "model": str(HEAD), "num_speculative_tokens": 1, "num_model_steps": 2}
    ignored = {"verify_strategy": "topp", "num_extra_cache_layer": 1, "num_gpu_block_expand_ratio": 1}
    server = serve(TARGET, "--speculative-config", json.dumps(keys | ignored))
    assert re.findall(r"(\w+) of --speculative-config is ignored", server.log) == list(ignored)
    assert len(accepted_by_position(server)) == 2


def test_a_server_on_a_cpu_drafts_ngrams_unasked(serve):
    server = serve(TARGET, "--device", "cpu", plain=False)
    assert_equal_bits(generate_alone(server, PROMPTS, SETTINGS), plain_outputs())
    assert server.metric(ACCEPTED) > 0
    assert (
        serve("llama", "--convert", "embed", plain=False).post("/v1/embeddings", {"input": "a"}).status == 200
    )


def test_the_method_none_drafts_nothing(serve):
    server = serve(TARGET, *drafting({"method": "none"}))
    generate(server, [PROMPTS[3]], **SETTINGS[0])
    assert (server.metric(DRAFTED), server.metric(STEPS)) == (0, 90)


GPU_PROMPTS, GPU_SETTINGS = (
    PROMPTS[1:3],
    [{**SETTINGS[0], "max_tokens": 16}, {**SETTINGS[2], "max_tokens": 8, "n": 2}],
)


@functools.cache
def plain_gpu_outputs():
    with GpuServer(TARGET, *PLAIN, "--enforce-eager") as server:
        return generate_alone(server, GPU_PROMPTS, GPU_SETTINGS)


@needs_plugin
@needs_simulator
@pytest.mark.parametrize(("keys", "ranks"), [(METHODS["ngram"], 1), (TWIN, 1), (METHODS["mtp"], 2)])
def test_equal_bits_on_gpus_with_graphs(tmp_path, keys, ranks):
    trace = Trace(tmp_path)
    with GpuServer(TARGET, *drafting(keys), ranks=ranks, env=trace.env) as server:
        outputs = [generate(server, GPU_PROMPTS, **fields) for fields in GPU_SETTINGS]
        assert_equal_bits(outputs, plain_gpu_outputs())
        assert server.metric(ACCEPTED) > 0
        assert keys != TWIN or server.metric(ACCEPTED) == server.metric(DRAFTED)
        assert count(trace.news(server), "graph ") >= 3


@needs_plugin
@needs_simulator
def test_the_drafters_kv_comes_back_from_the_swap_space():
    flags = ["--num-gpu-blocks-override", 4, "--max-model-len", 64, "--swap-space", 0.001]
    with GpuServer(TARGET, *drafting(TWIN), *flags) as server:
        first, _, again = (generate(server, [random_ids(50, seed)], max_tokens=7) for seed in (1, 2, 1))
        assert again == first
        assert server.metric("baton:swapped_in_blocks_total") > 0
        assert server.metric(ACCEPTED) == server.metric(DRAFTED) > 0
