"""Tool calls and reasoning in chat, Responses and Messages, through the official clients."""

import contextlib
import enum
import json
import random
import re
import signal

import anthropic
import jsonschema
import openai
import pydantic
import pytest

from agents import AGENTS, ChatAgent, MessagesAgent, ResponsesAgent, Turn, adapter, events_in
from checkpoints import copy_model
from scripted_model import END_THINK, scripted_model
from server import Server
from test_handover import LIGHT, after, count, overheard, staged
from worker_kills import kill_and_await_replacement


class Day(enum.Enum):
    MONDAY = "monday"
    FRIDAY = "friday"


class Leg(pydantic.BaseModel):
    day: Day
    window: bool


class Booking(pydantic.BaseModel):
    out: Leg
    back: Leg


CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "北京"]}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Tomorrow's weather", "parameters": CITY}
BOOK = {"name": "book", "parameters": Booking.model_json_schema()}
NOW = {"name": "now"}
TOOLS = [WEATHER, BOOK, NOW]
BOOKING = {"out": {"day": "monday", "window": True}, "back": {"day": "friday", "window": False}}


def call(name, arguments):
    return (
        f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"
    )


SCRIPTS = {
    "trip": "<think>\nTwo cities, a<b.\n</think>\n\nLet me look.\n"
    + f"{call('weather', {'city': 'Oslo'})}\n{call('weather', {'city': '北京'})}",
    "dry": call("book", BOOKING),
    "booked": "You fly on Monday 🙂 Enjoy!",
    "ponder": ["hmm, so, well", END_THINK, "\n\nIt is 42."],
    "wrong": call("weather", {"town": 7}),
    "broken": '<tool_call>{"name": "weather", "arguments": {"city": Oslo}}</tool_call>',
}
LOOK = Turn("Two cities, a<b.", "Let me look.", [("weather", {"city": c}) for c in ("Oslo", "北京")], "calls")
ENJOY = Turn(text=SCRIPTS["booked"])

every_api = pytest.mark.parametrize("kind", AGENTS)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("scripted"), SCRIPTS)


@pytest.fixture(scope="module")
def server(scripted):
    with overheard(scripted) as server:
        yield server


@pytest.fixture(scope="module")
def unscripted(tmp_path_factory):
    """The tiny Llama, whose weights are random and whose template knows no tools."""
    parent = tmp_path_factory.mktemp("unscripted")
    with overheard(copy_model("llama", parent, config={"max_position_embeddings": 131072})) as server:
        yield server


def book_a_trip(agent):
    turns = [agent.ask("trip")]
    agent.give(dict(zip(turns[0].ids, ["wet", "dry"], strict=True)))
    turns.append(agent.ask())
    agent.give({turns[1].ids[0]: "booked"})
    turns.append(agent.ask())
    assert turns == [LOOK, Turn(calls=[("book", BOOKING)], end="calls"), ENJOY]
    assert len({*turns[0].ids, *turns[1].ids}) == 3
    return turns


def run_anthropics_own_loop(server, stream):
    """It asks the server to keep the conversation, and sends only what is new unless that is refused."""

    @anthropic.beta_tool
    def book(out: Leg, back: Leg) -> str:
        return "booked"

    agent, messages = MessagesAgent(server), [{"role": "user", "content": "dry"}]
    agent.http["event_hooks"] = {}  # the replies have the beta's types
    runner = agent.client.beta.messages.tool_runner(
        model=server.model, max_tokens=400, tools=[book], messages=messages, stream=stream
    )
    first, last = (turn.get_final_message() if stream else turn for turn in runner)
    assert (first.content[0].input, last.content[0].text) == (BOOKING, ENJOY.text)
    assert last.usage.input_tokens > first.usage.input_tokens


def token_of(server, text):
    (token,) = server.call("/tokenize", prompt=text)["tokens"]
    return token


def prompt_of(server, agent):
    ids = server.call("/tokenize", **agent.fields(None, False, 1))["tokens"]
    return server.call("/detokenize", tokens=ids)["prompt"]


