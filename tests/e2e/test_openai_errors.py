"""Bad requests, and clients that go away."""

import contextlib
import json

import pytest

from checkpoints import copy_model
from server import wait_until

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
GOOD = {
    COMPLETIONS: {"prompt": "One", "max_tokens": 2},
    CHAT: {"messages": [{"role": "user", "content": "One"}], "max_tokens": 2},
    "/tokenize": {"prompt": "One"},
    "/detokenize": {"tokens": [5]},
}
TOOL = {"type": "function", "function": {"name": "add"}}
VOCABULARY = 320

# Each is a field, values that it must refuse, and perhaps the other fields that make them wrong.
BAD_EVERYWHERE = [
    ("model", [5]),
    ("n", [0, -1, 1.5, "2", 2**31, 100_000]),
    ("n", [1000], {"stop": "x" * 100_000}),
    ("temperature", [-0.1, "hot", True]),
    ("top_p", [0, 1.1]),
    ("top_k", [-2, 0.5, 2**32]),
    ("min_p", [-0.1, 2]),
    ("seed", ["7", 1.5, 2**63]),
    ("presence_penalty", [2.1]),
    ("frequency_penalty", [-2.1]),
    ("repetition_penalty", [0]),
    ("max_tokens", [0, -1, 1024, 2**31 - 1, 2**40, "5"]),
    ("max_completion_tokens", [0, 1024]),
    ("min_tokens", [-1, 3]),
    ("stop", ["", [""], 5, [5], {}, ["end"] * 257]),
    ("stop_token_ids", [[-1], [VOCABULARY], ["2"], 2, [2**32 + 2]]),
    ("allowed_token_ids", [[], [VOCABULARY]]),
    ("allowed_token_ids", [[2]], {"min_tokens": 1}),
    ("bad_words", ["word", [""], [" "], [5]]),
    ("bad_words_token_ids", [[VOCABULARY], [[5]]]),
    ("logit_bias", [[], {"x": 1}, {"5x": 1}, {"": 1}, {"5": "1"}, {"5": None}, {str(2**32 + 5): 1}]),
    ("prompt_logprobs", [-2, 21, True]),
    ("prompt_logprobs", [1], {"stream": True}),
    ("prompt_token_ids", [[VOCABULARY], [-1], "One", ["One"], [5] * 1024]),
    ("truncate_prompt_tokens", [0, -2, 1025]),
    ("truncation_side", ["middle"]),
    ("stream", ["yes", 1]),
    ("stream_options", [{"include_usage": True}]),
    ("stream_options", [True, {"include_usage": "yes"}], {"stream": True}),
    ("max_streaming_response_tokens", [0]),
    ("ignore_eos", ["true"]),
    ("echo", [1]),
    ("priority", ["high"]),
    ("cache_salt", ["", 5]),
    ("request_id", [5, "x" * 300]),
    ("tools", [[5], "add"]),
    ("tool_choice", ["required", TOOL]),
    ("functions", [[{}]]),
    ("response_format", [{"type": "xml"}, {"type": "json_schema"}, {}, "text"]),
    ("structured_outputs", [{"regex": 1}, {"regex": "a+", "json": {}}, "a+"]),
    ("structural_tag", ["{}"]),
    ("guided_json", [[1], '{"type": ']),
    ("guided_regex", ["+", 1]),
    ("guided_choice", ["a", [None]]),
    ("guided_grammar", ['root ::= "a']),
    ("use_beam_search", ["yes"]),
    ("length_penalty", [2]),
    ("best_of", [2]),
    ("kv_transfer_params", [{"do_remote_decode": True}, {"do_remote_prefill": True}, []]),
    ("disaggregate_info", [{"prefill_ip": "127.0.0.1", "prefill_connector_port": "1"}, "text"]),
    ("reasoning_max_tokens", [0, 10]),
    ("logits_processors_args", [{"a": 1}]),
    ("vllm_xargs", [{"a": 1}]),
    ("suffix", ["end", {"top_k": 1}]),
]
BAD = {
    COMPLETIONS: [
        *BAD_EVERYWHERE,
        ("prompt", [None, "", [], [[]], 5, {}, [5, "a"], ["a", 5], [[5], None], [1.5], [VOCABULARY]]),
        ("prompt", ["x" * 1024, ["a"] * 3000]),
        ("prompt", [["a"] * 2000], {"cache_salt": "x" * 100_000}),
        ("prompt", [["a"] * 100], {"cache_salt": "x" * 100_000, "n": 100}),
        ("n", [1000], {"prompt": ["a"] * 100}),
        ("n", [1000], {"prompt": "x" * 1000, "echo": True, "logprobs": 20}),
        ("tools", [[TOOL]]),
        ("include_reasoning", [False]),
        ("logprobs", [-1, 21, True]),
        ("logprobs", [21], {"echo": True}),
    ],
    CHAT: [
        *BAD_EVERYWHERE,
        ("messages", [None, [], "One", ["One"], [{"content": "One"}], [{"role": "user"}], [VOCABULARY]]),
        ("messages", [[{"role": "user", "content": content}] for content in (5, [5], [{"type": "text"}])]),
        (
            "messages",
            [[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]],
        ),
        ("messages", [[{"role": "user", "content": "x" * 1024}]]),
        ("messages", [[{"role": "assistant", "tool_calls": [{"function": {"arguments": "{x"}}]}]]),
        ("logprobs", [1]),
        ("top_logprobs", [1]),
        ("top_logprobs", [-2, 21], {"logprobs": True}),
        ("continue_final_message", [True], {"add_generation_prompt": True}),
        ("disable_chat_template", [True], {"messages": GOOD[CHAT]["messages"] * 2}),
        ("chat_template", [5, "{% if %}"]),
        ("chat_template_kwargs", [[]]),
        ("documents", ["text"]),
    ],
    "/tokenize": [("prompt", [None, ["One"]]), ("messages", [[], [VOCABULARY]]), ("add_special_tokens", [0])],
    "/detokenize": [("tokens", [None, [-1], [VOCABULARY], ["5"]])],
}


