"""Beam search over HTTP: transformers' beams, with the same bits however they are run. And the policies."""

import contextlib
import json

import pytest

from checkpoints import MODELS
from fleet import start_pair
from outputs import assert_equal_bits, generate, generate_alone, generate_together, random_ids
from server import Server
from test_handover import after, count, overheard, staged
from traffic import COMPLETIONS, Ask, answer
from worker_kills import REPLACED, under_fire

CASES = json.loads((MODELS.parent / "beams.json").read_text())
GPT2 = "openai-community/gpt2"
BEAMS = {"use_beam_search": True}
PREEMPTIONS = "vllm:num_preemptions_total"

PROMPTS = [random_ids(length, length) for length in (1, 16, 33)] + [random_ids(33, 33) + [5, 6]]
SETTINGS = [
    {**BEAMS, "n": 4, "max_tokens": 40},
    {**BEAMS, "n": 2, "best_of": 7, "max_tokens": 12, "frequency_penalty": 0.5, "echo": True},
    {**BEAMS, "n": 3, "max_tokens": 20, "logit_bias": {"2": 4}, "ignore_eos": False, "length_penalty": 2},
    {"n": 2, "max_tokens": 60, "temperature": 1, "seed": 4},
]


@pytest.fixture(scope="module")
def plain(llama):
    return generate_alone(llama, PROMPTS, SETTINGS)


def assert_finds_transformers_beams(server, cases):
    reasons = []
    for case in cases:
        fields = case["fields"]
        found = generate(server, [case["prompt"]], **BEAMS, **fields)
        assert [beam["ids"] for beam in found] == case["beams"], fields
        for beam, score in zip(found, case["scores"], strict=True):
            stopped = beam["ids"][-1] in fields["stop_token_ids"]
            assert beam["finish_reason"] == ("stop" if stopped else "length")
            reasons.append(beam["finish_reason"])
            if not {"repetition_penalty", "logit_bias"} & fields.keys():
                ours = sum(beam["logprobs"]) / len(beam["ids"]) ** fields["length_penalty"]
                assert ours == pytest.approx(score, rel=2e-4, abs=1e-4)
    assert min(reasons.count("stop"), reasons.count("length")) >= len(cases) // 2


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_beams_are_transformers(serve, name):
    assert_finds_transformers_beams(serve(name, "--dtype", "float32"), CASES[name])


@pytest.mark.real_model
def test_beams_of_the_real_gpt2_are_transformers():
    with Server(GPT2, "--dtype", "float32", wait=False) as server:
        if (outcome := server.wait_for_log(r"ready on http|cannot fetch .*")[0]).startswith("cannot"):
            pytest.skip(outcome)
        server.wait_until_ready()
        assert_finds_transformers_beams(server, CASES[GPT2])


@pytest.mark.parametrize(
    ("flags", "preempts"),
    [
        (["-tp", 3, "--block-size", 5, "--max-num-batched-tokens", 40, "--no-enable-prefix-caching"], False),
        (["--max-tokens-in-paged-kv-cache", 200], True),
        (["--max-num-seqs", 3, "--batching-type", "inflight"], True),
        (["--num-gpu-blocks-override", 20, "--batch-scheduler-policy", "guaranteed_no_evict"], False),
        (
            ["--batching-type", "static", "--max-num-seqs", 9, "--kv-cache-free-gpu-memory-fraction", 0.1],
            False,
        ),
    ],
)
def test_beams_and_samples_keep_the_promise_under_every_policy(serve, plain, flags, preempts):
    server = serve("llama", *flags)
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), plain)
    assert (server.metric(PREEMPTIONS) > 0) == preempts
    assert server.metric("vllm:kv_cache_usage_perc") == 0


def test_beams_outlive_their_workers(serve, plain):
    server = serve("llama", "-tp", 2, "--max-num-seqs", 7)
    for _ in range(20):  # the work may end before the first kill
        assert_equal_bits(under_fire(server, lambda: generate_together(server, PROMPTS, SETTINGS)), plain)
        if server.metric(REPLACED) > 0:
            return
    pytest.fail("no worker was killed")


@pytest.mark.parametrize(
    "flags", [[], ["--batching-type", "static", "--batch-scheduler-policy", "guaranteed_no_evict"]]
)
def test_the_prompt_of_a_search_may_be_computed_on_another_instance(plain, flags):
    with start_pair(MODELS / "llama", "--threads", 1, *flags, router=True) as pair, pair.transfers("ipc"):
        assert_equal_bits(generate_together(pair.front, PROMPTS, SETTINGS), plain)


@pytest.mark.parametrize("stream", [True, False])
def test_a_search_whose_instance_dies_is_run_again_and_one_that_ended_is_not(llama, stream):
    fields = {**BEAMS, "n": 3, "max_tokens": 9, "logprobs": 1, "stream": stream}
    ask = Ask(COMPLETIONS, {"prompt": ["Hi there", "Bye now"], **fields})
    with contextlib.ExitStack() as stack:
        stage = staged(stack, stack.enter_context(overheard(MODELS / "llama")))
        for cut in after(0), after(1), lambda frames: b"".join(frames)[: len(frames[0]) // 2]:
            stage.cuts = [cut]
            assert answer(stage.router, ask) == answer(llama, ask)
        assert count(stage.router, "resumed_total") >= 1


def test_chat_streams_the_beams_that_it_returns(llama):
    fields = {**BEAMS, "n": 3, "max_tokens": 8, "return_token_ids": True}
    whole = llama.chat("Hello", **fields)
    wanted = generate(llama, [whole["prompt_token_ids"]], **BEAMS, n=3, max_tokens=8, ignore_eos=False)
    assert [choice["token_ids"] for choice in whole["choices"]] == [beam["ids"] for beam in wanted]
    assert whole["usage"]["completion_tokens"] == sum(len(beam["ids"]) for beam in wanted)
    texts = [""] * 3
    for chunk in llama.chat("Hello", stream=True, **fields):
        for choice in chunk["choices"]:
            texts[choice["index"]] += choice["delta"]["content"]
    assert texts == [choice["message"]["content"] for choice in whole["choices"]]


def test_each_beam_names_the_weights_that_made_it(serve):
    server = serve("llama", "--dynamic-load-weight")
    searched, sampled = (server.complete("Hi", n=2, use_beam_search=beams) for beams in (True, False))
    for ours, theirs in zip([searched, *searched["choices"]], [sampled, *sampled["choices"]], strict=True):
        assert ours.keys() == theirs.keys()
    assert searched["choices"][1]["weight_versions"] == sampled["choices"][1]["weight_versions"]


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("stop", {"stop": "."}),
        ("n", {"n": 3, "best_of": 2}),
        ("best_of", {"best_of": 2000}),
        ("length_penalty", {"length_penalty": 99}),
        ("early_stopping", {"early_stopping": "always"}),
        ("early_stopping", {"early_stopping": True, "use_beam_search": False}),
        ("max_tokens", {"max_tokens": 0, "echo": True}),
    ],
)
def test_what_a_search_cannot_do_is_refused_by_name(llama, field, fields):
    reply = llama.post(COMPLETIONS, {"prompt": "Hi", **BEAMS, **fields})
    assert (reply.status, reply.json()["error"]["param"]) == (400, field)
    assert field in reply.json()["error"]["message"]
