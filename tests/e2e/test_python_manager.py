"""baton.bindings.GptManager."""

import gc
import json
import pickle

import pytest

import python_package

python_package.require()

import numpy  # noqa: E402

import baton.bindings as tb  # noqa: E402
from checkpoints import MODELS, expected  # noqa: E402
from manager_driver import ENDLESS, FLAGS, FUSED, Driver, request  # noqa: E402
from outputs import generate, random_ids  # noqa: E402
from server import ROOT, wait_until  # noqa: E402

LLAMA = MODELS / "llama"
PROMPT = random_ids(33, seed=1)


@pytest.fixture(scope="module")
def driver():
    made = Driver()
    with made.start(LLAMA):
        yield made


@pytest.fixture(scope="module")
def greedy(llama):
    return generate(llama, [PROMPT], max_tokens=12)[0]


def test_a_program_for_tensorrt_llm_runs_with_its_import_and_path_changed(tmp_path):
    source = (ROOT / "tests/fixtures/trtllm_program.py").read_text()
    source = source.replace("import tensorrt_llm.", "import baton.").replace(
        "/engines/tp1-pp1-gpu", f"{MODELS}/qwen3"
    )
    (tmp_path / "program.py").write_text(source)
    cases = [case for case in expected("qwen3")["cases"] if not case["config"]]
    prompts = [case["ids"][: case["prompt_length"]] for case in cases]
    log = python_package.finish(python_package.start(tmp_path / "program.py", json.dumps(prompts), 8))
    printed = json.loads(log.splitlines()[-1])
    *results, forced = printed["results"]
    for case, result in zip(cases, results, strict=True):
        length = case["prompt_length"]
        assert result["final"] and result["own_type"]
        assert result["ids"] == case["ids"][: length + 8]
        assert result["logprobs"] == pytest.approx(case["logprobs"][length : length + 8], abs=1e-3)
    assert forced["ids"] == prompts[0] + [42] * 4
    assert len(set(printed["iterations"])) >= 8


def test_tokens_and_logprobs_are_the_servers(driver, llama, greedy):
    sampling = {"temperature": 0.75, "runtime_top_k": 40, "runtime_top_p": 0.875, "repetition_penalty": 1.25}
    seed = numpy.array([7], dtype=numpy.uint64)
    responses = driver.run(
        request(1, PROMPT, 12, return_log_probs=True),
        request(2**64 - 1, PROMPT, 12, return_log_probs=True, random_seed=seed, **sampling),
    )
    fields = {name.removeprefix("runtime_"): value for name, value in sampling.items()}
    sampled = generate(llama, [PROMPT], max_tokens=12, seed=7, **fields)[0]
    for response, wanted in zip(responses, [greedy, sampled], strict=True):
        assert response.ids == PROMPT + wanted["ids"]
        assert response.tensors["output_log_probs"].tolist() == [[wanted["logprobs"]]]
        assert response.tensors["output_ids"].dtype == numpy.int32


def test_a_stream_has_a_response_for_each_token(driver, greedy):
    driver.waiting.append(request(1, PROMPT, 12, is_streaming=True))
    assert [response.ids for response in driver.all(1)] == [[token] for token in greedy["ids"]]


def test_the_drafts_that_are_right_arrive_in_the_first_response(driver, greedy):
    ids = greedy["ids"]
    drafts = numpy.array([*ids[:3], ids[3] ^ 1, ids[4]], dtype=numpy.int32)
    driver.waiting.append(request(1, PROMPT, 12, is_streaming=True, draft_input_ids=drafts))
    assert [response.ids for response in driver.all(1)] == [ids[:4], *([token] for token in ids[4:])]


def test_the_end_id_is_not_output_and_counts_only_in_the_sum_of_logprobs(driver, greedy):
    ids, logprobs = greedy["ids"], greedy["logprobs"]
    count = next(at for at in range(2, 12) if ids[at] not in ids[:at])
    options = {"end_id": ids[count], "return_log_probs": True, "return_generation_logits": True}
    (whole,) = driver.run(request(1, PROMPT, 12, **options))
    assert whole.tensors["output_ids"].tolist() == [[PROMPT + ids[:count]]]
    assert whole.tensors["sequence_length"].tolist() == [[len(PROMPT) + count]]
    assert whole.tensors["output_log_probs"].tolist() == [[logprobs[:count]]]
    assert whole.tensors["generation_logits"].argmax(-1).tolist() == [[ids[:count]]]
    assert whole.tensors["cum_log_probs"].item() == pytest.approx(sum(logprobs[: count + 1]))
    driver.waiting.append(request(1, PROMPT, 12, is_streaming=True, **options))
    stream = driver.all(1)
    assert [response.ids for response in stream] == [[token] for token in ids[:count]] + [[]]
    assert stream[-1].tensors["generation_logits"].shape == (1, 1, 0, 320)