@pytest.mark.parametrize("path", BAD)
def test_a_bad_request_names_its_field(llama, path):
    assert llama.post(path, GOOD[path]).status == 200
    wrong = []
    for field, values, *others in BAD[path]:
        for value in values:
            reply = llama.post(path, {**GOOD[path], **dict(*others), field: value})
            error = reply.json()["error"] if reply.status == 400 else {"message": ""}
            named = field in error.pop("message")
            if not named or error != {"type": "BadRequestError", "param": field, "code": 400}:
                wrong.append(f"{field} = {str(value)[:60]}: {reply.status} {reply.text[:200]}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"prompt": "\xff"}', b'{"top_p": NaN}', b"[" * 5000])
def test_a_body_that_is_no_json_object_is_refused(llama, body):
    reply = llama.post(COMPLETIONS, body)
    assert reply.status == 400 and "JSON" in reply.json()["error"]["message"]


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT])
def test_null_and_neutral_values_change_nothing(llama, path):
    good = {**GOOD[path], "seed": 1}
    neutral = {
        "model": "default",
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "response_format": {"type": "text"},
        "structured_outputs": {"json": None},
        "guided_choice": [],
        "use_beam_search": False,
        "length_penalty": 1.0,
        "best_of": 1,
        "kv_transfer_params": {},
        "suffix": "",
        "top_k": -1,
        "stop": [],
        "stream_options": {},
        "logit_bias": {},
        "prompt_token_ids": [],
        "user": "someone",
        "metadata": {"a": "b"},
    }
    nulls = {field: None for field, *_ in BAD[path]}
    plain = llama.call(path, **good)["choices"]
    assert llama.call(path, **{**neutral, **good})["choices"] == plain
    assert llama.call(path, **{**nulls, **good})["choices"] == plain


def test_an_unknown_field_is_logged_as_text_and_ignored(llama):
    llama.complete("One", max_tokens=1, user="someone", **{"colour\nforged": "red"})
    llama.wait_for_log(r"ignoring unknown request fields: 'colour\\x0aforged'\n")


@pytest.fixture
def roomy(serve, tmp_path):
    """A server whose context is so long that a reply which fills it outlasts any test."""
    return serve(copy_model("llama", tmp_path, config={"max_position_embeddings": 100_000}))


@contextlib.contextmanager
def endless(server, stream):
    """Gives the connection of a running request, and then hangs up."""
    body = {"prompt": "One", "max_tokens": server.call("/tokenize", prompt="")["max_model_len"] - 1}
    with contextlib.closing(server.connect()) as connection:
        connection.request(
            "POST", COMPLETIONS, json.dumps({**body, "seed": 4, "ignore_eos": True, "stream": stream})
        )
        wait_until(lambda: server.metric("vllm:kv_cache_usage_perc") > 0, "the request to run")
        yield connection


def test_s06_a_refusal_sends_no_event_and_leaves_a_running_stream_alone(roomy):
    with endless(roomy, stream=True) as connection:
        for key in (-1, VOCABULARY):
            for stream in (False, True):
                reply = roomy.post(COMPLETIONS, {"prompt": "One", "logit_bias": {key: 1}, "stream": stream})
                assert (reply.status, reply.headers["Content-Type"]) == (400, "application/json")
                assert reply.json()["error"]["param"] == "logit_bias"
        assert roomy.metric("vllm:num_requests_running") == 1
        count = int(roomy.metric("vllm:generation_tokens_total")) + 20  # reaches past the refusals
        with connection.getresponse() as response:
            lines = [response.readline() for _ in range(2 * count)]
    streamed = [json.loads(line.removeprefix(b"data: "))["choices"][0]["text"] for line in lines[::2]]
    alone = roomy.complete("One", seed=4, ignore_eos=True, max_tokens=count + 1, stream=True)
    assert streamed == [event["choices"][0]["text"] for event in alone[:count]]


@pytest.mark.parametrize("stream", [False, True])
def test_s31_a_hang_up_stops_generation_and_frees_its_blocks(roomy, stream):
    other = {"prompt": "The runner", "seed": 1, "max_tokens": 50, "ignore_eos": True, "logprobs": 1}
    alone = roomy.complete(**other)["choices"]
    wait_until(lambda: roomy.metric("vllm:kv_cache_usage_perc") == 0, "the pool to empty")
    with contextlib.closing(roomy.connect()) as bystander:
        with endless(roomy, stream):
            bystander.request("POST", COMPLETIONS, json.dumps(other))
        assert json.load(bystander.getresponse())["choices"] == alone
    wait_until(lambda: roomy.metric("vllm:kv_cache_usage_perc") == 0, "the blocks to be released")
    assert roomy.metric("vllm:num_requests_running") == 0
    lines = roomy.get("/metrics").text.splitlines()
    assert [float(line.split()[-1]) for line in lines if 'finished_reason="abort"' in line] == [1]
