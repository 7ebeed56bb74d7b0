"""baton.LLM gives what the server gives."""

import gc
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import python_package
from baton import LLM, BeamSearchParams, SamplingParams, StructuredOutputsParams
from checkpoints import MODELS, expected, read_safetensors
from live import make_version, on_cpu
from outputs import generate, random_ids
from server import wait_until

python_package.require()

FLAGS = {"device": "cpu", "threads": 1, "log_level": "warning"}
PROMPTS = [random_ids(count, seed=count) for count in (1, 33, 300)]
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why, é?"}]
GREEDY = SamplingParams(temperature=0, ignore_eos=True, logprobs=3)
ENDLESS = SamplingParams(max_tokens=100_000, ignore_eos=True)


@pytest.fixture(scope="module")
def llm():
    with LLM(MODELS / "llama", trust_remote_code=True, **FLAGS) as made:
        yield made


def bits(results):
    return [
        {
            "ids": output.token_ids,
            "logprobs": [
                at[token].logprob for token, at in zip(output.token_ids, output.logprobs, strict=True)
            ],
            "top_logprobs": [
                {f"token_id:{id}": it.logprob for id, it in at.items()} for at in output.logprobs
            ],
            "text": output.text,
            "finish_reason": output.finish_reason,
            "stop_reason": output.stop_reason,
            "fingerprint": result.system_fingerprint,
        }
        for result in results
        for output in result.outputs
    ]


def metric(llm, name):
    return float(re.search(rf"^{name}(?:{{.*}})? (\S+)$", llm.metrics(), re.MULTILINE)[1])


def wait_until_idle(llm):
    names = ["vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"]
    wait_until(lambda: not any(metric(llm, name) for name in names), "the engine to free everything", 30)


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0},
        {"temperature": 0.9, "seed": 5, "top_p": 0.9, "top_k": 40, "n": 3, "repetition_penalty": 1.3},
        {"temperature": 1, "seed": 1, "logit_bias": {7: 9.5}, "stop_token_ids": [7], "min_tokens": 2},
        {"temperature": 1, "seed": 2, "stop": ["e", "t"], "max_tokens": 60, "presence_penalty": 0.5},
    ],
)
def test_a_completion_has_the_servers_bits(llm, llama, fields):
    results = llm.generate(PROMPTS, SamplingParams(ignore_eos=True, logprobs=3, **fields), use_tqdm=False)
    assert bits(results) == generate(llama, PROMPTS, **fields)
    assert [result.prompt_token_ids for result in results] == PROMPTS


def test_two_ranks_have_the_same_bits(llama):
    with LLM(MODELS / "llama", device="cpu", tensor_parallel_size=2, enable_prefix_caching=False) as split:
        for _ in range(2):
            results = split.generate(PROMPTS, GREEDY, use_tqdm=False)
            assert bits(results) == generate(llama, PROMPTS)
            assert results[2].num_cached_tokens == 0


def test_tokens_and_scores_are_those_of_transformers():
    case = next(case for case in expected("qwen3")["cases"] if case["name"] == "short")
    prompt, output = case["ids"][: case["prompt_length"]], case["ids"][case["prompt_length"] :]
    params = SamplingParams(
        temperature=0, ignore_eos=True, max_tokens=len(output), logprobs=2, prompt_logprobs=0
    )
    with LLM(MODELS / "qwen3", **FLAGS) as llm:
        (result,) = llm.generate(prompt, params, use_tqdm=False)
    assert result.outputs[0].token_ids == output
    assert result.prompt_logprobs[0] is None
    scored = list(zip(case["ids"], result.prompt_logprobs + result.outputs[0].logprobs, strict=True))
    assert [at[token].logprob for token, at in scored[1:]] == pytest.approx(case["logprobs"][1:], abs=1e-3)
    assert result.outputs[0].cumulative_logprob == pytest.approx(
        sum(case["logprobs"][len(prompt) :]), abs=1e-2
    )
    assert all([it.rank for it in at.values()] == [1, 2] for at in result.outputs[0].logprobs)


def test_prompts_come_in_every_form_and_results_in_their_order(llm, llama, capsys):
    ids = llm.tokenize("Hello there")
    assert ids == llama.call("/tokenize", prompt="Hello there")["tokens"]
    forms = ["Hello there", ids, numpy.array(ids), {"prompt": "Hello there"}, {"prompt_token_ids": ids}]
    wanted = llama.complete("Hello there", temperature=0, max_tokens=9, return_token_ids=True)["choices"][0]
    params = [SamplingParams(temperature=0, max_tokens=9 - index) for index in range(len(forms))]
    results = llm.generate(forms, params)
    assert [r.outputs[0].token_ids for r in results] == [wanted["token_ids"][: p.max_tokens] for p in params]
    assert [r.prompt for r in results] == ["Hello there", None, None, "Hello there", None]
    assert "5/5" in capsys.readouterr().err
    for form in forms:
        assert llm.generate(form, params[0], use_tqdm=False)[0].outputs[0].text == wanted["text"]
    assert llm.generate([], use_tqdm=False) == []
    assert capsys.readouterr().err == ""