def test_logits_and_beams_come_in_their_shapes(driver, llama, greedy):
    (plain,) = driver.run(request(1, PROMPT, 12, return_context_logits=True, return_generation_logits=True))
    assert plain.tensors["context_logits"].shape == (1, 33, 320)
    assert plain.tensors["generation_logits"].argmax(-1).tolist() == [[greedy["ids"]]]
    (beams,) = driver.run(request(1, PROMPT, 6, beam_width=3))
    reply = llama.complete(
        PROMPT, use_beam_search=True, n=3, max_tokens=6, ignore_eos=True, return_token_ids=True
    )
    assert beams.tensors["output_ids"].tolist() == [[PROMPT + beam["token_ids"] for beam in reply["choices"]]]


def test_anything_with_dlpack_is_a_tensor(driver, greedy):
    class Wrapper:
        array = numpy.array(PROMPT, dtype=numpy.int32).repeat(2)[::2]

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    named = {"input_ids": Wrapper(), "request_output_len": numpy.int32(12), "input_lengths": numpy.ones(1)}
    assert driver.run(tb.InferenceRequest(1, named))[0].ids == PROMPT + greedy["ids"]


def test_a_post_processor_edits_in_place_and_may_keep_what_it_saw(driver, greedy):
    seen = []

    def count_up(request_id, logits, ids, stream):
        seen.append((request_id, int(logits.argmax()), ids, logits))
        logits[0, 0, 100 + len(seen)] = 1e4

    assert driver.run(request(9, PROMPT, 3, logits_post_processor=count_up))[0].ids == [
        *PROMPT,
        101,
        102,
        103,
    ]
    assert seen[0][:3] == (9, greedy["ids"][0], [PROMPT])
    assert seen[2][2] == [[*PROMPT, 101, 102]]
    assert seen[0][3].shape == (1, 1, 320) and seen[0][3][0, 0, 101] == 1e4


def test_a_bad_request_gets_a_clear_error_while_others_finish(driver, greedy):
    def fail(*_):
        raise ZeroDivisionError("my own fault")

    bad = {
        "input_ids": request(2, PROMPT, 4, input_ids=None),
        "request_output_len": request(3, PROMPT, 4, max_new_tokens=None),
        "int64": request(4, PROMPT, 4, input_ids=numpy.array(PROMPT, dtype=numpy.int64)),
        "temperature": request(5, PROMPT, 4, temperature=1),
        "LoRA": request(6, PROMPT, 4, lora_task_id=numpy.array([1], dtype=numpy.uint64)),
        "ZeroDivisionError: my own fault": request(7, PROMPT, 4, logits_post_processor=fail),
    }
    *refused, good = driver.run(*bad.values(), request(1, PROMPT, 12))
    for cause, response in zip(bad, refused, strict=True):
        assert cause in response.error
    assert good.ids == PROMPT + greedy["ids"]


def test_a_duplicate_id_is_refused_and_the_first_request_goes_on(driver, greedy):
    refused, first = driver.run(request(1, PROMPT, 12), request(1, [5], 1))
    assert "1" in refused.error and "active" in refused.error
    assert first.ids == PROMPT + greedy["ids"]


def test_an_exception_in_any_callback_is_logged_and_loses_no_other_request(greedy, capfd, caplog):
    class Faulty(Driver):
        raised = set()

        def raise_once(self, name):
            if name not in self.raised:
                self.raised.add(name)
                raise KeyError(f"fault in {name}")

        def fetch(self, most):
            self.raise_once("fetch")
            return super().fetch(most)

        def respond(self, request_id, *rest):
            if request_id == 2:
                self.raise_once("respond")
            super().respond(request_id, *rest)

        def poll(self):
            self.raise_once("poll")
            return set()

        def report(self, text):
            self.raise_once("report")

    faulty = Faulty()
    faulty.waiting += ["no request", request(1, PROMPT, 12), request(2, PROMPT, 500, is_streaming=True)]
    with faulty.start(LLAMA):
        assert "KeyError: 'fault in respond'" in faulty.all(2)[-1].error
        assert faulty.next(1).ids == PROMPT + greedy["ids"]
    log = capfd.readouterr().err
    assert all(f"KeyError: 'fault in {name}'" in log for name in ("fetch", "respond", "poll", "report"))
    assert "'no request' was fetched" in caplog.text


def test_a_stopped_request_ends_with_its_tokens_so_far_and_terminate_id_0_ends_the_loop(
    endless_model, greedy
):
    driver = Driver()
    with driver.start(endless_model, terminate_req_id=0) as manager:
        driver.waiting.append(request(1, PROMPT, ENDLESS))
        driver.wait_for_steps(14)
        driver.to_stop = {1, 99}
        assert driver.next(1).ids[:45] == PROMPT + greedy["ids"]
        assert driver.stats[5]["Active Request Count"] == 1
        driver.waiting += [request(2, PROMPT, 200), tb.InferenceRequest(0)]
        wait_until(lambda: not driver.waiting, "the requests to be taken")
        manager.shutdown(grace=0.001)
        assert len(driver.next(2).ids) == 233
    with pytest.raises(RuntimeError, match="has been shut down"):
        manager.__enter__()


