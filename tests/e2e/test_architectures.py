"""ERNIE, Mistral and GPT-2: their numbers, the promise, and the ways in which their files are laid out."""

import json
import re
import shutil

import pytest

from checkpoints import ABSENT, MODELS, Tensor, copy_model, edit_json, edit_tensors, expected
from layouts import fuse, to_paddle, transposed
from outputs import assert_equal_bits, generate, random_ids, rms_error, score
from server import ROOT, Server, refusal
from test_oracle import assert_agrees
from test_promise import AT_ONCE, assert_equal_bits_under_pressure, fingerprint, plain_run, run_together

NAMES = ["ernie", "mistral", "gpt2"]
IDS = random_ids(90, 0)


def cases_of(name, config=None):
    return [case for case in expected(name)["cases"] if case["config"] == (config or {})]


def tiny(name, parent, config=None):
    """A copy of a tiny checkpoint, where "paddle" is ERNIE in that layout."""
    if name == "paddle":
        folder = to_paddle(copy_model("ernie", parent))
        edit_json(folder / "config.json", config or {})
        return folder
    return copy_model(name, parent, config)


@pytest.mark.parametrize("layout", [*NAMES, "paddle"])
def test_float32_agrees_with_transformers(serve, tmp_path, layout):
    name = layout.replace("paddle", "ernie")
    for config in [{}, *(case["config"] for case in expected(name)["cases"] if case["config"])]:
        server = serve(tiny(layout, tmp_path, config), "--dtype", "float32")
        for case in cases_of(name, config):
            assert_agrees(server, case, case["prompt_length"], tolerance=2e-4)
        assert "warning" not in server.log


@pytest.mark.parametrize("layout", [*NAMES, "paddle"])
def test_the_promise_holds_across_batches_chunks_ranks_and_preemption(serve, tmp_path, layout):
    name = layout.replace("paddle", "ernie")
    server = serve(tiny(layout, tmp_path), *AT_ONCE)
    assert_equal_bits_under_pressure(server, plain_run(name)[0])
    own_type = json.loads((MODELS / name / "config.json").read_text())["dtype"]
    assert rms_error(server, cases_of(name)) <= expected(name)[f"{own_type}_rms_error"]


@pytest.mark.parametrize(("method", "allowed"), [("wint8", 4), ("wint4", 25)])
def test_gpt2_in_integers_keeps_the_promise_and_stays_near(serve, method, allowed):
    server = serve("gpt2", "-q", method, *AT_ONCE)
    assert_equal_bits(run_together(server), plain_run("gpt2", "-q", method)[0])
    assert rms_error(server, cases_of("gpt2")) < allowed * expected("gpt2")["bfloat16_rms_error"]


def test_ministral_is_mistral_with_layer_types(serve, tmp_path):
    [case] = [case for case in expected("mistral")["cases"] if "layer_types" in case["config"]]
    folder = copy_model("mistral", tmp_path, case["config"] | {"architectures": ["MinistralForCausalLM"]})
    assert_agrees(serve(folder, "--dtype", "float32"), case, case["prompt_length"], tolerance=2e-4)


def test_a_tied_ernie_has_the_same_bits_in_every_layout(serve, tmp_path):
    def tied(config=None, head=False):
        folder = copy_model("ernie", tmp_path, {"tie_word_embeddings": True, **(config or {})})
        with edit_tensors(folder) as tensors:
            del tensors["lm_head.weight"]
            if head:
                tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
            tensors["model.mtp_block.0.mlp.gate_proj.weight"] = Tensor("BF16", [1, 1], bytes(2))
            tensors["model.mtp_block.0.mlp.up_proj.weight"] = Tensor("BF16", [1, 1], bytes(2))
        return folder

    early_pt = tied(
        {
            "architectures": ["Ernie4_5_ForCausalLM"],
            "dtype": ABSENT,
            "torch_dtype": "bfloat16",
            "transformers_version": ABSENT,
        }
    )
    with edit_tensors(early_pt) as tensors:
        fuse(tensors)
    plain = generate(serve(tied({"tie_word_embeddings": ABSENT})), [IDS], echo=True)
    for folder in (early_pt, to_paddle(tied(head=True)), to_paddle(tied(), fused=False)):
        server = serve(folder)
        assert generate(server, [IDS], echo=True) == plain
        assert "warning" not in server.log


def test_a_paddle_folder_chats_with_sentencepiece_alone(serve, tmp_path):
    folder, tokenizers = tiny("paddle", tmp_path), MODELS.parent / "sentencepiece"
    (folder / "tokenizer.json").unlink()
    shutil.copytree(tokenizers / "ernie", folder, dirs_exist_ok=True)
    server = serve(folder, "--dtype", "float32")
    text, ids, _ = json.loads((tokenizers / "expected.json").read_text())["ernie"]["encodings"][0]
    assert server.call("/tokenize", prompt=text)["tokens"] == ids
    for case in cases_of("ernie"):
        assert score(server, case["ids"]) == pytest.approx(case["logprobs"][1:], abs=2e-4)
    chat = server.client.chat.completions.create(
        model=server.model, messages=[{"role": "user", "content": text}], max_tokens=8, temperature=0
    )
    prompt = f"<|begin_of_sentence|>user: {text}\nassistant: "
    [completed] = server.complete(prompt, max_tokens=8, temperature=0)["choices"]
    assert chat.choices[0].message.content == completed["text"] != ""


