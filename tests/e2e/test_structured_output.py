"""Constrained replies have their form, by jsonschema and re, and the same bits however they are run."""

import datetime
import functools
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import jsonschema
import pydantic
import pytest

from fleet import start_pair
from gpu import GpuServer, needs_plugin
from live import LIVE, update
from outputs import assert_equal_bits, generate, generate_together, random_ids
from schemas import BOOL, DIGIT, REFUSED, SCHEMAS, Leaf, Negation, Team, record
from server import wait_until
from test_promise import PREEMPTIONS, run_alone
from test_speculative import ACCEPTED, DRAFTED, METHODS, TARGET, drafting
from worker_kills import kill_and_await_replacement, under_fire

COMPILES, HITS, WAITING = (
    f"baton:grammar_{name}" for name in ("compiles_total", "cache_hits_total", "requests_waiting")
)
SAMPLED = {"temperature": 1, "seed": 1, "max_tokens": 300}
EOS = 2


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": True}}


def texts(server, **fields):
    """Of replies that must all finish."""
    choices = server.complete("Go", **{**SAMPLED, "n": 8, **fields})["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop"}
    return [choice["text"] for choice in choices]


def refusal(server, **fields):
    reply = server.post("/v1/completions", {"prompt": "Go", **fields})
    assert reply.status == 400, reply.text
    return reply.json()["error"]


def count_valid(schema, pairs):
    """Takes texts with their finish reasons. Returns how many finished, all of which must be valid."""
    finished = [text for text, reason in pairs if reason == "stop"]
    for text in finished:
        jsonschema.validate(json.loads(text), schema)
    return len(finished)


def test_finished_replies_of_a_real_model_are_valid(serve, real_model):
    server = serve(real_model)

    def ask(seed, schema):
        fields = {"temperature": 1, "seed": seed, "max_tokens": 64, "response_format": as_format(schema)}
        [choice] = server.chat("A short JSON example.", **fields)["choices"]
        return count_valid(schema, [(choice["message"]["content"], choice["finish_reason"])])

    with ThreadPoolExecutor(len(SCHEMAS)) as pool:
        assert sum(pool.map(ask, range(len(SCHEMAS)), SCHEMAS)) >= 45  # the rest are cut short


def test_a_model_that_takes_any_allowed_token_finds_no_hole(llama):
    """Its weights are random. A bias toward what closes a value lets most replies finish."""
    closing = {str(llama.call("/tokenize", prompt=text)["tokens"][-1]): 2.5 for text in '"}]@'}
    fields = {**SAMPLED, "n": int(os.environ.get("BATON_SCHEMA_SAMPLES", 4)), "logit_bias": closing}

    def ask(schema):
        choices = llama.complete("Go", guided_json=schema, **fields)["choices"]
        assert count_valid(schema, [(choice["text"], choice["finish_reason"]) for choice in choices]), schema

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, SCHEMAS))


def test_hundreds_of_properties_fit_the_limits(llama):
    schema = record(**{f"field{index}": {"enum": [index, None]} for index in range(500)})
    assert llama.complete("Go", guided_json=schema, max_tokens=1)["choices"][0]["text"].startswith("{")


def test_the_official_client_parses_a_pydantic_model(llama):
    messages = [{"role": "user", "content": "A team?"}]
    fields = {**SAMPLED, "max_tokens": 900}
    reply = llama.client.chat.completions.parse(
        model=llama.model, messages=messages, response_format=Team, **fields
    )
    assert isinstance(reply.choices[0].message.parsed, Team)


@pytest.mark.parametrize(
    "annotation",
    [
        *(datetime.date, datetime.datetime, datetime.time, pydantic.UUID4),
        Annotated[Leaf | Negation, pydantic.Field(discriminator="op")],
    ],
    ids=["date", "datetime", "time", "uuid4", "union"],
)
def test_pydantic_takes_the_values_of_what_json_schema_leaves_loose(llama, annotation):
    adapter = pydantic.TypeAdapter(annotation)
    late = {str(llama.call("/tokenize", prompt=text)["tokens"][-1]): 2 for text in "036}"}
    for text in texts(llama, guided_json=adapter.json_schema(), n=32, logit_bias=late, max_tokens=900):
        adapter.validate_json(text)


