"""`baton chat`, with pipes and at a terminal."""

import json
import re
import signal
import socket
import tempfile

import pytest

from checkpoints import MODELS
from mock_instance import MockApi
from server import BATON, Process, wait_until
from terminal import Terminal, run

CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


def event(finish=None, **delta):
    return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]})}\n\n".encode()


def echo(call, body):
    call.stream(
        event(content="re: "),
        event("stop", content=body["messages"][-1]["content"]),
        b"data: [DONE]\n\n",
        b"",
    )


def contents(body):
    return [message["content"] for message in body["messages"]]


def as_shown(text):
    shown = CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r", ""))
    return shown if shown.endswith("\n") else shown + "\n"


@pytest.mark.parametrize("own", [True, False])
def test_replies_are_those_of_the_api_given_the_history(llama, own):
    messages, wanted = [{"role": "system", "content": "Be brief."}], ""
    for turn, text in enumerate(["Hello", "Grüß dich"]):
        messages.append({"role": "user", "content": text})
        reply = llama.chat(messages, seed=5 + turn, max_tokens=12, temperature=0.7)["choices"][0]["message"][
            "content"
        ]
        messages.append({"role": "assistant", "content": reply})
        wanted += as_shown(reply)
    server = [MODELS / "llama", "-tp", 2] if own else ["--url", f"{llama.url}/v1"]
    flags = ["--system-prompt", "Be brief.", "--seed", 5, "--max-tokens", 12, "--temperature", 0.7]
    status, out, err = run("chat", *server, *flags, stdin="\ufeffHello\r\n\r\nGrüß dich")
    assert (status, out) == (0, wanted), err
    assert "[Cut short by max_tokens.]" in err and " info " not in err


def test_commands_change_what_is_sent():
    script = [
        "/system S",
        "a",
        "b",
        "/undo",
        "/set top_k 3",
        "//c",
        "/retry",
        "/clear",
        "/system",
        '"""',
        "d",
        "",
        "/e",
        '"""',
    ]
    with MockApi(echo) as api:
        status, out, err = run(
            "chat", "--url", api.url, stdin="\n".join([*script, "/history", "/help", "/quit", "f"])
        )
    assert (status, out) == (0, "re: a\nre: b\nre: /c\nre: /c\nre: d\n\n/e\n")
    again = ["S", "a", "re: a", "/c"]
    assert list(map(contents, api.bodies)) == [
        ["S", "a"],
        ["S", "a", "re: a", "b"],
        again,
        again,
        ["d\n\n/e"],
    ]
    assert [body.get("top_k") for body in api.bodies] == [None, None, 3, 3, 3]
    assert "assistant: re: d" in err and "/retry" in err


def test_quick_sends_one_message_with_the_key():
    with MockApi(echo) as api:
        assert run("chat", "--url", api.url, "--quick", "/a", stdin="unread")[:2] == (0, "re: /a\n")
        assert (
            run("chat", "--url", api.url, "--quick", "-", stdin="a\nb\n", env={"BATON_API_KEY": "k,l"})[1]
            == "re: a\nb\n"
        )
    assert api.seen[-1].headers["Authorization"] == "Bearer k"


def test_no_text_of_the_server_reaches_the_terminal_as_a_control():
    nasty = "a\x1b[2J\x1b]0;t\x07\x9b1m\r\b\0\x7f\té"

    def answer(call, _):
        error = f"data: {json.dumps({'error': {'message': nasty}})}\n\n".encode()
        call.stream(event(reasoning=f"hm {nasty}"), event(content=nasty), error, b"")

    with MockApi(answer) as api:
        status, out, err = run("chat", "--url", api.url, "--quick", "x")
    assert (status, out) == (1, "a\\x1b[2J\\x1b]0;t\\x07\\x9b1m\\x08\\x00\\x7f\té\n")
    assert "hm a\\x1b" in err and "failed in mid-reply: a\\x1b" in err and not CONTROL.search(err)