@both_ways
def test_each_client_completes_a_tool_loop_with_the_same_prompts(server, stream):
    agents = [kind(server, TOOLS, stream) for kind in AGENTS]
    run_anthropics_own_loop(server, stream)
    lengths = [[turn.prompt_tokens for turn in book_a_trip(agent)] for agent in agents]
    assert lengths[0] == lengths[1] == lengths[2]
    chat = agents[0]
    chat.history = [item if isinstance(item, dict) else item.to_dict() for item in chat.history]
    assert '<think>Two cities, a<b.</think>Let me look.<tool_call>{"name": "weather"' in prompt_of(
        server, chat
    )


def test_each_client_completes_a_tool_loop_through_replicas(serve, scripted):
    front = serve(scripted, "--data-parallel-size", 2, "--threads", 2, "--enable-auto-tool-choice")
    for kind in AGENTS:
        for stream in False, True:
            book_a_trip(kind(front, TOOLS, stream))
    for stream in False, True:
        run_anthropics_own_loop(front, stream)
    agent = MessagesAgent(front, TOOLS)
    fields = agent.body("trip", None)
    del fields["max_tokens"]
    assert agent.client.messages.count_tokens(**fields).input_tokens == agent.ask().prompt_tokens


@every_api
def test_arguments_come_in_pieces(server, kind):
    agent = kind(server, TOOLS, stream=True)
    agent.ask("dry")
    key = {ChatAgent: '"arguments"', ResponsesAgent: "arguments.delta", MessagesAgent: "partial_json"}[kind]
    assert sum(key in json.dumps(event) for event in agent.reply) > 10


@every_api
@both_ways
def test_a_reply_cut_short_says_so(server, kind, stream):
    assert kind(server, TOOLS, stream).ask("ponder", limit=2) == Turn(reasoning="hmm, s", end="length")
    assert kind(server, TOOLS, stream).ask("booked", limit=2) == Turn(text="You fl", end="length")
    head = kind(server, TOOLS, stream).ask("dry", limit=4)
    assert head.end == "length" and head.text and SCRIPTS["dry"].startswith(head.text) and not head.calls

    agent = kind(server, TOOLS, stream)
    turn = agent.ask("dry", limit=24)
    ((name, arguments),) = turn.calls
    assert (turn.end, name) == ("length", "book")
    if kind is MessagesAgent and not stream:
        assert arguments == MessagesAgent(server, TOOLS, stream=True).ask("dry", limit=24).calls[0][1]
        arguments = agent.reply["content"][0]["partial_json"]
    elif kind is MessagesAgent:
        arguments = "".join(event.get("delta", {}).get("partial_json", "") for event in agent.reply)
    assert len(arguments) > 20 and json.dumps(BOOKING).startswith(arguments)
    if kind is ResponsesAgent:
        assert agent.history[-1].status == "incomplete"
    agent.give({turn.ids[0]: "booked"})
    assert agent.ask() == ENJOY


@every_api
@both_ways
def test_a_malformed_call_loses_no_text_and_does_not_ask_to_be_run(server, kind, stream):
    calls = [("weather", {} if kind is MessagesAgent else '{"city": ')]
    agent = kind(server, TOOLS, stream)
    assert agent.ask("broken") == Turn(text="Oslo}}</tool_call>", calls=calls)
    assert agent.ask("booked") == ENJOY


def test_any_start_of_a_calls_arguments_may_be_sent_back(server):
    def prompt(arguments):
        item = {"type": "function_call", "call_id": "1", "name": "now", "arguments": arguments}
        agent = ChatAgent(server)
        agent.history = [{"role": "assistant", "tool_calls": [{"id": "1", "function": item}]}]
        count = server.call("/v1/responses/input_tokens", input=[item])["input_tokens"]
        assert count == server.call("/tokenize", messages=agent.history)["count"]
        return prompt_of(server, agent)

    whole = r'{"a": [1.5, true], "b": "\u00e9\ud800", "c": 1e999}'
    prompts = [prompt(whole[:end]) for end in range(len(whole) + 1)]
    assert '"arguments": {"a": [1.5, true]}' in prompts[whole.index("u00e9")]


def test_a_developer_is_the_system_unless_the_template_knows_the_role(server):
    def prompt(role, **fields):
        messages = [{"role": role, "content": "Be brief."}]
        return server.call("/tokenize", messages=messages, **fields)["tokens"]

    assert prompt("developer") == prompt("system")
    knowing = {"chat_template": "{{ messages[0].role == 'developer' }}"}
    assert prompt("developer", **knowing) != prompt("system", **knowing)


