"""--kv-cache-dtype. test_promise.py and test_oracle.py hold each type to the promise and to transformers."""

import pytest

from checkpoints import MODELS
from outputs import generate, random_ids
from server import refusal

PROMPTS = [random_ids(40, 1)]


def test_auto_is_the_type_of_the_weights(serve, llama):
    assert generate(serve("llama", "--kv-cache-dtype", "bfloat16"), PROMPTS) == generate(llama, PROMPTS)


def test_each_type_has_its_own_numbers_and_fingerprint(serve, llama):
    types = ("half", "float32", "int8_per_token_head")
    servers = [llama, *(serve("llama", "--kv-cache-dtype", dtype) for dtype in types)]
    outputs = [generate(server, PROMPTS)[0] for server in servers]
    assert len({output["fingerprint"] for output in outputs}) == 4
    assert len({tuple(output["logprobs"]) for output in outputs}) == 4


def test_int8_holds_more_tokens_in_the_same_memory(serve):
    def blocks(dtype):
        server = serve("llama", "--kv-cache-dtype", dtype, "--kv-cache-memory-bytes", 50_000_000)
        return int(server.wait_for_log(r"KV pool: (\d+) blocks")[1])

    assert blocks("int8") > 1.6 * blocks("auto")


@pytest.mark.parametrize("dtype", ["fp8", "fp8_e4m3", "int4", ""])
def test_another_type_is_refused_with_the_choices(dtype):
    log = refusal(MODELS / "llama", "--kv-cache-dtype", dtype)
    assert "--kv-cache-dtype" in log
    assert "auto, bfloat16, float16, float32, int8" in log