def test_no_limit_fills_the_context(llm):
    (result,) = llm.generate(
        random_ids(1000, 1), SamplingParams(max_tokens=None, ignore_eos=True), use_tqdm=False
    )
    assert len(result.outputs[0].token_ids) == 24


def test_more_choices_than_the_queue_holds_all_run(llm):
    results = llm.generate([[5]] * 17, SamplingParams(n=1000, max_tokens=1, seed=3), use_tqdm=False)
    assert all(result.outputs == results[0].outputs and len(result.outputs) == 1000 for result in results)


def test_a_chat_is_the_servers(llm, llama):
    fields = {"seed": 4, "max_tokens": 20}
    reply = llama.chat(QUESTION, logprobs=True, top_logprobs=2, return_token_ids=True, **fields)
    wanted = reply["choices"][0]
    for result in llm.chat([QUESTION, QUESTION], SamplingParams(logprobs=2, **fields), use_tqdm=False):
        (output,) = result.outputs
        assert (output.text, result.prompt_token_ids) == (
            wanted["message"]["content"],
            reply["prompt_token_ids"],
        )
        assert output.cumulative_logprob == sum(entry["logprob"] for entry in wanted["logprobs"]["content"])
    (own,) = llm.chat(QUESTION, GREEDY, chat_template="{{ messages[1].content }}!", use_tqdm=False)
    assert own.prompt == "Why, é?!"


def test_a_chat_may_have_tools(llm):
    tools = [{"type": "function", "function": {"name": "now"}}]
    (result,) = llm.chat(QUESTION, tools=tools, tool_choice=tools[0], use_tqdm=False)
    (output,) = result.outputs
    assert (output.text, output.tool_calls[0]["function"]) == ("", {"name": "now", "arguments": "{}"})


def test_a_stream_joins_to_the_whole_text(llm):
    params = SamplingParams(seed=6, max_tokens=40, ignore_eos=True)
    pieces = list(llm.stream("Once", params))
    assert len(pieces) > 10
    assert "".join(pieces) == llm.generate("Once", params, use_tqdm=False)[0].outputs[0].text
    assert (
        "".join(llm.stream(QUESTION, params)) == llm.chat(QUESTION, params, use_tqdm=False)[0].outputs[0].text
    )


def test_beams_are_the_servers(llm, llama):
    fields = {"max_tokens": 8, "length_penalty": 0.5}
    wanted = llama.complete(PROMPTS[1], use_beam_search=True, n=3, return_token_ids=True, **fields)["choices"]
    (output,) = llm.beam_search([{"prompt_token_ids": PROMPTS[1]}], BeamSearchParams(3, **fields))
    assert [beam.tokens for beam in output.sequences] == [PROMPTS[1] + beam["token_ids"] for beam in wanted]
    best = output.sequences[0]
    scores = generate(llama, [best.tokens], echo=True, max_tokens=0)[0]["logprobs"]
    assert best.cum_logprob == pytest.approx(sum(scores[len(PROMPTS[1]) :]), abs=1e-4)


def test_the_cpp_class_answers_with_the_servers_json(llm, llama):
    body = {"prompt": PROMPTS[:2], "n": 2, "seed": 1, "echo": True, "logprobs": 1, "request_id": "mine"}
    wanted = llama.call("/v1/completions", **body)
    reply = json.loads(llm._llm.call("/v1/completions", json.dumps(body)))
    assert (reply["id"], reply["choices"]) == (wanted["id"], wanted["choices"])
    for route, text, cause in [
        ("/v1/other", "{}", "expected /v1/completions"),
        ("/v1/completions", "{", "JSON"),
        ("/v1/completions", '{"prompt": "a", "stream": true}', "Batch"),
        ("/v1/completions", '{"prompt": "a", "model": "other"}', "does not exist"),
    ]:
        with pytest.raises(ValueError, match=cause):
            llm._llm.call(route, text)


def test_a_lost_worker_changes_no_bit(endless_model):
    params = SamplingParams(seed=1, max_tokens=3000, ignore_eos=True)
    before = python_package.children()
    with LLM(endless_model, **FLAGS) as llm:
        stream = llm.stream("a", params)
        first = next(stream)
        (worker,) = python_package.children() - before
        os.kill(worker, signal.SIGKILL)
        assert first + "".join(stream) == llm.generate("a", params, use_tqdm=False)[0].outputs[0].text


def test_threads_share_an_llm(llm, llama):
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda prompt: llm.generate(prompt, GREEDY, use_tqdm=False)[0], PROMPTS * 2)
    assert bits(results) == generate(llama, PROMPTS * 2)