@pytest.mark.parametrize("by_keyword", [False, True])
@pytest.mark.parametrize("form", "ABC")
def test_every_form_of_the_constructor(form, by_keyword):
    driver, policy = Driver(), tb.SchedulerPolicy.MAX_UTILIZATION
    params = tb.TrtGptModelOptionalParams(tb.KvCacheConfig(max_tokens=512), flags=FLAGS)
    params.max_beam_width = 2 if form == "C" else None
    arguments = {
        "trt_engine_path": LLAMA if by_keyword else str(LLAMA),
        "model_type": tb.TrtGptModelType.V1 if form == "A" else FUSED,
        **({"max_beam_width": 2, "scheduler_policy": policy} if form == "A" else {}),
        **(
            {"max_beam_width": 2, "scheduler_config": tb.executor.SchedulerConfig(policy)}
            if form == "B"
            else {}
        ),
        "get_inference_requests_cb": driver.fetch,
        "send_response_cb": driver.respond,
        "poll_stop_signal_cb": None,
        "return_batch_manager_stats_cb": driver.report,
        "optional_params": params,
        "terminate_req_id": 10000,
    }
    with tb.GptManager(**arguments) if by_keyword else tb.GptManager(*arguments.values()):
        two, three = driver.run(request(1, PROMPT, 2, beam_width=2), request(2, PROMPT, 2, beam_width=3))
    assert two.tensors["output_ids"].shape == (1, 2, 35)
    assert "max_beam_width" in three.error
    assert driver.stats[0]["Max KV cache blocks"] * driver.stats[0]["Tokens per KV cache block"] == 512
    assert ("Empty Generation Slots" in driver.stats[0]) == (form == "A")


def test_a_mistake_in_a_call_is_raised_at_once():
    def start(model=LLAMA, **params):
        return tb.GptManager(
            model, FUSED, list, print, optional_params=tb.TrtGptModelOptionalParams(**params)
        )

    for error, pattern, call in [
        (TypeError, "send_response_cb", lambda: tb.GptManager(LLAMA, FUSED, list)),
        (TypeError, "send_response_cb is None", lambda: tb.GptManager(LLAMA, FUSED, list, None)),
        (TypeError, "expected a SchedulerConfig", lambda: tb.GptManager(LLAMA, FUSED, 1, list, print)),
        (TypeError, "max_tokens is 'many'", lambda: start(kv_cache_config=tb.KvCacheConfig("many"))),
        (ValueError, "unknown flag --fast", lambda: start(flags=["--fast"])),
        (ValueError, "/no/such", lambda: start("/no/such/folder")),
        (ValueError, "request_id is -1", lambda: tb.InferenceRequest(-1)),
        (ValueError, "'input' names no tensor", lambda: tb.InferenceRequest(1, {"input": numpy.ones(1)})),
        (TypeError, "end_id: expected a torch tensor.* not list", lambda: request(1, [5], 1, end_id=[2])),
        (TypeError, "end_id: .* complex64", lambda: request(1, [5], 1, end_id=numpy.ones(1, "complex64"))),
        (AttributeError, "input_id", lambda: request(1, [5], 1, input_id=1)),
        (AttributeError, None, lambda: setattr(tb.InferenceRequest(1), "request_id", 2)),
        (AttributeError, None, lambda: tb.InferenceRequest(1, print).logits_post_processor),
        (AttributeError, None, lambda: setattr(tb.NamedTensor(numpy.ones(1), "a"), "name", "b")),
        (RuntimeError, "cannot be pickled", lambda: pickle.dumps(tb.InferenceRequest(1, print))),
    ]:
        with pytest.raises(error, match=pattern):
            call()


def test_settings_and_requests_can_be_pickled(driver, greedy):
    params = tb.TrtGptModelOptionalParams(tb.KvCacheConfig(10, 20, 0, 0.5, True), True, [1, 0])
    params.scheduler_config = tb.executor.SchedulerConfig(policy=tb.SchedulerPolicy.MAX_UTILIZATION)
    params.decoding_mode = tb.DecodingMode.TOP_K
    assert pickle.loads(pickle.dumps(params)) == params != tb.TrtGptModelOptionalParams()
    copy = pickle.loads(pickle.dumps(request(3, PROMPT, 12, is_streaming=True)))
    assert (copy.request_id, copy.is_streaming, copy.end_id) == (3, True, None)
    assert driver.run(copy)[0].ids == greedy["ids"][-1:]


def test_the_names_of_tensors_are_the_librarys():
    header = (ROOT / "include/baton/inference_request.h").read_text()
    for constant, name in vars(tb.tensor_names).items():
        if constant.isupper():
            assert f'k{constant.title().replace("_", "")} = "{name}";' in header
    assert tb.tensor_names.MAX_NEW_TOKENS == "request_output_len"


def test_a_manager_in_a_cycle_is_collected_in_mid_request(endless_model):
    gc.collect()
    before = python_package.children()
    driver = Driver()
    driver.waiting.append(request(1, PROMPT, ENDLESS, is_streaming=True))
    driver.manager = driver.start(endless_model)
    driver.next(1)
    del driver

    def collected():
        gc.collect()  # a callback that is running keeps the cycle alive
        return python_package.children() == before

    wait_until(collected, "the workers to end", 30)
