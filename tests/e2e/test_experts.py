"""Mixtures of experts: against transformers, in every layout, and the promise with experts whole or split."""

import functools
import math

import pytest

import test_promise
from checkpoints import ABSENT, MODELS, copy_model, edit_json, edit_tensors, expected
from fleet import start_pair
from layouts import to_paddle
from live import LIVE, hand_over
from outputs import (
    assert_equal_bits,
    generate,
    generate_alone,
    generate_together,
    random_ids,
    rms_error,
    score,
)
from server import Server, errors_in, refusal
from test_bench import report
from test_oracle import assert_agrees
from test_promise import AT_ONCE, PLAIN, assert_equal_bits_under_pressure, fingerprint
from worker_kills import kill_and_await_replacement

NAMES = ["qwen3-moe", "ernie-moe"]
WHOLE = "--enable-expert-parallel"
PROMPTS = [random_ids(length, length) for length in (1, 7, 33)]
PROMPTS += [random_ids(70, 0) + random_ids(length, length) for length in (1, 230)]
SETTINGS = [{"max_tokens": 40}, {"max_tokens": 6, "temperature": 0.9, "seed": 1, "n": 2, "echo": True}]


def plain_cases(name):
    return [case for case in expected(name)["cases"] if not case["config"]]


@functools.cache
def plain_run(name):
    with Server(MODELS / name, *PLAIN) as server:
        return generate_alone(server, PROMPTS, SETTINGS)


def assert_plain_bits(server, name):
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), plain_run(name))
    assert "has no use for" not in server.log


@pytest.mark.parametrize("name", NAMES)
def test_float32_agrees_with_transformers(serve, tmp_path, name):
    plain = serve(name, "--dtype", "float32")
    for case in expected(name)["cases"]:
        edits = case["config"]
        server = serve(copy_model(name, tmp_path, edits), "--dtype", "float32") if edits else plain
        assert_agrees(server, case, case["prompt_length"], tolerance=2e-4)
        assert (fingerprint(server) == fingerprint(plain)) == (not edits)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("method", "most"), [("none", 1), ("wint8", 4), ("wint4", 25)])
def test_fewer_bits_stay_near_transformers(serve, name, method, most):
    server = serve(name, *["-q", method] * (method != "none"))
    assert rms_error(server, plain_cases(name)) <= most * expected(name)["bfloat16_rms_error"]
    assert method != "none" or "in bfloat16" in server.log  # though ERNIE's router is float32


def test_stacked_experts_are_the_same_model(serve, tmp_path):
    stacked = (MODELS / "ernie-moe-stacked/model.safetensors").read_bytes()
    assert b"experts.gate_up_proj" in stacked and b"mlp.gate.moe_statics" in stacked
    folder = copy_model("ernie-moe", tmp_path, files={"model.safetensors": stacked})
    assert_plain_bits(serve(folder, "-tp", 2, WHOLE), "ernie-moe")


@pytest.mark.parametrize("flags", [[], [WHOLE]], ids=str)
def test_the_paddle_layout_is_the_same_model(serve, tmp_path, flags):
    server = serve(to_paddle(copy_model("ernie-moe", tmp_path)), "-tp", 2, *flags)
    ids = random_ids(50, 0)
    assert score(server, ids) == score(serve("ernie-moe"), ids)


def test_a_config_that_transformers_did_not_write_takes_fastdeploys_defaults(serve, tmp_path):
    """The publisher's converter keeps Paddle's keys, which need not say that there are no shared experts."""
    folder = copy_model("ernie-moe", tmp_path, {"moe_num_shared_experts": 0})
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if "shared_experts" in name]:
            del tensors[name]
    ids = random_ids(50, 0)
    scores = score(serve(folder), ids)
    converted = dict.fromkeys(["moe_num_shared_experts", "transformers_version", "dtype"], ABSENT)
    edit_json(folder / "config.json", converted | {"torch_dtype": "bfloat16"})
    assert score(serve(folder), ids) == scores
    edit_json(to_paddle(folder) / "config.json", {"torch_dtype": ABSENT, "dtype": "bfloat16"})
    assert score(serve(folder), ids) == scores


def test_a_router_without_a_bias_is_one_with_a_bias_of_zeros(serve, tmp_path):
    without = copy_model("ernie-moe", tmp_path, {"moe_use_aux_free": False})
    zeros = copy_model("ernie-moe", tmp_path)
    with edit_tensors(without) as fewer, edit_tensors(zeros) as tensors:
        for name in [name for name in tensors if "correction_bias" in name]:
            tensors[name] = fewer.pop(name).with_values([0] * 5)
    ids = random_ids(50, 0)
    assert score(serve(without), ids) == score(serve(zeros), ids)


# On four ranks, one has no share of the experts' gated values.
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "flags",
    [["--threads", 5], [WHOLE], ["-tp", 2], ["-tp", 4], ["-tp", 2, WHOLE], ["-tp", 3, WHOLE, "--threads", 6]],
    ids=str,
)
def test_batches_threads_and_ranks(serve, name, flags):
    assert_plain_bits(serve(name, *flags), name)


@pytest.mark.parametrize(
    ("name", "method", "split"),
    [("qwen3-moe", "wint4", [WHOLE]), ("ernie-moe", "wint8", [WHOLE]), ("ernie-moe", "wint4", [])],
    ids=str,
)
def test_quantised_in_chunks_and_preempted(serve, name, method, split):
    server = serve(name, "-q", method, *AT_ONCE, *split)
    assert_equal_bits_under_pressure(server, test_promise.plain_run(name, "-q", method)[0])