def test_bad_input_is_refused_before_anything_runs(llm):
    before = metric(llm, "vllm:prompt_tokens_total")
    for error, pattern, call in [
        (ValueError, "top_p must be", lambda: llm.generate("a", SamplingParams(top_p=2))),
        (ValueError, "request 1: .*100000", lambda: llm.generate([[5], [100000]])),
        (ValueError, "2 items for 1 prompts", lambda: llm.generate("a", [GREEDY, GREEDY])),
        (ValueError, "expected prompt or prompt_token_ids", lambda: llm.generate({"text": "a"})),
        (TypeError, "expected baton.SamplingParams", lambda: llm.generate("a", {"n": 1})),
        (TypeError, "messages is a string", lambda: llm.chat("Hello")),
        (ValueError, "one output", lambda: llm.stream("a", SamplingParams(n=2))),
        (ValueError, "temperature", lambda: llm.stream("a", SamplingParams(temperature=-1))),
        (ValueError, "--convert embed", lambda: llm.embed("a")),
        (ValueError, "dynamic_load_weight", lambda: llm.update_weights(MODELS / "llama")),
        (ValueError, "unknown flag --tensor-parallel", lambda: LLM(MODELS / "llama", tensor_parallel=2)),
        (ValueError, "/no/such", lambda: LLM("/no/such/folder")),
    ]:
        with pytest.raises(error, match=pattern):
            call()
    assert metric(llm, "vllm:prompt_tokens_total") == before


def test_embeddings_are_the_servers(serve):
    server = serve("llama", "--convert", "embed", "--pooler-config", '{"pooling_type": "MEAN"}')
    wanted = server.call("/v1/embeddings", input=["One", "Another"], dimensions=32)["data"]
    with LLM(MODELS / "llama", convert="embed", pooler_config={"pooling_type": "MEAN"}, **FLAGS) as llm:
        results = llm.embed(["One", "Another"], dimensions=32, use_tqdm=False)
    assert [result.outputs.embedding for result in results] == [item["embedding"] for item in wanted]


def test_new_weights_give_the_bits_of_a_fresh_server(serve, tmp_path):
    first, second = (make_version("qwen3", tmp_path, number) for number in (1, 2))
    wanted = {folder: generate(serve(folder), PROMPTS) for folder in (first, second)}
    tensors = read_safetensors(second / "model.safetensors")
    arrays = {
        name: numpy.asfortranarray(numpy.frombuffer(tensor.data, numpy.float32).reshape(tensor.shape))
        for name, tensor in tensors.items()
    }
    with LLM(MODELS / "qwen3", dynamic_load_weight=True, load_strategy="meta", **FLAGS) as llm:
        with pytest.raises(RuntimeError, match="no weights"):
            llm.generate("a")
        for weights, folder in [(arrays, second), (first, first), (on_cpu(tensors), second)]:
            assert llm.update_weights(weights, "next") == "next"
            assert bits(llm.generate(PROMPTS, GREEDY, use_tqdm=False)) == wanted[folder]
        del arrays["model.norm.weight"]
        with pytest.raises(ValueError, match="no tensor model.norm.weight"):
            llm.update_weights(arrays)
        assert bits(llm.generate(PROMPTS, GREEDY, use_tqdm=False)) == wanted[second]


def test_dropping_a_stream_or_the_llm_frees_everything(endless_model):
    gc.collect()
    before = python_package.children()
    llm = LLM(endless_model, **FLAGS)
    closed, dropped = llm.stream("a", ENDLESS), llm.stream("b", ENDLESS)
    assert next(closed) and next(dropped)
    assert metric(llm, "vllm:num_requests_running") == 2
    closed.close()
    del dropped
    wait_until_idle(llm)

    outliving = llm.stream("c", ENDLESS)
    del llm
    assert next(outliving) and python_package.children() > before
    del outliving
    assert python_package.children() == before


def test_closing_fails_the_calls_that_are_under_way(endless_model):
    with ThreadPoolExecutor(1) as pool, LLM(endless_model, **FLAGS) as llm:
        running = pool.submit(llm.generate, "a", ENDLESS, use_tqdm=False)
        wait_until(lambda: metric(llm, "vllm:num_requests_running"), "the request to run")
    assert isinstance(running.exception(), RuntimeError)
    llm.close()
    with pytest.raises(RuntimeError, match="the LLM is closed"):
        llm.generate("a")


def test_a_dtype_of_torch_and_an_infinite_bias_are_understood():
    params = SamplingParams(temperature=0, max_tokens=3, logit_bias={7: float("inf"), 8: float("-inf")})
    with LLM(MODELS / "llama", dtype="torch.float32", **FLAGS) as llm:
        assert llm.generate([[5]], params)[0].outputs[0].token_ids == [7, 7, 7]


def test_structured_output(llm):
    form = StructuredOutputsParams(regex="[0-9]{3}")
    [result] = llm.generate("Go", SamplingParams(n=4, seed=1, structured_outputs=form), use_tqdm=False)
    assert [bool(re.fullmatch("[0-9]{3}", output.text)) for output in result.outputs] == [True] * 4
