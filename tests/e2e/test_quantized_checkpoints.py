"""Checkpoints that come quantised. tests/fixtures/make_quantized.py wrote them with their own tools."""

import functools
import json
import re
import shutil
import struct

import pytest

from checkpoints import ABSENT, MODELS, Tensor, copy_model, edit_json, edit_tensors
from fleet import start_pair
from outputs import assert_equal_bits, generate_alone, generate_together, random_ids, rms_error, score
from server import Server, refusal

QUANTIZED = MODELS.parent / "quantized"
NAMES = sorted(folder.name for folder in QUANTIZED.iterdir())
TOKENIZER = ("--tokenizer", MODELS / "llama")
FLOAT32 = (*TOKENIZER, "--dtype", "float32")
PLAIN = ("--threads", 1, "--max-num-seqs", 1, "--no-enable-prefix-caching")
PROMPTS = [random_ids(1, 1), random_ids(40, 0) + random_ids(21, 2), random_ids(40, 0) + random_ids(150, 3)]
SETTINGS = [{"max_tokens": 8}, {"max_tokens": 4, "temperature": 0.9, "seed": 1, "n": 2, "echo": True}]
UP, DOWN = "model.layers.0.mlp.up_proj", "model.layers.0.mlp.down_proj"


def expected(name):
    return json.loads((QUANTIZED / name / "expected.json").read_text())


def copy(name, parent, **edits):
    """The edits go over quantization_config."""
    folder = shutil.copytree(QUANTIZED / name, parent / f"{name}-{len(list(parent.iterdir()))}")
    config = json.loads((folder / "config.json").read_text())["quantization_config"] | edits
    edit_json(folder / "config.json", {"quantization_config": config})
    return folder


def run(folder, *flags):
    with Server(folder, *FLOAT32, *flags) as server:
        return generate_together(server, PROMPTS, SETTINGS)


@functools.cache
def plain_run(name):
    """The outputs, the scores of the oracle's ids, and the log."""
    with Server(QUANTIZED / name, *FLOAT32, *PLAIN) as server:
        return generate_alone(server, PROMPTS, SETTINGS), score(server, expected(name)["ids"]), server.log


def edit_words(tensor, edit):
    words = [edit(word) % 2**32 for (word,) in struct.iter_unpack("<I", tensor.data)]
    return Tensor(tensor.dtype, tensor.shape, struct.pack(f"<{len(words)}I", *words))


@pytest.mark.parametrize("name", [name for name in NAMES if name != "w8a8"])
def test_float32_agrees_with_transformers(name):
    assert plain_run(name)[1] == pytest.approx(expected(name)["logprobs"][1:], abs=2e-4)


def test_w8a8_rounds_its_inputs_no_worse_than_compressed_tensors_does(serve):
    """Both round each token to 8 bits, in 127 or 127.5 steps, so their errors are alike but not equal."""
    error = rms_error(serve(QUANTIZED / "w8a8", *FLOAT32), [expected("w8a8")])
    assert 0.5 < error / expected("w8a8")["rounded_inputs_rms_error"] < 1.25


def test_w8a8_weights_without_rounded_inputs_agree_with_transformers(serve, tmp_path):
    weights = {"type": "int", "num_bits": 8, "strategy": "channel"}
    server = serve(copy("w8a8", tmp_path, config_groups={"all": {"weights": weights}}), *FLOAT32)
    case = expected("w8a8")
    assert score(server, case["ids"]) == pytest.approx(case["logprobs"][1:], abs=2e-4)


@pytest.mark.parametrize(("name", "dtype"), [("fp8-blocks", "bfloat16"), ("gptq", "float16")])
def test_the_checkpoints_own_type_is_no_further_off_than_in_transformers(serve, name, dtype):
    server = serve(QUANTIZED / name, *TOKENIZER)
    assert rms_error(server, [expected(name)]) <= expected(name)[f"{dtype}_rms_error"]
    assert f"of {dtype}" in server.log


@pytest.mark.parametrize("name", NAMES)
def test_batches_chunks_threads_and_ranks_off_the_edges_of_blocks(name):
    ranks = 3 if name.endswith(("moe", "gpt2")) else 5
    flags = ["-tp", ranks, "--threads", ranks + 1, "--max-num-batched-tokens", 37, "--block-size", 5]
    assert_equal_bits(run(QUANTIZED / name, *flags), plain_run(name)[0])


@pytest.mark.parametrize("name", ["fp8-blocks-moe", "gptq-moe"])
def test_expert_parallelism(name):
    assert_equal_bits(run(QUANTIZED / name, "-tp", 3, "--enable-expert-parallel"), plain_run(name)[0])


