"""Same request, same bits: however requests are run, they get what each gets alone on the plainest server."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkpoints import MODEL_NAMES, MODELS, copy_model, edit_tensors
from outputs import assert_equal_bits, generate, generate_alone, generate_together, random_ids
from server import Server, refusal

PLAIN = ["--threads", 1, "--max-num-seqs", 1, "--max-num-batched-tokens", 2048, "--no-enable-prefix-caching"]
STEPS = "vllm:iteration_tokens_total_count"
HITS = "vllm:prefix_cache_hits_total"
PREEMPTIONS = "vllm:num_preemptions_total"

PENALTIES = {"repetition_penalty": 1.3, "presence_penalty": 0.4, "frequency_penalty": 0.3}
SETTINGS = [
    {"max_tokens": 90},
    {"max_tokens": 24, "temperature": 0.9, "seed": 1, "top_p": 0.9, **PENALTIES},
    {"max_tokens": 12, "temperature": 1.4, "seed": 2, "top_k": 30, "min_p": 0.02, "n": 2},
    {"max_tokens": 2, "echo": True},
]


# Lengths on and beside the edges of blocks, tiles and attention segments. Three prompts share a prefix.
PROMPTS = [random_ids(length, length) for length in (1, 7, 16, 33, 257)]
PROMPTS += [random_ids(70, 0) + random_ids(length, length) for length in (1, 58, 530)]


def run_alone(model, flags, prompts, settings):
    with Server(model, *PLAIN, *flags) as server:
        outputs = generate_alone(server, prompts, settings)
        assert server.metric(HITS) == server.metric(PREEMPTIONS) == 0
        return outputs, server.metric(STEPS)


def run_together(server, prompts=PROMPTS, settings=SETTINGS):
    return generate_together(server, prompts, settings)


@functools.cache
def plain_run(name, *flags):
    """The outputs, and the steps that they took."""
    return run_alone(MODELS / name, flags, PROMPTS, SETTINGS)


def assert_keeps_the_promise(server, name):
    assert_equal_bits(run_together(server), plain_run(name)[0])


def assert_equal_bits_under_pressure(server, plain_outputs, prompts=PROMPTS, settings=SETTINGS):
    """The first setting outgrows the pool. It runs alone first, so that no race decides the preemption."""
    assert_equal_bits(run_together(server, prompts, settings[:1]), plain_outputs[:1])
    assert server.metric(PREEMPTIONS) > 0
    assert_equal_bits(run_together(server, prompts, settings), plain_outputs)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_the_settings_lead_to_different_outputs(name):
    greedy, sampled, several, _ = plain_run(name)[0]
    assert all(a["ids"][:24] != b["ids"] for a, b in zip(greedy, sampled, strict=True))
    assert all(a["ids"] != b["ids"] for a, b in zip(several[0::2], several[1::2], strict=True))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_batches(serve, name):
    server = serve(name, "--no-enable-prefix-caching")
    assert_keeps_the_promise(server, name)
    assert server.metric(STEPS) < plain_run(name)[1] / 3


@pytest.mark.parametrize(("name", "chunk"), [("llama", 1), ("llama", 7), ("qwen2", 64), ("qwen3", 101)])
def test_chunked_prefill(serve, name, chunk):
    server = serve(name, "--max-num-batched-tokens", chunk, "--max-num-seqs", 1, "--no-enable-prefix-caching")
    assert_keeps_the_promise(server, name)
    assert server.metric(STEPS) > plain_run(name)[1]


@pytest.mark.parametrize("block_size", [1, 5, 16, 64])
@pytest.mark.parametrize("name", ["llama", "qwen2"])
def test_block_sizes_with_a_cold_and_a_warm_cache(serve, name, block_size):
    server = serve(name, "--block-size", block_size)
    assert_keeps_the_promise(server, name)
    cold_hits = server.metric(HITS)
    assert_keeps_the_promise(server, name)
    assert server.metric(HITS) - cold_hits >= sum(max(len(prompt) - block_size, 0) for prompt in PROMPTS)


def test_a_conversation_that_reuses_the_kv_of_its_own_output(serve):
    server = serve("llama")
    prompt = PROMPTS[3] + generate(server, [PROMPTS[3]], max_tokens=60)[0]["ids"] + [5, 6]
    assert generate(server, [prompt]) == generate(serve("llama", *PLAIN), [prompt])
    assert server.metric(HITS) == 80


@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
@pytest.mark.parametrize("name", ["llama", "qwen3"])
def test_preemption(serve, name, caching):
    server = serve(name, "--num-gpu-blocks-override", 44, "--max-model-len", 700, caching)
    assert_equal_bits_under_pressure(server, plain_run(name)[0])


@pytest.mark.parametrize(("name", "threads"), [("llama", 2), ("llama-biased", 3), ("qwen2", 5)])
def test_threads(serve, name, threads):
    assert_keeps_the_promise(serve(name, "--threads", threads), name)


def test_weights_in_12_bits_take_less_memory_and_change_nothing(serve):
    small, plain = (serve("llama", env={"BATON_CPU_WEIGHT_BITS": bits}) for bits in (12, 16))
    for server in (small, plain):
        assert_keeps_the_promise(server, "llama")
    small_size, plain_size = (float(s.wait_for_log(r"held in ([\d.]+) MB")[1]) for s in (small, plain))
    assert small_size < 0.9 * plain_size


@pytest.mark.parametrize(
    ("name", "ranks"),
    [("llama", ranks) for ranks in range(1, 8)] + [("qwen3", 3), ("llama-biased", 2), ("llama-biased", 4)],
)
def test_ranks(serve, name, ranks):
    server = serve(name, "--tensor-parallel-size", ranks)
    assert len(server.worker_pids()) == ranks
    assert_keeps_the_promise(server, name)


@pytest.mark.parametrize("ranks", [2, 3, 4, 7])
def test_S22_heads_that_do_not_divide(serve, ranks):
    assert_keeps_the_promise(serve("qwen2", "--tensor-parallel-size", ranks), "qwen2")


def test_S22_more_ranks_than_heads_are_refused_before_a_worker_starts():
    log = refusal(MODELS / "qwen2", "--tensor-parallel-size", 15)
    assert "--tensor-parallel-size" in log
    assert " 14" in log
    assert "[rank" not in log


AT_ONCE = ["--tensor-parallel-size", 3, "--threads", 4, "--block-size", 5, "--max-num-batched-tokens", 37]
AT_ONCE += ["--max-num-seqs", 9, "--num-gpu-blocks-override", 140, "--max-model-len", 700]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_everything_at_once_in_each_type(serve, dtype):
    server = serve("llama-biased", "--dtype", dtype, *AT_ONCE)
    assert_equal_bits_under_pressure(server, plain_run("llama-biased", "--dtype", dtype)[0])
    assert server.metric(HITS) > 0


@pytest.mark.parametrize(("name", "dtype"), [("llama", "int8"), ("qwen3", "int8"), ("qwen2", "bfloat16")])
def test_everything_at_once_in_each_type_of_cache(serve, name, dtype):
    server = serve(name, "--kv-cache-dtype", dtype, *AT_ONCE)
    assert_equal_bits_under_pressure(server, plain_run(name, "--kv-cache-dtype", dtype)[0])
    assert server.metric(HITS) > 0


def test_everything_at_once_with_a_sliding_window(serve, tmp_path):
    window = {"use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1, "layer_types": None}
    folder = copy_model("qwen2", tmp_path, window)
    assert_equal_bits_under_pressure(serve(folder, *AT_ONCE), run_alone(folder, [], PROMPTS, SETTINGS)[0])


def test_scoring_an_output_gives_the_logprobs_that_it_was_decoded_with(llama):
    [output] = generate(llama, [PROMPTS[4]], max_tokens=40)
    [scored] = generate(llama, [PROMPTS[4] + output["ids"]], echo=True, max_tokens=0)
    assert scored["logprobs"][-40:] == output["logprobs"]


def test_S07_prompt_logprobs_on_a_warm_cache(serve):
    first, second = (random_ids(48, 0) + random_ids(9, seed) for seed in (1, 2))
    server, uncached = serve("llama"), serve("llama", "--no-enable-prefix-caching")
    for prompt in (first, second, first, second, second, first):
        [output] = generate(server, [prompt], echo=True, max_tokens=0)
        assert [value is None for value in output["logprobs"]] == [True] + [False] * 56
        assert [output] == generate(uncached, [prompt], echo=True, max_tokens=0)
        generate(server, [prompt], max_tokens=1)
    assert server.metric(HITS) >= 5 * 48


def test_S32_progress_under_pressure(serve, llama):
    server = serve("llama", "--num-gpu-blocks-override", 8, "--block-size", 16)
    prompts = [random_ids(40, seed) for seed in range(6)]
    with ThreadPoolExecutor(1) as pool:
        outputs = pool.submit(generate, server, prompts, max_tokens=60)
        too_long = server.post("/v1/completions", {"prompt": prompts[0], "max_tokens": 160})
        assert too_long.status == 400
        assert "128" in too_long.json()["error"]["message"]
        assert outputs.result() == [generate(llama, [prompt], max_tokens=60)[0] for prompt in prompts]
    assert server.metric(PREEMPTIONS) > 0


def fingerprint(server):
    return server.complete([1], max_tokens=1)["system_fingerprint"]


def test_the_fingerprint_follows_the_numbers_and_not_the_folder(serve, llama, tmp_path):
    assert fingerprint(serve(copy_model("llama", tmp_path))) == fingerprint(llama)
    others = [
        serve("llama", "--dtype", "float32"),
        serve(copy_model("llama", tmp_path, {"rms_norm_eps": 0.1})),
    ]
    for tensor in ("model.layers.1.mlp.down_proj.weight", "model.norm.weight"):
        folder = copy_model("llama", tmp_path)
        with edit_tensors(folder) as tensors:
            values = tensors[tensor].values()
            values[len(values) * 2 // 3] += 1
            tensors[tensor] = tensors[tensor].with_values(values)
        others.append(serve(folder))
    assert len({fingerprint(server) for server in [llama, *others]}) == 5


REAL_PROMPTS = [
    random_ids(3, 3),
    random_ids(20, 0) + random_ids(4, 1),
    random_ids(20, 0) + random_ids(9, 2),
]
REAL_SETTINGS = [{"max_tokens": 40}, {**SETTINGS[1], "max_tokens": 10}]


@pytest.fixture(scope="module")
def real_plain_outputs(real_model):
    return run_alone(real_model, [], REAL_PROMPTS, REAL_SETTINGS)[0]


@pytest.mark.parametrize("ranks", [1, 2, 7])
def test_a_real_model_under_pressure(serve, real_model, real_plain_outputs, ranks):
    flags = ["--block-size", 5, "--num-gpu-blocks-override", 20, "--max-num-batched-tokens", 23]
    server = serve(real_model, "--tensor-parallel-size", ranks, "--max-num-seqs", 8, *flags)
    assert_equal_bits_under_pressure(server, real_plain_outputs, REAL_PROMPTS, REAL_SETTINGS)
    assert server.metric(HITS) > 0