def test_a_prompt_from_an_instance_that_splits_its_experts_otherwise():
    with start_pair(MODELS / "ernie-moe", prefill=["-tp", 2, WHOLE]) as pair, pair.transfers("ipc"):
        assert_equal_bits(generate_together(pair.front, PROMPTS, SETTINGS), plain_run("ernie-moe"))


def test_a_trainer_hands_over_stacked_experts_and_scores_its_rollout(serve):
    server = serve("ernie-moe", *LIVE, "--load-strategy", "meta", "-tp", 2, WHOLE)
    hand_over(server, MODELS / "ernie-moe-stacked")
    kill_and_await_replacement(server, 1)
    assert_plain_bits(server, "ernie-moe")
    [rollout] = generate(server, PROMPTS[2:3], max_tokens=20, temperature=1, seed=5)
    assert score(server, PROMPTS[2] + rollout["ids"])[-20:] == rollout["logprobs"]


@pytest.mark.parametrize("bits", [12, 16])
def test_weights_held_in_12_or_16_bits(serve, bits):
    assert_plain_bits(serve("qwen3-moe", env={"BATON_CPU_WEIGHT_BITS": bits}), "qwen3-moe")


def test_more_ranks_than_experts_in_full_steps(serve, tmp_path):
    """The experts' rows are then the largest tensor that the ranks exchange."""
    edits = {"moe_num_experts": 3, "moe_k": 3, "moe_num_shared_experts": 0, "moe_layer_start_index": 0}
    flags = ["--load-format", "dummy", "--max-num-batched-tokens", 128, "--max-num-seqs", 1]
    folder = copy_model("ernie-moe", tmp_path, edits)
    alone, spread = serve(folder, *flags), serve(folder, *flags, "-tp", 4, WHOLE)
    assert generate(spread, PROMPTS[-1:], max_tokens=4) == generate(alone, PROMPTS[-1:], max_tokens=4)


@pytest.mark.parametrize(
    ("name", "edits", "message"),
    [
        (
            "qwen3-moe",
            {"num_experts_per_tok": 8},
            "num_experts_per_tok is 8, but num_local_experts is only 7",
        ),
        ("qwen3-moe", {"num_experts": 8}, "num_experts is 8, but num_local_experts is 7"),
        ("qwen3-moe", {"num_local_experts": 5000}, "num_local_experts is 5000; expected 1 to 1024"),
        (
            "qwen3-moe",
            {"num_local_experts": 6},
            "mlp.gate.weight has the shape [7, 48], but config.json implies [6",
        ),
        ("qwen3-moe", {"mlp_only_layers": ABSENT}, "has no tensor model.layers.1.mlp.gate.weight"),
        ("qwen3-moe", {"decoder_sparse_step": 3}, "has no tensor model.layers.0.mlp.gate_proj.weight"),
        ("qwen3-moe", {"decoder_sparse_step": 0}, "decoder_sparse_step is 0"),
        ("ernie-moe", {"moe_k": 0}, "moe_k is 0; expected 1 to 32"),
        ("ernie-moe", {"moe_num_experts": [64, 64]}, "moe_num_experts"),
        ("ernie-moe", {"moe_num_shared_experts": -1}, "moe_num_shared_experts is -1"),
        ("ernie-moe", {"use_bias": True}, "use_bias is true; expected false"),
        ("ernie-moe", {"moe_gate_act": "sigmoid"}, "moe_gate_act is 'sigmoid'; expected softmax"),
        ("ernie-moe", {"moe_layer_interval": 2}, "has no tensor model.layers.2.mlp.gate_proj.weight"),
        ("ernie-moe", {"moe_layer_end_index": 1}, "has no tensor model.layers.2.mlp.gate_proj.weight"),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_wrong_config_is_named(tmp_path, name, edits, message):
    [error] = errors_in(refusal(copy_model(name, tmp_path, edits)))
    assert message in error


def test_a_missing_expert_is_named(tmp_path):
    folder, tensor = copy_model("qwen3-moe", tmp_path), "model.layers.2.mlp.experts.6.down_proj.weight"
    with edit_tensors(folder) as tensors:
        del tensors[tensor]
    assert f"has no tensor {tensor}" in refusal(folder, "-tp", 2, WHOLE)


def test_expert_parallelism_is_refused_for_a_dense_model():
    assert f"{WHOLE} needs a mixture of experts" in refusal(MODELS / "qwen3", WHOLE)


@pytest.mark.parametrize("flags", [[], ["-tp", 2, WHOLE]], ids=str)
def test_the_benchmarks_limit_counts_only_the_chosen_experts(tmp_path, flags):
    def server(k):
        edits = {"num_experts_per_tok": k, "hidden_size": 64, "moe_intermediate_size": 64}
        how = ["--load-format", "dummy", "--dtype", "float32", "--rounds", 1, "--bandwidth", 1, "--peak", 1e9]
        return report(
            copy_model("qwen3-moe", tmp_path, edits), "--workloads", "decode:1x1+2", "--profile", *how, *flags
        )

    one, three = server(1), server(3)
    two_more_in_two_layers = 2 * 2 * 3 * 64 * 64 * 4
    assert math.isclose(
        three["server"]["weight_bytes"] - one["server"]["weight_bytes"], two_more_in_two_layers, abs_tol=2
    )
    assert {"routing", "experts' gate, up", "experts' down"} < set(
        one["profiles"]["decode:1x1+2"][-1]["parts"]
    )