def test_a_prompt_from_another_instance_that_names_the_method():
    with start_pair(QUANTIZED / "awq", *FLOAT32, prefill=["-q", "awq"]) as pair, pair.transfers("ipc"):
        assert_equal_bits(generate_together(pair.front, PROMPTS, SETTINGS), plain_run("awq")[0])


@pytest.mark.parametrize("name", NAMES)
def test_only_a_loss_of_bits_or_of_memory_is_warned_of(name):
    warnings = {"mixed": ["are expanded and rounded"], "w4a16-actorder": ["twice their memory"]}
    found = re.findall(r"are expanded and rounded|twice their memory|has no use for", plain_run(name)[2])
    assert found == warnings.get(name, [])


def test_the_checkpoints_own_method_wins_over_wint4(serve):
    server = serve(QUANTIZED / "gptq", *FLOAT32, "-q", "wint4")
    assert "--quantization wint4 is ignored: the checkpoint comes in gptq" in server.log
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), plain_run("gptq")[0])


def test_a_method_that_is_not_the_checkpoints_is_refused():
    assert "--quantization is fp8, but the checkpoint's quant_method is awq" in refusal(
        QUANTIZED / "awq", *TOKENIZER, "-q", "fp8"
    )
    assert "has no quantization_config" in refusal(MODELS / "llama", "-q", "gptq")


def test_vllms_fp8_by_tensor_has_the_tensors_of_compressed_tensors(tmp_path):
    folder = copy("fp8-tensors", tmp_path)
    edit_json(
        folder / "config.json",
        {"quantization_config": {"quant_method": "fp8", "activation_scheme": "static"}},
    )
    with edit_tensors(folder) as tensors:
        tensors |= {
            name: Tensor(t.dtype, [], t.data) for name, t in tensors.items() if name.endswith("_scale")
        }
    [ours, *_], [theirs, *_] = run(folder, "-q", "fp8"), plain_run("fp8-tensors")[0]
    assert [out["logprobs"] for out in ours] == [out["logprobs"] for out in theirs]


def test_gptq_v2_stores_zeros_as_they_are_and_v1_may_borrow(tmp_path):
    """GPTQModel makes v1 of v2 by subtracting from whole words. Each word's second zero is then made 0."""

    def variant(edit, **config):
        folder = copy("gptq", tmp_path, **config)
        with edit_tensors(folder) as tensors:
            tensors |= {name: edit_words(t, edit) for name, t in tensors.items() if name.endswith("qzeros")}
        return run(folder)

    ones = 0x11111111
    assert_equal_bits(variant(lambda word: word + ones, checkpoint_format="gptq_v2"), plain_run("gptq")[0])
    assert_equal_bits(
        variant(lambda word: (word + ones & ~0xF0) - ones),
        variant(lambda word: word + ones & ~0xF0, checkpoint_format="gptq_v2"),
    )


def test_gptq_layers_may_have_other_bits_and_groups_than_the_default(tmp_path):
    folder = copy(
        "gptq-moe", tmp_path, bits=8, group_size=128, dynamic={"+:.*": {"bits": 4, "group_size": 32}}
    )
    assert_equal_bits(run(folder), plain_run("gptq-moe")[0])


@pytest.mark.parametrize("suffix", ["qweight", "qzeros", "scales", "g_idx"])
def test_every_tensor_of_a_layer_enters_the_fingerprint(serve, tmp_path, suffix):
    folder = copy("gptq", tmp_path)
    with edit_tensors(folder) as tensors:
        old = tensors[f"{DOWN}.{suffix}"]
        tensors[f"{DOWN}.{suffix}"] = Tensor(old.dtype, old.shape, old.data[4:] + old.data[:4])
    reply = serve(folder, *FLOAT32).complete([5], max_tokens=1)
    assert reply["system_fingerprint"] != plain_run("gptq")[0][0][0]["fingerprint"]