CALL = {
    "type": "tag",
    "begin": "<f>",
    "content": {"type": "json_schema", "json_schema": DIGIT},
    "end": "</f>",
}
CHOICES = ['say "é"\n', "back\\slash", ""]


@pytest.mark.parametrize(
    ("name", "value", "pattern"),
    [
        ("json", json.dumps(record(a=BOOL)), r'{\s{,25}"a"\s{,25}:\s{,25}(true|false)\s{,25}}'),
        ("regex", r"^(?P<n>\d{2,4})-[é-ë]\.x?$", r"\d{2,4}-[é-ë]\.x?"),
        ("choice", CHOICES, "|".join(map(re.escape, CHOICES))),
        ("grammar", 'root ::= "(" item ")"\nitem ::= [ab]{3} | "none"', r"\(([ab]{3}|none)\)"),
        ("grammar", 'start: "yes" | "no" /[0-9]/', r"yes|no\d"),
        ("structural_tag", json.dumps({"type": "structural_tag", "format": CALL}), r"<f>\d</f>"),
    ],
)
def test_each_kind_under_both_spellings(llama, name, value, pattern):
    replies = texts(llama, structured_outputs={name: value})
    assert all(re.fullmatch(pattern, text) for text in replies), replies
    assert len(set(replies)) > 1
    assert texts(llama, **{name if name == "structural_tag" else f"guided_{name}": value}) == replies


def test_json_object_and_the_older_structural_tag(llama):
    closing = {str(llama.call("/tokenize", prompt=text)["tokens"][-1]): 5 for text in '"}]'}
    for text in texts(llama, response_format={"type": "json_object"}, logit_bias=closing):
        assert isinstance(json.loads(text), dict)
    tag = {
        "type": "structural_tag",
        "structures": [{"begin": "<f>", "schema": DIGIT, "end": "</f>"}],
        "triggers": ["<"],
    }
    opening = {str(llama.call("/tokenize", prompt="<")["tokens"][-1]): 5}
    [choice] = llama.complete("Go", response_format=tag, logit_bias=opening, **SAMPLED)["choices"]
    assert choice["text"].count("<f>") > 1
    assert "<" not in re.sub(r"<f>\d</f>|<(f(>(\d(</?f?)?)?)?)?$", "", choice["text"])


def test_only_the_special_tokens_that_a_grammar_names_appear(llama):
    fields = {"logit_bias": {"0": 100, "1": 90}, "return_token_ids": True, **SAMPLED, "max_tokens": 20}
    [choice] = llama.complete("Go", guided_json={"type": "string"}, **fields)["choices"]
    assert not {0, 1} & set(choice["token_ids"])
    tag = {"format": {**CALL, "begin": "<|im_start|>", "content": {"type": "any_text"}}}
    [choice] = llama.complete("Go", structural_tag=tag, **fields)["choices"]
    assert choice["token_ids"][0] == 1 and 0 not in choice["token_ids"]
    assert choice["text"].startswith("<|im_start|>")


def test_a_complete_form_is_padded_with_eos_for_min_tokens_and_ignore_eos(llama):
    ask = functools.partial(generate, llama, [[5]], guided_choice=["a"], max_tokens=6)
    [plain], [least], [endless] = ask(ignore_eos=False), ask(ignore_eos=False, min_tokens=3), ask()
    assert [out["ids"][1:] for out in (plain, least, endless)] == [[EOS], [EOS] * 3, [EOS] * 5]
    assert [(out["text"], out["finish_reason"]) for out in (least, endless)] == [
        ("a", "stop"),
        ("a", "length"),
    ]
    eager = {"logit_bias": {str(EOS): 100}}
    assert set(texts(llama, guided_regex="7+", min_tokens=4, **eager)) == {"7777"}
    assert set(texts(llama, guided_regex="77", stop_token_ids=[1], logit_bias={"1": 100})) == {"77"}


