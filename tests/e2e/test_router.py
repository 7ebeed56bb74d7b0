"""The router, --router and --data-parallel-size, with real servers."""

import contextlib
import json
import os
import re
import signal

import pytest

from checkpoints import MODELS, copy_model
from fleet import Router, free_port
from outputs import assert_equal_bits, generate, generate_alone, generate_together, random_ids
from server import Server, refusal, wait_until

PROMPTS = [random_ids(length, length) for length in (1, 17, 70)]
SETTINGS = [{"max_tokens": 8}, {"max_tokens": 6, "temperature": 1.0, "seed": 5, "n": 2}]
LIGHT = ("--threads", 1)
ENDLESS = {"prompt": [5], "max_tokens": 400, "n": 64, "ignore_eos": True, "stream": True}


@pytest.fixture(scope="module")
def plain(llama):
    return generate_alone(llama, PROMPTS, SETTINGS)


@pytest.fixture
def router():
    with Router() as router:
        yield router


def joining(router):
    return (*LIGHT, "--router", f"127.0.0.1:{router.port}")


def instance_for(front, prompt, **fields):
    reply = front.post("/v1/completions", {"prompt": prompt, "max_tokens": 1, **fields})
    assert reply.status == 200, reply.text
    return reply.headers["X-Baton-Instance"]


@pytest.fixture(scope="module", params=["router", "data parallel"])
def front(request):
    """One address with two engines behind it."""
    with contextlib.ExitStack() as stack:
        if request.param == "data parallel":
            yield stack.enter_context(Server(MODELS / "llama", "-dp", 2, "--threads", 2))
            return
        router = stack.enter_context(Router())
        for ranks in 1, 2:
            stack.enter_context(Server(MODELS / "llama", *joining(router), "-tp", ranks))
        router.wait_for_instances(mixed=2)
        yield router


def test_the_bits_are_a_single_servers(front, plain):
    assert_equal_bits(generate_alone(front, PROMPTS, SETTINGS), plain)
    assert_equal_bits(generate_together(front, PROMPTS, SETTINGS), plain)
    placed = re.findall(
        r"^baton:router_instance_prompts_total.* (\S+)$", front.get("/metrics").text, re.MULTILINE
    )
    assert len(placed) == 2 and min(map(float, placed)) > 0