def test_a_full_context_costs_the_oldest_turns_and_never_the_system_prompt(serve):
    server = serve("llama", "--max-model-len", 200)
    lines = [f"message {turn}" for turn in range(9)]
    flags = ["--url", server.url, "--system-prompt", "S", "--max-tokens", 4, "--temperature", 0]
    status, _, err = run("chat", *flags, stdin="\n".join([*lines, "ж" * 60, "/history", "ж" * 200]))
    kept = re.findall(r"^user: (.*)$", err, re.MULTILINE)
    assert "so the oldest" in err and "system: S" in err
    assert 0 < len(kept) < 5 and kept == [*lines, "ж" * 60][-len(kept) :]
    assert status == 1 and "the maximum context length is 200" in err.splitlines()[-1]
    assert (
        "[Cut short: the context is full.]"
        in run("chat", "--url", server.url, stdin="/set ignore_eos true\nhi")[2]
    )


def test_a_person_edits_lines_stops_a_reply_and_leaves():
    hung_up = []

    def answer(call, body):
        if contents(body)[-1] == "bad":
            return call.reply(500, b'{"error": {"message": "it broke"}}')
        if contents(body)[-1] != "long":
            return echo(call, body)
        call.stream(event(content="so far"))
        call.wait_for_hang_up()
        hung_up.append(True)

    with MockApi(answer) as api, Terminal("chat", "--url", api.url) as terminal:
        terminal.prompt()
        terminal.type("long\n")
        terminal.expect("so far")
        terminal.type("\x03")
        assert "[Stopped.]" in terminal.prompt()
        wait_until(lambda: hung_up, "the client to hang up")
        terminal.type("given up")
        terminal.prompt("given up")
        terminal.type("\x03")
        assert "Ctrl-D" in terminal.prompt()
        for keys, shown in [
            ("bad\n", "it broke"),
            ("élx\x7f\x1b[Dt\n", "re: étl"),
            ("\x1b[A!\n", "re: étl!"),
        ]:
            terminal.type(keys)
            terminal.expect(shown)
            terminal.prompt()
        terminal.type("\x04")
        assert terminal.wait() == 0
    assert contents(api.bodies[-1]) == ["long", "so far", "étl", "re: étl", "étl!"]


def test_its_own_server_outlives_ctrl_c():
    with Terminal("chat", MODELS / "llama", "--max-tokens", 3) as terminal:
        terminal.prompt()
        terminal.type("\x03")
        terminal.prompt()
        terminal.type("hi\n/stats\n")
        terminal.expect("then 3 of reply")
        terminal.prompt()
        terminal.type("\x04")
        assert terminal.wait() == 0


def test_its_own_server_takes_no_other_client_and_ends_when_it_is_killed():
    command = ["sh", "-c", 'mkfifo "$0" && exec "$@" <>"$0"']
    with tempfile.TemporaryDirectory() as folder:
        process = Process(
            [*command, f"{folder}/keys", BATON, "chat", MODELS / "llama", "--log-level", "info"]
        )
        try:
            url = process.wait_for_log(r"ready on (\S+)")[1]
            status, _, err = run("chat", "--url", url, "--quick", "x")
            assert status == 1 and "status 401" in err and "--api-key" in err
        finally:
            process.stop(signal.SIGKILL)  # fails if anything stays behind


def test_what_cannot_work_is_named(llama, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for flags, wanted, message in [
            (["--url", f"http://127.0.0.1:{closed.getsockname()[1]}"], 1, "gave no reply"),
            ([tmp_path], 1, "config.json"),
            ([], 2, "either a MODEL"),
            ([tmp_path, "--url", llama.url], 2, "only one"),
            (["--url", "localhost"], 2, "--url is 'localhost'"),
            (["--url", llama.url, "-tp", 2], 2, "need a MODEL"),
            (["--url", llama.url, "--model-name", "other"], 2, llama.model),
            (["--url", llama.url], 2, "there is no command /x"),
        ]:
            status, _, err = run("chat", *flags, stdin="/x")
            assert status == wanted and message in err, flags
    with MockApi(lambda call, _: call.stream(event(content="half"), b"")) as api:
        status, out, err = run("chat", "--url", api.url, stdin="a\nb")
    assert (status, out) == (1, "half\n") and "did not finish its reply" in err