def test_a_dead_end_fails_its_request_alone(llama):
    reply = llama.post("/v1/completions", {"prompt": "Go", "guided_choice": ["ab"], "bad_words": ["a", "ab"]})
    assert "no token could be sampled" in reply.json()["error"]["message"]
    assert set(texts(llama, guided_choice=["ab"])) == {"ab"}


def test_what_cannot_be_enforced_is_refused_with_its_cause(llama):
    for schema, words in REFUSED:
        error = refusal(llama, response_format=as_format(schema))
        assert words in error["message"] and error["param"] == "response_format", error
    unique = {"type": "json_schema", "json_schema": {"type": "array", "uniqueItems": True}}
    for fields, words in [
        ({"structural_tag": {"format": {**CALL, "content": unique}}}, "uniqueItems"),
        ({"structural_tag": {"format": {"type": "any_text", "max_tokens": 3}}}, "max_tokens"),
        ({"structural_tag": {"format": {"type": "poem"}}}, "poem"),
        ({"guided_grammar": "root ::= missing"}, "missing"),
        ({"guided_regex": "(a"}, "never closed"),
        ({"guided_json": "{"}, "not JSON"),
        ({"guided_choice": ["a", 1]}, "only strings"),
        ({"structured_outputs": {"regexp": "a"}}, "unknown key 'regexp'"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "cannot be used together"),
        ({"use_beam_search": True, "guided_regex": "a"}, "beam search"),
    ]:
        error = refusal(llama, **fields)
        assert words in error["message"] and error["param"] in fields, error


def test_equal_grammars_are_compiled_once(llama):
    before = llama.metric(COMPILES), llama.metric(HITS)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: texts(llama, guided_regex="once[0-9]"), range(8)))
    assert (llama.metric(COMPILES), llama.metric(HITS)) == (before[0] + 1, before[1] + 7)


def test_whitespace_is_bounded_and_can_be_fixed(serve, llama):
    schema = record(a={"type": "array", "items": DIGIT, "minItems": 2, "maxItems": 2})
    blank = {str(llama.call("/tokenize", prompt="\n")["tokens"][-1]): 100}
    assert max(map(len, re.findall(r"\s+", texts(llama, guided_json=schema, logit_bias=blank)[0]))) == 25
    fixed = serve(
        "llama", "--guided-decoding-disable-any-whitespace", "True", "--guided-decoding-backend", "xgrammar"
    )
    tag = {"format": {"type": "json_schema", "json_schema": schema}}
    for text in texts(fixed, guided_json=schema) + texts(fixed, structural_tag=tag):
        assert text == json.dumps(json.loads(text))


def compilers(server):
    return [pid for pid in server.pids() if Path(f"/proc/{pid}/cmdline").read_bytes() == b"baton\0grammar\0"]


def test_compiles_that_hang_or_crash_hold_up_nobody_else(serve):
    server = serve("llama", "--grammar-timeout", 2)
    with ThreadPoolExecutor(12) as pool:
        cached = texts(server, guided_regex="[0-9]")
        [stopped] = compilers(server)
        os.kill(stopped, signal.SIGSTOP)
        waiting = [
            pool.submit(refusal, server, guided_regex="slow") for _ in range(12)
        ]  # more than HTTP has threads
        wait_until(lambda: server.metric(WAITING) == 12 or waiting[0].done(), "the requests to wait")
        assert texts(server, guided_regex="[0-9]") == cached
        assert set(texts(server, guided_regex="new")) == {"new"}
        assert all("--grammar-timeout" in each.result()["message"] for each in waiting)
        assert stopped not in server.pids()

        [doomed] = compilers(server)
        os.kill(doomed, signal.SIGSTOP)
        crashing = pool.submit(refusal, server, guided_regex="crash")
        wait_until(lambda: server.metric(WAITING), "the request to wait")
        os.kill(doomed, signal.SIGKILL)
        assert "compiler died" in crashing.result()["message"]
    assert set(texts(server, guided_regex="slow")) == {"slow"}
    server.stop(signal.SIGKILL)  # waits until the compiler has gone too