@every_api
def test_the_choice_of_tools(server, kind):
    def ask(text, choice=None, tools=TOOLS, **fields):
        return kind(server, tools).ask(text, choice, **fields)

    assert ask("dry", "none") == ask("dry", tools=[]) == ask("dry", tools=[NOW]) == Turn(text=SCRIPTS["dry"])
    assert ask("trip", single=True) == Turn(LOOK.reasoning, LOOK.text, LOOK.calls[:1], "calls")
    assert ask("dry", "required") == Turn(calls=[("book", BOOKING)], end="calls")
    named_end = "stop" if kind is ChatAgent else "calls"
    assert ask("ponder", "now") == Turn("hmm, so, well", calls=[("now", {})], end=named_end)

    assert ask("wrong").calls == [("weather", {"town": 7})]
    strict = [{**WEATHER, "strict": True}, BOOK]
    for turn in ask("wrong", tools=strict), ask("wrong", "required"), ask("booked", "weather"):
        assert [(name, list(arguments)) for name, arguments in turn.calls] == [("weather", ["city"])]
    assert ask("booked", tools=strict) == ENJOY
    assert ask("trip", tools=strict) == LOOK


def test_a_format_holds_for_an_answer_and_leaves_calls_free(server):
    schema = {"type": "json_schema", "name": "city", "schema": CITY}
    formats = {
        ChatAgent: {"response_format": {"type": "json_schema", "json_schema": schema}},
        ResponsesAgent: {"text": {"format": schema}},
        MessagesAgent: {"output_config": {"format": {"type": "json_schema", "schema": CITY}}},
    }
    for kind, fields in formats.items():
        assert kind(server, TOOLS).ask("dry", **fields).calls == [("book", BOOKING)]
        for tools in TOOLS, []:
            turn = kind(server, tools).ask("ponder", **fields, logit_bias={token_of(server, "{"): 1})
            assert turn.reasoning == "hmm, so, well"
            jsonschema.validate(json.loads(turn.text), CITY)


@every_api
@both_ways
def test_reasoning_can_be_limited_hidden_or_turned_off(server, kind, stream):
    def ponder(**fields):
        return kind(server, stream=stream).ask("ponder", **fields)

    limited, hidden, off = {
        ChatAgent: ({"reasoning_max_tokens": 2}, {"include_reasoning": False}, {"reasoning_effort": "none"}),
        ResponsesAgent: (
            {"thinking_token_budget": 2},
            {"include_reasoning": False},
            {"reasoning": {"effort": "none"}},
        ),
        MessagesAgent: (
            {"thinking": {"type": "enabled", "budget_tokens": 2}},
            {"thinking": {"type": "adaptive", "display": "omitted"}},
            {"thinking": {"type": "disabled"}},
        ),
    }[kind]
    assert ponder() == Turn("hmm, so, well", "It is 42.")
    assert ponder(**limited) == Turn("hmm, s", "It is 42.")
    assert ponder(**hidden) == ponder(**off) == Turn(text="It is 42.")


def test_what_only_chat_has(server):
    tools = [{"type": "function", "function": tool} for tool in TOOLS]
    fields = {"tools": tools, "n": 2, "logprobs": True, "return_token_ids": True}
    whole, events = server.chat("trip", **fields), server.chat("trip", **fields, stream=True)
    raw = server.chat("trip", **fields, tool_choice="none", separate_reasoning=False)["choices"][0]
    assert raw["message"]["content"] == SCRIPTS["trip"]
    for index, choice in enumerate(whole["choices"]):
        chunks = [event["choices"][0] for event in events if event["choices"][0]["index"] == index][1:]
        assert (
            [id for chunk in chunks for id in chunk["token_ids"]] == choice["token_ids"] == raw["token_ids"]
        )
        logprobs = [entry for chunk in chunks for entry in chunk["logprobs"]["content"]]
        assert logprobs == choice["logprobs"]["content"] == raw["logprobs"]["content"]
    assert len({call["id"] for choice in whole["choices"] for call in choice["message"]["tool_calls"]}) == 4
    assert server.chat("ponder", n=2)["usage"]["completion_tokens_details"] == {"reasoning_tokens": 2 * 5}

    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": tools[2:]}}
    (only,) = server.chat("dry", tools=tools, tool_choice=allowed)["choices"][0]["message"]["tool_calls"]
    assert only["function"] == {"name": "now", "arguments": "{}"}


