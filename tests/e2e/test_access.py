"""API keys, CORS and TLS, on a server, on replicas and on a router."""

import contextlib
import json
import socket
import ssl
import subprocess

import anthropic
import openai
import pytest

from checkpoints import MODELS
from fleet import Router
from mock_instance import MockInstance
from server import PATIENCE, ROOT, Server, refusal
from terminal import run
from traffic import COMPLETIONS, Ask, answer

LLAMA = MODELS / "llama"
KEYS = ("first-s3cret", "second-s3cret")
SITE = "https://app.example"
BODY = {"prompt": "The river", "max_tokens": 8, "seed": 3, "logprobs": 1}
ASK = Ask(COMPLETIONS, {**BODY, "stream": True})


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A folder with an authority, what it has signed for 127.0.0.1, and a stranger for another name."""
    folder = tmp_path_factory.mktemp("pem")
    for name, more in {
        "ca": "",
        "local": "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1",
        "stranger": "-addext subjectAltName=DNS:elsewhere.example",
    }.items():
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        files = f"-subj /CN={name} -keyout {name}.key -out {name}.crt"
        subprocess.run(f"{command} {files} {more}".split(), cwd=folder, check=True, capture_output=True)
    return folder


def identity(pem, name="local"):
    return "--ssl-certfile", pem / f"{name}.crt", "--ssl-keyfile", pem / f"{name}.key"


def trusting(pem, own=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(pem / "ca.crt")
    if own:
        context.load_cert_chain(pem / f"{own}.crt", pem / f"{own}.key")
    return context


@pytest.fixture(scope="module", params=["server", "replicas", "router"])
def front(request, pem):
    """With keys, CORS and TLS. The router's instance has one key, and a self-signed certificate."""
    flags = (
        "--api-key",
        *KEYS,
        "--allowed-origins",
        json.dumps([SITE]),
        *identity(pem),
        "--log-level",
        "debug",
    )
    with contextlib.ExitStack() as stack:
        routed = request.param == "router"
        start = Router(*flags) if routed else Server(LLAMA, *flags, "-dp", 1 + (request.param == "replicas"))
        front = stack.enter_context(start)
        front.tls, front.key = trusting(pem), KEYS[1]
        servers = [front]
        if routed:
            own = ("--router", front.url, "--ssl-ca-certs", pem / "ca.crt", *identity(pem, "stranger"))
            own += ("--allowed-origins", "*", "--log-level", "debug")
            servers.append(stack.enter_context(Server(LLAMA, *own, env={"VLLM_API_KEY": KEYS[0]})))
            front.wait_for_instances(mixed=1)
        yield front
    assert not any("s3cret" in server.log for server in servers)


def test_a_client_with_a_key_gets_the_same_bits_over_tls(front, llama):
    assert "ready on https://" in front.log
    assert answer(front, ASK) == answer(llama, ASK)
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_completion_tokens": 8, "seed": 3}
    ours, plain = (one.client.chat.completions.create(model=one.model, **chat) for one in (front, llama))
    assert ours.choices == plain.choices
    large = {"prompt": "river stone " * 50_000}
    assert front.post("/tokenize", large).json() == llama.post("/tokenize", large).json()
    with pytest.raises(openai.AuthenticationError):
        front.client.with_options(api_key="wrong").models.list()


def test_anthropic_s_client_presents_its_key_in_its_own_way(front):
    direct = anthropic.DefaultHttpxClient(trust_env=False, verify=front.tls)
    ask = {"model": front.model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
    with anthropic.Anthropic(
        base_url=front.url, api_key=KEYS[1], max_retries=0, http_client=direct
    ) as client:
        assert client.messages.create(**ask).usage.output_tokens > 0
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            client.with_options(api_key="wrong").messages.create(**ask)


def test_each_key_opens_by_either_header_and_nothing_else_does(front):
    def status(authorization="", key=""):
        return front.request(
            "GET", "/v1/models", None, {"Authorization": authorization, "x-api-key": key}
        ).status

    for key in KEYS:
        assert status(f"Bearer {key}") == status(f"bearer  {key}") == status("Bearer no", key) == 200
    near_misses = ("", KEYS[0][:-1], KEYS[0] + "x", KEYS[0].upper(), ",".join(KEYS))
    assert {status(f"Bearer {key}", key) for key in near_misses} == {401}
    assert status(KEYS[0]) == status(f"Basic {KEYS[0]}") == 401


def test_only_health_metrics_and_the_page_need_no_key(front):
    def ask(method, path):
        return front.request(method, path, None, {"Authorization": ""})

    for path in "/health", "/health/", "/ping", "/metrics":
        assert ask("GET", path).status == 200
    assert ask("GET", "/").status != 401
    for path in "/version", "/tokenizer_info", "/nowhere", "/health/../version", "/v1/models?/health":
        assert ask("GET", path).status == 401, path
    for path in (
        COMPLETIONS,
        "/v1/chat/completions",
        "/tokenize",
        "/register",
        "/unregister",
        "/v1/sleep",
        "/",
    ):
        reply = ask("POST", path)
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), path