REPEATING = {"type": "array", "items": record(on=BOOL), "minItems": 3, "maxItems": 5}
PROMPTS = [random_ids(length, length) for length in (1, 16, 70)]
SETTINGS = [
    {"guided_json": REPEATING, "max_tokens": 70, "ignore_eos": False},
    {
        "guided_json": Team.model_json_schema(),
        "max_tokens": 50,
        "temperature": 1,
        "seed": 2,
        "top_p": 0.9,
        "n": 2,
    },
    {
        "guided_regex": "(ab|cd)+",
        "max_tokens": 40,
        "temperature": 1,
        "seed": 3,
        "min_tokens": 20,
        "ignore_eos": False,
    },
    {"guided_choice": ["yes", "no"], "max_tokens": 8, "echo": True},
    {"max_tokens": 30},
]
PRESSURE = ["--block-size", 5, "--max-num-batched-tokens", 37, "--num-gpu-blocks-override", 60]


@functools.cache
def plain_outputs():
    return run_alone(TARGET, [], PROMPTS, SETTINGS)[0]


def assert_plain_bits(server):
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS), plain_outputs())


def test_equal_bits_on_two_ranks_with_preemption_and_lost_workers(serve):
    server = serve(TARGET, "-tp", 2, *PRESSURE)
    under_fire(server, lambda: assert_plain_bits(server), kills=2)
    kill_and_await_replacement(server)
    assert_plain_bits(server)
    assert server.metric(PREEMPTIONS) > 0


@pytest.mark.parametrize("method", METHODS)
def test_equal_bits_with_drafts_that_still_help(serve, method):
    server = serve(TARGET, *drafting(METHODS[method]), "-tp", 2)
    assert_equal_bits(generate_together(server, PROMPTS, SETTINGS[:4]), plain_outputs()[:4])
    assert 0 < server.metric(ACCEPTED) < server.metric(DRAFTED)


def test_an_ambiguous_grammar_has_slow_masks_and_the_bits_of_its_regex(serve):
    server = serve(TARGET, *drafting(METHODS["mtp"]))
    ask = functools.partial(generate, server, PROMPTS[:1], max_tokens=80, logit_bias={str(EOS): -100})
    assert ask(guided_grammar="root ::= s\ns ::= s s | s s s | [a-z ]") == ask(guided_regex="[a-z ]+")


def test_equal_bits_with_prefill_elsewhere():
    with start_pair(TARGET) as pair, pair.transfers("ipc"):
        assert_plain_bits(pair.front)


def test_weights_are_replaced_between_masked_steps(serve):
    server = serve(TARGET, *LIVE)
    with ThreadPoolExecutor(1) as pool:
        checks = pool.submit(lambda: [assert_plain_bits(server) for _ in range(3)])
        while not checks.done():
            update(server, TARGET)
        checks.result()


@needs_plugin
def test_masks_hold_on_a_gpu_with_equal_bits():
    settings = [
        {"guided_regex": "[0-9]{3}-[ab]{9}", "max_tokens": 6, "temperature": 1, "seed": 1},
        {"max_tokens": 3},
    ]
    with GpuServer("llama") as server:
        together = generate_together(server, PROMPTS[:2], settings)
        assert all(re.fullmatch("[0-9]{3}-[ab]+", output["text"]) for output in together[0])
        assert generate(server, PROMPTS[1:2], **settings[0]) == together[0][1:]