def test_a_completion_shows_where_the_reasoning_that_its_prompt_opened_ends(server):
    choices = server.complete(["<think>", "So"], guided_choice=["yes"], max_tokens=20)["choices"]
    assert [choice["text"] for choice in choices] == ["hmm, so, well</think>yes", "yes"]
    (choice,) = server.complete("<think>", thinking_token_budget=1)["choices"]
    assert choice["text"] == "hmm</think>\n\nIt is 42."


def test_the_older_fields_for_functions(server):
    agent = ChatAgent(server)
    fields = {"model": server.model, "messages": [{"role": "user", "content": "trip"}], "functions": TOOLS}
    (choice,) = agent.client.chat.completions.create(**fields).choices
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", [])
    assert choice.message.function_call.to_dict() == {"name": "weather", "arguments": '{"city": "Oslo"}'}
    with agent.client.chat.completions.stream(**fields) as stream:
        assert stream.get_final_completion().choices[0].message.function_call == choice.message.function_call
    fields["messages"] += [
        choice.message.to_dict(),
        {"role": "function", "name": "weather", "content": "dry"},
    ]
    reply = server.call(agent.PATH, **fields, function_call={"name": "now"}, return_token_ids=True)
    assert reply["choices"][0]["message"]["function_call"] == {"name": "now", "arguments": "{}"}
    prompt = server.call("/detokenize", tokens=reply["prompt_token_ids"])["prompt"]
    assert '{"city": "Oslo"}}</tool_call><|im_end|><|im_start|>tool dry' in prompt


def test_what_only_messages_has(server):
    client = MessagesAgent(server).client
    mark = {"cache_control": {"type": "ephemeral"}}
    fields = {
        "model": server.model,
        "system": [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind.", **mark}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi", **mark}]},
            {"role": "assistant", "content": "So: <|booked|>"},
        ],
    }
    reply = client.messages.create(**fields, max_tokens=50, stop_sequences=["Monday"])
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == (
        "You fly on ",
        "stop_sequence",
        "Monday",
    )
    assert reply.id == f"msg_{reply._request_id}"
    prompt = "<|im_start|>system Be brief.\nBe kind.<|im_end|><|im_start|>user Hi<|im_end|>"
    length = server.call("/tokenize", prompt=f"{prompt}<|im_start|>assistant So: <|booked|>")["count"]
    assert client.messages.count_tokens(**fields).input_tokens == reply.usage.input_tokens == length
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        client.messages.create(**{**fields, "model": "another"}, max_tokens=1)


def test_what_only_responses_has(server):
    client = ResponsesAgent(server).client
    fields = {"model": server.model, "instructions": "Be brief.", "input": "ponder"}
    reply = client.responses.create(
        **fields, store=True, metadata={"a": "b"}, include=["reasoning.encrypted_content"]
    )
    assert (reply.instructions, reply.metadata, reply.store) == ("Be brief.", {"a": "b"}, False)
    assert reply.usage.output_tokens_details.reasoning_tokens == 5
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
        {"type": "message", "role": "user", "content": "ponder"},
    ]
    assert client.responses.input_tokens.count(input=items).input_tokens == reply.usage.input_tokens
    with pytest.raises(openai.BadRequestError, match="send the earlier input and output items again"):
        client.responses.create(**fields, previous_response_id=reply.id)