def test_ids_from_ori_vocab_size_on_are_never_sampled(serve, tmp_path):
    server = serve(tiny("paddle", tmp_path, {"ori_vocab_size": 100}))
    [output] = generate(server, [IDS], max_tokens=60, temperature=5, seed=1, logprobs=20)
    listed = {int(token.removeprefix("token_id:")) for top in output["top_logprobs"] for token in top}
    assert 90 < max(listed) < 100 and set(output["ids"]) <= listed


def test_gpt2_loads_with_no_prefix_with_its_masks_and_with_the_usual_keys(serve, tmp_path):
    folder = copy_model("gpt2", tmp_path, {"n_embd": ABSENT, "hidden_size": 48, "n_inner": 192})
    with edit_tensors(folder) as tensors:
        for name in list(tensors):
            tensors[name.removeprefix("transformer.")] = tensors.pop(name)
        tensors["lm_head.weight"] = tensors["wte.weight"]
        tensors["h.0.attn.bias"] = Tensor("BOOL", [1, 1, 4, 4], bytes(16))
        tensors["h.0.attn.masked_bias"] = Tensor("F32", [], bytes(4))
    server = serve(folder)
    assert generate(server, [IDS], echo=True) == generate(serve("gpt2"), [IDS], echo=True)
    assert "warning" not in server.log


def test_how_gpt2_scales_its_scores_is_in_the_fingerprint(serve, tmp_path):
    unscaled = copy_model("gpt2", tmp_path, {"scale_attn_weights": False})
    assert fingerprint(serve(unscaled)) != plain_run("gpt2")[0][0][0]["fingerprint"]


def test_gpt2_goes_to_its_last_position_and_no_further(serve, tmp_path):
    folder = copy_model("gpt2", tmp_path, {"rope_scaling": {"type": "linear", "factor": 2}})
    assert "700 positions" in refusal(folder, "--max-model-len", 701)
    server, prompt = serve(folder), random_ids(696, 1)
    [output] = generate(server, [prompt], max_tokens=4)
    assert score(server, prompt + output["ids"])[-4:] == output["logprobs"]
    reply = server.post("/v1/completions", {"prompt": prompt, "max_tokens": 5})
    assert reply.status == 400 and "700" in reply.text


@pytest.mark.parametrize("layout", ["paddle", "gpt2"])
def test_random_weights_are_the_same_on_any_number_of_ranks(serve, tmp_path, layout):
    folder = tiny(layout, tmp_path)
    (folder / "model.safetensors").unlink()
    one, two = (serve(folder, "--load-format", "dummy", "-tp", ranks) for ranks in (1, 2))
    assert generate(one, [IDS]) == generate(two, [IDS])


def narrower(tensor):
    rows, columns = tensor.shape
    return Tensor(tensor.dtype, [rows, columns - 30], tensor.data[: 2 * rows * (columns - 30)])


@pytest.mark.parametrize(
    ("layout", "name", "damage", "message"),
    [
        ("gpt2", "transformer.wpe.weight", None, "has no tensor {}"),
        ("gpt2", "transformer.h.1.attn.c_proj.bias", None, "has no tensor {}"),
        ("gpt2", "transformer.h.1.attn.c_attn.weight", narrower, r"{} .* \[48, 114\], .* \[48, 144\]"),
        ("paddle", "ernie.layers.1.self_attn.qkv_proj.weight", None, "has no tensor {}"),
        (
            "paddle",
            "ernie.layers.0.mlp.up_gate_proj.weight",
            transposed,
            r"{} .* \[200, 56\], .* \[56, 200\]",
        ),
        ("mistral", "model.norm.weight", None, "has no tensor {}"),
    ],
)
def test_a_broken_tensor_is_named_as_its_file_has_it(tmp_path, layout, name, damage, message):
    folder = tiny(layout, tmp_path)
    with edit_tensors(folder) as tensors:
        tensor = tensors.pop(name)
        if damage:
            tensors[name] = damage(tensor)
    assert re.search(message.format(name), refusal(folder))


def test_a_cut_off_file_is_named(tmp_path):
    weights = tiny("paddle", tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert f"{weights}: the file is truncated" in refusal(weights.parent)


def test_an_unknown_architecture_is_named_with_those_that_run(tmp_path):
    log = refusal(copy_model("gpt2", tmp_path, {"architectures": ["GPTNeoXForCausalLM"]}))
    assert re.search("'GPTNeoXForCausalLM' .*Ernie4_5ForCausalLM.*GPT2LMHeadModel.*MistralForCausalLM", log)


@pytest.mark.real_model
def test_the_real_gpt2_agrees_with_transformers():
    path = ROOT.parent / "shared/reference/gpt2.json"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    reference = json.loads(path.read_text())
    with Server(reference["model"], "-tp", 2, wait=False) as server:
        outcome = server.wait_for_log(r"ready on http|cannot fetch .*")[0]
        if outcome.startswith("cannot"):
            pytest.skip(outcome)
        server.wait_until_ready()
        assert "warning" not in server.log.replace("warning using the cached", "")
        for case in reference["tokenize"]:
            assert server.call("/tokenize", prompt=case["text"])["tokens"] == case["ids"]
        for case in reference["cases"]:
            assert server.call("/tokenize", prompt=case["prompt"])["tokens"] == case["prompt_ids"]
            case["ids"] = case["prompt_ids"] + case["output_ids"]
            assert_agrees(server, case, len(case["prompt_ids"]), tolerance=2e-3)