def test_a_stranger_is_refused_before_its_body_and_a_client_is_told_to_continue(front):
    head = (
        b"POST /tokenize HTTP/1.1\r\nContent-Length: 1000000\r\nExpect: 100-continue\r\nx-api-key: %s\r\n\r\n"
    )
    for key, status in ("wrong", b"401"), (KEYS[0], b"100"):
        with contextlib.closing(front.connect()) as connection:
            connection.send(head % key.encode())
            assert connection.sock.recv(100).split()[1] == status


def test_cors_lets_in_the_named_site_alone(front):
    def preflight(origin):
        headers = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        return front.request("OPTIONS", COMPLETIONS, None, {**headers, "Origin": origin, "Authorization": ""})

    allowed = preflight(SITE)
    told = [allowed.headers[f"Access-Control-Allow-{name}"] for name in ("Origin", "Methods", "Headers")]
    assert (allowed.status, told) == (200, [SITE, "POST", "authorization"])
    assert preflight(SITE + ".evil").status == 400
    for origin, wanted in (SITE, [SITE]), (SITE + ".evil", None):
        for key in KEYS[0], "wrong":
            reply = front.request(
                "POST", COMPLETIONS, ASK.body, {"Origin": origin, "Authorization": f"Bearer {key}"}
            )
            assert reply.headers.get_all("Access-Control-Allow-Origin") == wanted
            assert (
                reply.headers["Vary"] == "Origin" and "Access-Control-Allow-Credentials" not in reply.headers
            )


def test_plain_http_and_broken_tls_are_refused_and_harm_nobody(front):
    def reply_to(data):
        with socket.create_connection((front.host, front.port), PATIENCE) as connection:
            connection.sendall(data)
            return connection.makefile("rb").read()

    assert b"this port speaks HTTPS" in reply_to(b"GET /health HTTP/1.1\r\n\r\n")
    assert reply_to(b"\x16\x03\x01\x00\x08nonsense")[:1] in (b"\x15", b"")  # an alert
    assert front.get("/health").status == 200