UNENFORCEABLE = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}
IMAGE = [{"role": "user", "content": [{"type": "image", "source": {}}]}]
BAD = {
    ChatAgent: [
        ("tools", [{"type": "custom", "custom": {"name": "a"}}]),
        ("tools", [{"type": "function", "function": {}}]),
        ("tools", [{"type": "function", "function": NOW}] * 2),
        ("tools", [{"type": "function", "function": {**NOW, "parameters": {"type": "array"}}}]),
        ("tools", [{"type": "function", "function": {**NOW, "parameters": UNENFORCEABLE, "strict": True}}]),
        ("tool_choice", "sometimes"),
        ("tool_choice", {"type": "function", "function": {"name": "another"}}),
        ("response_format", {"type": "json_schema", "json_schema": {"schema": UNENFORCEABLE}}),
        ("functions", [NOW]),
        ("reasoning_max_tokens", -2),
        ("enable_thinking", "no"),
    ],
    ResponsesAgent: [
        *(
            ("input", value)
            for value in (None, [], [5], IMAGE, "x" * 9000, [{"role": "tool", "content": ""}])
        ),
        ("input", [{"type": "item_reference", "id": "msg_1"}]),
        ("input", [{"type": "function_call", "call_id": "1", "name": "now", "arguments": "{x"}]),
        ("max_output_tokens", 0),
        ("max_output_tokens", 9000),
        ("tools", [{"type": "web_search"}]),
        ("tool_choice", {"type": "function", "name": "another"}),
        ("text", {"format": {"type": "json_schema", "name": "a", "schema": UNENFORCEABLE}}),
        ("reasoning", {"effort": 5}),
        ("background", True),
        ("top_logprobs", 2),
    ],
    MessagesAgent: [
        *(("messages", value) for value in (None, [], [5], IMAGE, [{"role": "user", "content": "x" * 9000}])),
        ("max_tokens", None),
        ("max_tokens", 9000),
        ("system", 5),
        ("thread", {"type": "continue", "previous_message_id": "msg_1"}),
        ("compaction", {"type": "summarize"}),
        ("stop_sequences", [""]),
        ("tools", [{"type": "bash_20250124", "name": "bash"}]),
        ("tool_choice", {"type": "tool", "name": "another"}),
        ("thinking", {"type": "enabled", "budget_tokens": -5}),
        ("output_config", {"format": {"type": "json_schema", "schema": UNENFORCEABLE}}),
    ],
}


@every_api
def test_a_bad_request_names_its_field_in_its_apis_form(server, kind):
    for field, value in BAD[kind]:
        reply = server.post(kind.PATH, {**kind(server, TOOLS).body("trip", None), field: value})
        error = reply.json()["error"]
        assert reply.status == 400 and field in error["message"], (field, reply.text[:300])
        assert error["type"] == "invalid_request_error" if kind is MessagesAgent else error["param"] == field


def test_the_flags_overrule_the_template(serve, scripted):
    server = serve(scripted, *LIGHT, "--reasoning-parser", "none", "--tool-call-parser", "none")
    assert ChatAgent(server, TOOLS).ask("trip", "none") == Turn(text=SCRIPTS["trip"])
    with pytest.raises(openai.BadRequestError, match="--tool-call-parser none"):
        ChatAgent(server, TOOLS).ask("trip")


def test_a_template_without_tools_is_told_of_them(unscripted):
    agent = ChatAgent(unscripted, [WEATHER])
    turn = agent.ask("Rain?", "weather", seed=1)
    jsonschema.validate(turn.calls[0][1], CITY)
    agent.history[-1] = agent.history[-1].to_dict()
    agent.give({turn.ids[0]: "wet"})
    system, _, assistant, result, _ = prompt_of(unscripted, agent).split("<|im_end|>\n")
    assert "Tomorrow's weather" in system and "<tool_call>" in system
    assert json.loads(assistant.split("\n")[2]) == {"name": "weather", "arguments": turn.calls[0][1]}
    assert result == "<|im_start|>user\n<tool_response>\nwet\n</tool_response>"


def test_a_bare_call_is_held_to_its_schema_too(serve):
    server = serve("llama", *LIGHT, "--tool-call-parser", "llama3_json")
    brace = token_of(server, "{")
    agent = ChatAgent(server, [{**WEATHER, "strict": True}])
    for turn in (
        agent.ask("Rain?", seed=1, logit_bias={brace: 100}),
        ChatAgent(server, [WEATHER]).ask("Rain?", "required", seed=1),
    ):
        ((_, arguments),) = turn.calls
        jsonschema.validate(arguments, CITY)
    assert ChatAgent(server, agent.tools).ask("Rain?", limit=8, seed=1, logit_bias={brace: -100}).text


def test_a_real_model_that_has_no_syntax_for_calls_makes_them_when_it_must(serve, real_model):
    agent = MessagesAgent(serve(real_model), [WEATHER], stream=True)
    turn = agent.ask("What will the weather be in Oslo?", "required", single=True, temperature=0)
    assert turn == Turn(calls=[("weather", {"city": "Oslo"})], end="calls")
    agent.give({turn.ids[0]: "Snow"})
    assert agent.ask(None, "none", limit=8, temperature=0).text


