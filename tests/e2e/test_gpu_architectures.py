"""ERNIE, Mistral and GPT-2 on the CUDA back end. Also for real GPUs."""

import pytest

from checkpoints import expected
from gpu import GpuServer, needs_plugin
from outputs import assert_equal_bits, generate_alone, generate_together, random_ids, rms_error
from test_architectures import cases_of, tiny
from test_gpu_numbers import PLAIN, SLACK

pytestmark = needs_plugin

PROMPTS = [random_ids(1, 1), random_ids(9, 2), random_ids(40, 3)]
SETTINGS = [{"max_tokens": 5, "echo": True}, {"max_tokens": 3, "temperature": 0.9, "seed": 1}]


def short_cases(name):
    return [case for case in cases_of(name) if case["prompt_length"] < 100]


@pytest.mark.parametrize(
    ("name", "layout", "dtype"),
    [("ernie", "paddle", "bfloat16"), ("mistral", "mistral", "bfloat16"), ("gpt2", "gpt2", "float16")],
)
def test_scores_are_near_and_batches_graphs_and_ranks_change_no_bit(tmp_path, name, layout, dtype):
    with GpuServer(name, *PLAIN) as server:
        assert rms_error(server, short_cases(name)) <= SLACK * expected(name)[f"{dtype}_rms_error"]
        plain = generate_alone(server, PROMPTS, SETTINGS)
    with GpuServer(tiny(layout, tmp_path), "--log-level", "debug", ranks=2) as server:
        assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), plain)
        assert "recorded a graph" in server.log


@pytest.mark.parametrize(
    ("flags", "ranks", "allowed"),
    [(["-q", "wint4"], 1, 25), (["--no-exact"], 2, 1)],
    ids=["wint4", "no-exact"],
)
def test_gpt2_in_other_modes(flags, ranks, allowed):
    with GpuServer("gpt2", *flags, ranks=ranks) as server:
        assert rms_error(server, short_cases("gpt2")) < allowed * expected("gpt2")["bfloat16_rms_error"]