def test_a_reply_that_ends_with_its_connection_is_closed_in_order(front):
    body = json.dumps(ASK.body)
    request = (
        f"POST {COMPLETIONS} HTTP/1.0\r\nx-api-key: {KEYS[0]}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    plain = socket.create_connection((front.host, front.port), PATIENCE)
    with front.tls.wrap_socket(plain, server_hostname=front.host, suppress_ragged_eofs=False) as connection:
        connection.sendall(request.encode())
        assert connection.makefile("rb").read().endswith(b"data: [DONE]\n\n")


def test_cors_is_off_unless_asked_for_and_follows_its_lists(llama):
    def preflight(server, method="POST", names="content-type"):
        headers = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": names}
        return server.request("OPTIONS", COMPLETIONS, None, {**headers, "Origin": SITE})

    for reply in preflight(llama), llama.request("GET", "/v1/models", None, {"Origin": SITE}):
        assert not [name for name in reply.headers if name.startswith("Access-Control")]
    lists = ("--allowed-origins", "*", "--allowed-methods", "GET,POST", "--allowed-headers", '["X-Mine"]')
    with Router(*lists, "--allow-credentials") as router:
        assert (
            preflight(router, names="Content-Type, x-mine").headers["Access-Control-Allow-Credentials"]
            == "true"
        )
        assert "--allowed-methods" in preflight(router, method="DELETE").text
        assert "--allowed-headers" in preflight(router, names="x-mine,x-other").text


def test_a_router_calls_an_instance_with_the_key_that_it_registered_with():
    with Router("--api-key", *KEYS) as keyed, Router() as plain, MockInstance() as mock:
        keyed.key = KEYS[0]
        for router in keyed, plain:
            assert router.post("/register", mock.registration()).status == 200
            assert (
                router.request("POST", COMPLETIONS, BODY, {"Authorization": "", "x-api-key": KEYS[1]}).status
                == 200
            )
        seen = [(call.headers["Authorization"], call.headers["x-api-key"]) for call in mock.seen]
    assert seen == [(f"Bearer {KEYS[0]}", None), ("", KEYS[1])]


def test_a_replica_s_own_port_is_closed_to_all_but_its_front(serve):
    server = serve("llama", "-dp", 2)
    server.port = int(server.get("/v1/models").headers["X-Baton-Instance"].split(":")[1].split("/")[0])
    assert server.get("/v1/models").status == 401


def test_certificates_may_be_required_all_round(serve, llama, pem):
    mutual = (*identity(pem), "--ssl-ca-certs", pem / "ca.crt", "--ssl-cert-reqs", 2)
    with Router(*mutual) as router:
        for own in None, "stranger":
            router.tls = trusting(pem, own)
            with pytest.raises(ssl.SSLError, match="certificate required|unknown ca"):
                router.get("/health")
        router.tls = trusting(pem, "local")
        server = serve("llama", *mutual, "--router", router.url, "-dp", 2)
        router.wait_for_instances(mixed=2)
        assert answer(router, ASK) == answer(llama, ASK)
        forged = {"role": "mixed", "host_ip": server.host, "port": server.port, "tls_fingerprint": "0" * 64}
        assert "not the one that it registered with" in router.post("/register", forged).json()["detail"]


def test_an_instance_that_cannot_join_says_why(serve, pem):
    with Router("--api-key", KEYS[0], *identity(pem)) as router, Router() as plain:
        trust = ("--ssl-ca-certs", pem / "ca.crt")
        causes = {
            "this port speaks HTTPS": (f"127.0.0.1:{router.port}",),
            "see --ssl-ca-certs": (f"https://127.0.0.1:{router.port}",),
            "hostname mismatch": (f"https://localhost:{router.port}", *trust),
            "first --api-key": (f"https://127.0.0.1:{router.port}", *trust, "--api-key", *KEYS[::-1]),
            "TLS failed": (f"https://127.0.0.1:{plain.port}", *trust),
        }
        for cause, flags in causes.items():
            assert cause in serve("llama", "--router", *flags).wait_for_log("cannot register.*")[0]


def test_the_commands_say_why_they_distrust_a_server(serve, pem, tmp_path):
    port = serve("llama", *identity(pem)).port
    url, trust = ("--url", f"https://127.0.0.1:{port}"), ("--ssl-ca-certs", pem / "ca.crt")
    bench = ("bench", "--workloads", "decode:1x4+2", "--rounds", 1, "--vocabulary", 100)
    batch = ("batch", "-i", ROOT / "launch/examples/batch.jsonl", "-o", tmp_path / "results.jsonl")
    for command in ("chat",), batch, bench:
        for flags, cause in [
            (url, "its certificate is refused"),
            (("--url", f"https://localhost:{port}", *trust), "its certificate is refused"),
            ((*url, "--ssl-ca-certs", pem / "absent"), "absent"),
        ]:
            status, _, log = run(*command, *flags)
            assert status > 0 and cause in log and "--ssl-ca-certs" in log, log
    assert run(*bench, *url, *trust)[0] == 0


def test_unusable_tls_files_are_named_before_the_model_is_looked_for(pem):
    for flags, named in [
        (("--ssl-certfile", pem / "absent"), "absent: No such file"),
        (("--ssl-certfile", pem / "local.key"), "--ssl-certfile"),
        (("--ssl-certfile", pem / "local.crt", "--ssl-keyfile", pem / "ca.key"), "--ssl-keyfile"),
        ((*identity(pem), "--ssl-ca-certs", pem / "ca.key"), "--ssl-ca-certs"),
        ((*identity(pem), "--ssl-ciphers", "none"), "--ssl-ciphers"),
    ]:
        assert named in refusal("/no/such/model", *flags)


def test_listening_beyond_loopback_without_a_key_is_warned_of():
    """The model is absent, so the port is bound but never opened."""
    assert "no --api-key" in refusal("/no/such/model", "--host", "0.0.0.0")
    assert "no --api-key" not in refusal("/no/such/model", "--host", "0.0.0.0", env={"BATON_API_KEY": "a,b"})
    assert "no --api-key" not in refusal("/no/such/model", "--host", "localhost")


def test_a_config_file_starts_a_server_and_needless_flags_are_logged(serve, tmp_path):
    config = tmp_path / "serve.yaml"
    config.write_text(f"api_key: [{KEYS[0]}]\r\nmax_model_len: 77\r\nkv_cache_ratio: 0.75\r\n", "utf-16")
    server = serve("llama", "--config", config)
    assert server.get("/v1/models").status == 401
    server.key = KEYS[0]
    assert server.get("/v1/models").json()["data"][0]["max_model_len"] == 77
    assert "--kv-cache-ratio has no effect" in server.log


def test_a_server_s_file_of_flags_serves_chat_and_the_doctor_too(pem, tmp_path):
    file = tmp_path / "server.yaml"
    settings = {
        "model": LLAMA,
        "api_key": json.dumps(KEYS),
        "allowed_origins": SITE,
        "ssl_certfile": pem / "local.crt",
        "ssl_keyfile": pem / "local.key",
    }
    file.write_text("".join(f"{name}: {value}\n" for name, value in settings.items()))
    ask = ("--quick", "Hi", "--max-tokens", 4, "--seed", 3)
    plain = run("chat", LLAMA, *ask)
    assert plain[0] == 0 and run("chat", "--config", file, *ask) == plain
    status, _, err = run("chat", "--url", "https://127.0.0.1:1", *identity(pem), *ask)
    assert status == 2 and "need a MODEL" in err

    def finding(*flags):
        report = json.loads(run("doctor", "--json", "--config", file, *flags)[1])
        return next(one for one in report["findings"] if one["topic"] == "tls")

    assert finding()["status"] == "ok"
    wrong = finding("--ssl-keyfile", pem / "stranger.key")
    assert wrong["status"] == "problem" and "--ssl-keyfile" in wrong["text"]