def without_times(text):
    return re.sub(r'"(created|created_at|arrival_time)":[\d.e-]+', "", text)


@every_api
@both_ways
def test_a_reply_is_the_same_wherever_in_a_call_it_is_handed_over(server, unscripted, kind, stream):
    draw = random.Random(f"{kind.PATH} {stream}")
    for instance, choice in (server, None), (unscripted, "book"):
        body = {**kind(instance, TOOLS).body("trip", choice), "stream": stream, "seed": 1}

        def post(to, body=body):
            return without_times(to.request("POST", kind.PATH, body, {"X-Request-Id": "one"}).text)

        assert "call_" in (wanted := post(instance)) or "toolu_" in wanted
        with contextlib.ExitStack() as stack:
            stage = staged(stack, instance, 3)
            for _ in range(3):
                stage.cuts = [lambda frames: after(draw.randint(1, len(frames) - 1))(frames)]
                assert post(stage.router) == wanted
            assert count(stage.router, "resumed_total") == 3


ENDLESS = {"name": "write", "parameters": {"properties": {"text": {"type": "string"}}, "required": ["text"]}}


def endless_call(server, kind, limit=100_000):
    """A call whose string never ends."""
    quote = token_of(server, '"')
    body = kind(server, [ENDLESS]).body("Write.", "write", limit=limit)
    return {**body, "stream": True, "seed": 1, "logit_bias": {quote: -100}}


def test_a_call_goes_on_with_the_same_bits_when_its_worker_dies(unscripted):
    def choices(limit):
        body = {**endless_call(unscripted, ChatAgent, limit), "logprobs": True}
        with contextlib.closing(unscripted.connect()) as connection:
            connection.request("POST", ChatAgent.PATH, json.dumps(body), {"X-Request-Id": "one"})
            for line in connection.getresponse():
                if line.startswith(b"data: {"):
                    yield json.loads(line[6:])["choices"][0]

    def bits(chunks):
        pieces = [call for chunk in chunks for call in chunk["delta"].get("tool_calls", [])]
        logprobs = [entry for chunk in chunks[1:] for entry in chunk["logprobs"]["content"]]
        return pieces[0]["id"], "".join(piece["function"]["arguments"] for piece in pieces), logprobs

    def generated():
        return unscripted.metric("vllm:generation_tokens_total")

    before, chunks = generated(), []
    with contextlib.closing(choices(100_000)) as stream:
        while not chunks or "tool_calls" not in chunks[-1]["delta"]:
            chunks.append(next(stream))
        kill_and_await_replacement(unscripted)
        chunks += [next(stream) for _ in range(int(generated() - before) + 20 - len(chunks))]
    call_id, arguments, logprobs = bits(chunks)
    plain_id, plain_arguments, plain_logprobs = bits(list(choices(len(logprobs))))
    assert (call_id, logprobs) == (plain_id, plain_logprobs)
    assert len(arguments) > 20 and plain_arguments.startswith(arguments)


@pytest.mark.parametrize("flags", [(), ("--data-parallel-size", 2)], ids=["server", "replicas"])
def test_a_server_that_stops_ends_each_stream_with_its_apis_error(endless_model, flags):
    with Server(endless_model, "--threads", 2, *flags) as server, contextlib.ExitStack() as stack:
        streams = {}
        for kind in ResponsesAgent, MessagesAgent:
            connection = stack.enter_context(contextlib.closing(server.connect()))
            body = {**kind(server).body("Hi", None, limit=100_000), "stream": True, "ignore_eos": True}
            connection.request("POST", kind.PATH, json.dumps(body))
            streams[kind] = connection.getresponse()
            streams[kind].peek()
        server.process.send_signal(signal.SIGINT)
        last = {kind: events_in(response.read().decode())[-1] for kind, response in streams.items()}
    adapter(ResponsesAgent.EVENT).validate_python(last[ResponsesAgent], strict=True)
    anthropic.types.ErrorResponse.model_validate(last[MessagesAgent], strict=True)
    assert all("shutting down" in event["error"]["message"] for event in last.values())