def test_the_openai_client_works(front, llama):
    ask = {"model": llama.model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9, "seed": 1}
    wanted = llama.client.chat.completions.create(**ask).choices[0].message.content
    assert front.client.chat.completions.create(**ask).choices[0].message.content == wanted
    chunks = front.client.chat.completions.create(**ask, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == wanted
    assert [model.id for model in front.client.models.list()] == [llama.model]


@pytest.mark.parametrize(
    "path, body",
    [
        ("/tokenize", {"prompt": "Hi"}),
        ("/v1/completions", {"prompt": 3}),
        ("/v1/completions", b"{"),
        ("/no", {}),
    ],
)
def test_other_routes_and_errors_are_a_single_servers(front, llama, path, body):
    ours, wanted = front.post(path, body), llama.post(path, body)
    assert (ours.status, ours.text) == (wanted.status, wanted.text)


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_that_its_engine_has_failed_goes_to_no_other(front, llama, stream):
    letter = llama.call("/tokenize", prompt="x", add_special_tokens=False)["tokens"]
    # No token may follow the first, and no chunk goes out before that is found.
    body = {"prompt": letter, "bad_words": ["xx"], "allowed_token_ids": letter, "stream": stream}
    body["max_streaming_response_tokens"] = 4
    retries = front.metric("baton:router_retries_total")
    assert "no token could be sampled" in front.post("/v1/completions", body).text
    assert front.metric("baton:router_retries_total") == retries


def test_behind_a_router_it_is_the_routers_seed_that_makes_replies_repeat(serve):
    port, replies = free_port(), []
    server = serve("llama", *LIGHT, "--router", f"127.0.0.1:{port}", "--seed", 1)
    assert re.search("warning.*--seed has no effect.*baton router", server.log)
    for seed in 7, 7, 8:
        with Router("--port", port, "--seed", seed) as router:
            router.wait_for_instances(mixed=1)
            replies.append([generate(router, [[5]], max_tokens=9, temperature=2) for _ in range(2)])
    assert replies[0] == replies[1] != replies[2] and replies[0][0] != replies[0][1]


def test_a_prompt_goes_where_its_prefix_is_unless_its_salt_differs(front):
    first, second = random_ids(48, 1), random_ids(48, 2)
    homes = [instance_for(front, first), instance_for(front, second)]
    assert homes[0] != homes[1]
    assert [instance_for(front, second + first), instance_for(front, first + second)] == homes[::-1]
    assert instance_for(front, first, cache_salt="mine") == homes[1]


def test_instances_join_leave_and_die(serve, router, plain):
    first = serve("llama", *joining(router))
    router.wait_for_instances(mixed=1)
    second, third = (serve("llama", *joining(router), *more) for more in ((), ("--host", "localhost")))
    router.wait_for_instances(mixed=3)
    assert first.stop() == 0
    router.wait_for_log(f"127.0.0.1:{first.port} (has left|is dropped)")
    second.stop(signal.SIGKILL)
    assert_equal_bits(generate_alone(router, PROMPTS, SETTINGS), plain)
    router.wait_for_instances(mixed=1)

    third.stop(signal.SIGKILL)
    assert router.get("/v1/models").status in (502, 503)
    serve("llama", *joining(router), "--port", third.port)
    router.wait_for_instances(mixed=1)
    assert_equal_bits(generate_alone(router, PROMPTS, SETTINGS), plain)


def test_an_instance_waits_for_its_router_and_returns_after_a_restart(serve):
    port = free_port()
    server = serve("llama", *LIGHT, "--router", f"localhost:{port}")
    server.wait_for_log("cannot register .* Connection refused")
    for _ in range(2):
        with Router("--port", port) as router:
            router.wait_for_instances(mixed=1)
            assert router.complete("Hi", max_tokens=1)["choices"]
            router.stop(signal.SIGKILL)


def test_a_hang_up_aborts_the_request(serve, router):
    server = serve("llama", *joining(router), "--max-num-seqs", 1)
    router.wait_for_instances(mixed=1)
    with contextlib.closing(router.connect()) as connection:
        connection.request("POST", "/v1/completions", json.dumps(ENDLESS))
        with connection.getresponse() as response:
            assert response.readline().startswith(b"data: ")
    wait_until(
        lambda: re.search(r'finished_reason="abort".* [1-9]', server.get("/metrics").text), "the abort"
    )


def test_only_an_instance_with_the_key_joins(serve):
    with Router(env={"BATON_CLUSTER_KEY": "open sesame"}) as router:
        wrong, keyless = (
            serve("llama", *joining(router), "--cluster-key", "barley"),
            serve("llama", *joining(router)),
        )
        right = serve("llama", *joining(router), "--cluster-key", "open sesame")
        router.wait_for_instances(mixed=1)
        wait_until(lambda: router.metric("baton:router_refused_registrations_total") >= 2, "a second attempt")
        wrong.wait_for_log("--cluster-key is not the router's")
        keyless.wait_for_log("needs a proof of its --cluster-key")
        assert wrong.log.count("it refuses") == 1
        for path in "/register", "/unregister":
            assert (
                router.post(path, {"role": "mixed", "host_ip": "127.0.0.1", "port": right.port}).status == 401
            )
        assert instance_for(router, "Hi") == f"127.0.0.1:{right.port}"
        assert "sesame" not in router.log + right.log + router.get("/metrics").text


def test_an_instance_on_all_addresses_gives_the_one_that_reaches_the_router(serve, router):
    server = serve("llama", *joining(router), "--host", "0.0.0.0")
    router.wait_for_instances(mixed=1)
    assert instance_for(router, "Hi") == f"127.0.0.1:{server.port}"


def test_replicas_show_as_one_server(serve, router):
    server = serve("llama", "-dp", 2, *joining(router), "--seed", 1)
    router.wait_for_instances(mixed=2)
    assert (server.get("/health").status, server.post("/register", {}).status) == (200, 404)
    replies = [generate(server, [[5]], max_tokens=9, temperature=2) for _ in range(2)]
    assert replies[0] != replies[1]
    text = server.get("/metrics").text
    assert re.findall(r'^vllm:generation_tokens_total{engine="(\d)".* 9.0$', text, re.MULTILINE) == ["0", "1"]
    assert text.count("# TYPE vllm:generation_tokens_total") == 1


def test_replicas_divide_the_threads_and_the_memory(serve):
    server = serve("llama", "-dp", 4, "--threads", 6)
    plans = re.findall(r"compute threads (\d+), memory for each rank (\d+) MiB", server.log)
    assert sorted(threads for threads, _ in plans) == ["1", "1", "2", "2"]
    with open("/proc/meminfo") as meminfo:
        total = int(meminfo.readline().split()[1]) >> 10
    assert len({memory for _, memory in plans}) == 1 and 4 * int(plans[0][1]) < total


@pytest.mark.parametrize(
    "victim, how, status",
    [("server", signal.SIGINT, 0), ("server", signal.SIGKILL, -9), ("worker", signal.SIGKILL, 1)],
)
def test_no_replica_outlives_the_server(serve, tmp_path, victim, how, status):
    folder = copy_model("llama", tmp_path)
    server = serve(folder, "-dp", 2, "-tp", 2)
    assert len(server.worker_pids()) == 4
    (folder / "model.safetensors").unlink()  # so that no worker can be replaced
    os.kill(server.pid if victim == "server" else server.worker_pids()[0], how)
    assert server.wait() == status
    assert victim == "server" or re.search(r"replica \d: the workers keep dying", server.log)


def test_replicas_that_cannot_start_give_one_cause():
    log = refusal(MODELS / "llama", "-dp", 3, "--kv-cache-memory-bytes", 1)
    assert log.count("--kv-cache-memory-bytes") == 1 and "cancelled" not in log