@pytest.mark.parametrize(
    ("config", "bits"),
    [
        ({"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": True}, 4.45),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, 8.35),
    ],
    ids=["gptq", "fp8"],
)
def test_random_weights_take_the_configs_format_and_stay_small(serve, tmp_path, config, bits):
    sizes = {"hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 128}
    sizes |= {"intermediate_size": 1024, "num_hidden_layers": 1, "quantization_config": config}
    server = serve(copy_model("llama", tmp_path, sizes), "--load-format", "dummy", "--log-level", "debug")
    footprint = json.loads(re.search(r'\{.*"weight_bytes".*\}', server.log)[0])
    layer_bytes = footprint["weight_bytes"] - 1.5 * footprint["head_weights"]
    assert 8 * layer_bytes / footprint["layer_weights"] == pytest.approx(bits, abs=0.2)
    assert all(-20 < logprob < 0 for logprob in score(server, random_ids(9, 0)))


def weights(**keys):
    return {
        "config_groups": {"all": {"weights": {"type": "int", "num_bits": 4, "strategy": "channel"} | keys}}
    }


@pytest.mark.parametrize(
    ("name", "edits", "message"),
    [
        (
            "awq",
            {"quant_method": "bitsandbytes"},
            '"bitsandbytes"; baton supports awq, compressed-tensors, fp8, gptq',
        ),
        (
            "awq",
            {"quant_method": None, "moe_quant_type": "w4a8"},
            '"w4a8"} has no quant_method; baton supports awq,',
        ),
        ("awq", {"version": "gemv"}, 'version is "gemv"; baton supports gemm'),
        ("awq", {"group_size": 0}, "group_size is 0"),
        ("awq", {"group_size": 64}, f"{DOWN}.scales has the shape [4, 96], but"),
        ("gptq", {"bits": 3}, "bits is 3; baton supports 4, 8"),
        ("gptq", {"checkpoint_format": "marlin"}, '"marlin"; baton supports gptq, gptq_v2'),
        ("fp8-blocks", {"weight_block_size": [128, 128]}, "quantization_config imply [1, 1]"),
        ("fp8-blocks", {"fmt": "e5m2"}, "baton supports e4m3"),
        ("w4a16", {"format": "nvfp4-pack-quantized"}, "baton supports int-quantized"),
        ("w4a16", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        ("w4a16", {"transform_config": {"config_groups": {}}}, "transform_config"),
        ("w4a16", weights(strategy="tensor_group"), "baton supports tensor, channel, group, block"),
        ("w4a16", weights(num_bits=8), f"{DOWN}.weight_packed has a type or a number of bits"),
        ("w4a16", weights(), f"{DOWN}.weight_scale has the shape [96, 4]"),
    ],
    ids=lambda value: value if isinstance(value, str) and value in NAMES else "",
)
def test_a_config_that_is_not_supported_or_does_not_fit_is_named(tmp_path, name, edits, message):
    assert message in refusal(copy(name, tmp_path, **edits), *TOKENIZER)


def starting_with(data):
    return lambda old: Tensor(old.dtype, old.shape, data + old.data[len(data) :])


@pytest.mark.parametrize(
    ("name", "suffix", "edit", "message"),
    [
        ("awq", "qweight", None, "has no tensor"),
        ("w4a16", "weight_packed", None, "has no tensor"),
        ("awq", "qzeros", None, "has no tensor"),
        ("gptq", "g_idx", None, "has no tensor"),
        ("gptq", "g_idx", starting_with(b"\2"), "holds 2; expected groups from 0 to 1"),
        ("gptq", "scales", starting_with(b"\0\x7c"), "holds inf; expected finite scales"),
        ("fp8-blocks", "weight", starting_with(b"\xff"), "holds NaN"),
        ("fp8-blocks", "weight", lambda t: Tensor("F8_E5M2", t.shape, t.data), "expected F8_E4M3"),
        ("fp8-blocks", "weight_scale_inv", lambda t: Tensor(t.dtype, [3, 4], t.data), "imply [4, 3]"),
        ("w4a16", "weight_shape", starting_with(struct.pack("<2q", 128, 1000)), "gives 1000 inputs"),
        ("w4a16-actorder", "weight_zero_point", None, "has no tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_bad_tensor_is_named(tmp_path, name, suffix, edit, message):
    folder, key = copy(name, tmp_path), f"{UP}.{suffix}"
    with edit_tensors(folder) as tensors:
        old = tensors.pop(key)
        tensors |= {key: edit(old)} if edit else {}
    log = refusal(folder, *TOKENIZER)
    assert key in log
    assert message in log


def test_codes_of_another_shape_are_named_as_the_file_has_them(tmp_path):
    folder = copy("gptq", tmp_path)
    edit_json(folder / "config.json", {"intermediate_size": 192})
    assert (
        "gate_proj.qweight, once unpacked, has the shape [128, 96], but config.json implies [192, 96]"
        in refusal(folder, *TOKENIZER)
    )


def test_codes_without_a_config_are_named(tmp_path):
    folder = copy("awq", tmp_path)
    edit_json(folder / "config.json", {"quantization_config": ABSENT})
    assert "is quantised, but config.json has no quantization_config" in refusal(folder, *TOKENIZER)
