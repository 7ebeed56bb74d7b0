"""The flags for GPUs where there is no GPU to use, and random weights."""

import ctypes
import math
import os
import shutil
from pathlib import Path

import pytest

from checkpoints import ABSENT, MODEL_NAMES, MODELS, copy_model
from outputs import generate, random_ids, score
from server import BATON, Process, refusal

LLAMA = MODELS / "llama"
PROMPTS = [random_ids(30, 1), random_ids(3, 2)]
UNHIDDEN = {"CUDA_VISIBLE_DEVICES": None}


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES is empty"),
        pytest.param(
            UNHIDDEN,
            "there is no NVIDIA driver",
            marks=pytest.mark.skipif(has_driver(), reason="this host has a driver"),
        ),
    ],
    ids=["hidden", "no-driver"],
)
def test_auto_says_why_it_takes_the_cpu_and_a_request_for_gpus_is_refused(serve, env, reason):
    server = serve("llama", env=env)
    assert f"using the CPU, since {reason}" in server.log
    assert "computing on cpu" in server.log
    assert "libbaton_cuda" not in Path(f"/proc/{server.pid}/maps").read_text()
    # The model is not even looked for.
    assert f"--device is 'cuda', but {reason}" in refusal("/no/such/model", "--device", "cuda", env=env)
    assert f"--device-ids asks for GPUs, but {reason}" in refusal(LLAMA, "--device-ids", 0, env=env)


def test_cuda_names_a_missing_plugin(tmp_path):
    any_library = next(word for word in Path("/proc/self/maps").read_text().split() if "/libc.so" in word)
    (tmp_path / "libcuda.so.1").symlink_to(any_library)
    command = [shutil.copy(BATON, tmp_path), "serve", LLAMA, "--port", 0, "--device", "cuda"]
    process = Process(command, {**UNHIDDEN, "LD_LIBRARY_PATH": tmp_path})
    try:
        process.wait_for_log(r"--device is 'cuda', but the CUDA plugin.* does not load .*libbaton_cuda\.so")
        assert process.wait() == 1
    finally:
        process.stop()


def test_a_driver_that_hangs_ends_the_start_unless_the_device_is_the_cpu(serve, tmp_path):
    os.mkfifo(tmp_path / "libcuda.so.1")  # opening it never returns
    env = {**UNHIDDEN, "LD_LIBRARY_PATH": tmp_path}
    assert "the NVIDIA driver did not answer in 0.2 s" in refusal(LLAMA, "--stall-timeout", 0.2, env=env)
    assert "using the CPU" not in serve("llama", "--device", "cpu", env=env).log


def test_the_flags_for_gpus_change_nothing_on_a_cpu(serve, llama):
    graphs = ["--enforce-eager", "--graph-optimization-config", '{"cudagraph_capture_sizes": [3]}']
    server = serve("llama", "-tp", 2, "--no-exact", "--disable-custom-all-reduce", *graphs)
    assert generate(server, PROMPTS, max_tokens=8) == generate(llama, PROMPTS, max_tokens=8)


def without_weights(name, parent, config=None):
    folder = copy_model(name, parent, config)
    for file in folder.glob("*.safetensors*"):
        file.unlink()
    return folder


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_random_weights_need_no_files_and_are_the_same_on_any_ranks(serve, tmp_path, name):
    folder = without_weights(name, tmp_path)
    one, three = (serve(folder, "--load-format", "dummy", "-tp", ranks) for ranks in (1, 3))
    assert generate(three, PROMPTS, max_tokens=8) == generate(one, PROMPTS, max_tokens=8)
    assert three.log.count("the weights are random") == 1


def test_random_weights_need_only_a_config(serve, tmp_path):
    (tmp_path / "config.json").write_bytes((MODELS / "llama/config.json").read_bytes())
    server = serve(tmp_path, "--load-format", "dummy")
    assert server.call("/tokenize", prompt="a é")["tokens"] == list("a é".encode())
    assert server.complete("a é", max_tokens=2, logit_bias={"300": 100})["choices"][0]["text"] == "<300><300>"
    assert "tokenizer.json" in refusal(tmp_path, "--load-format", "dummy", "--tokenizer", tmp_path)


def test_a_deep_model_of_random_weights_stays_finite_and_heeds_its_input(serve, tmp_path):
    folder = without_weights("llama", tmp_path, {"num_hidden_layers": 32, "tie_word_embeddings": False})
    server = serve(folder, "--load-format", "dummy")
    last = [score(server, [first, 7, 8])[-1] for first in (5, 6)]
    assert last[0] != last[1]
    assert last == pytest.approx([-math.log(320)] * 2, abs=5)


@pytest.mark.parametrize(
    ("config", "flags", "dtype"),
    [
        ({"dtype": "float32"}, [], "float32"),
        ({"dtype": ABSENT, "torch_dtype": "float16"}, [], "float16"),
        ({"dtype": ABSENT}, [], "bfloat16"),
        ({"dtype": "int8"}, ["--dtype", "float16"], "float16"),
    ],
)
def test_random_weights_take_their_type_from_the_flag_or_else_the_config(
    serve, tmp_path, config, flags, dtype
):
    server = serve(without_weights("llama", tmp_path, config), "--load-choices", "dummy", *flags)
    assert f"loaded LlamaForCausalLM in {dtype}:" in server.log
    assert "rounds" not in server.log


def test_random_weights_of_an_unknown_type_or_too_large_are_refused(tmp_path):
    unknown = without_weights("llama", tmp_path, {"dtype": "int8"})
    assert "config.json: dtype is 'int8'" in refusal(unknown, "--load-format", "dummy")
    huge = without_weights(
        "llama", tmp_path, {"hidden_size": 16384, "intermediate_size": 16384, "num_hidden_layers": 4096}
    )
    assert "not enough memory for the weights" in refusal(huge, "--load-format", "dummy")
