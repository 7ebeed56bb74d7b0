"""baton.bindings.executor."""

import json
import pickle
from datetime import timedelta

import pytest

import python_package

python_package.require()

import numpy  # noqa: E402

import baton.bindings.executor as tle  # noqa: E402
from checkpoints import MODELS  # noqa: E402
from manager_driver import ENDLESS, FLAGS  # noqa: E402
from outputs import generate, random_ids  # noqa: E402

PROMPT = random_ids(33, seed=1)
ONLY_NEW = tle.OutputConfig(return_log_probs=True, exclude_input_from_output=True)


def only_42(request_id, logits, ids, stream):
    assert stream == 0
    logits[..., 42] = 1e4


@pytest.fixture(scope="module")
def executor():
    config = tle.ExecutorConfig(3, request_stats_max_iterations=100, flags=FLAGS)
    config.logits_post_processor_map = {"42": only_42, "fails": lambda *_: 1 / 0}
    with tle.Executor(MODELS / "llama", tle.ModelType.DECODER_ONLY, config) as made:
        yield made


@pytest.fixture(scope="module")
def greedy(llama):
    return generate(llama, [PROMPT], max_tokens=12)[0]


def run(executor, *requests):
    return [response for (response,) in executor.await_responses(executor.enqueue_requests(requests))]


def test_results_are_the_servers(executor, llama, greedy):
    sampling = tle.SamplingConfig(
        top_k=40, top_p=0.875, random_seed=7, temperature=0.75, presence_penalty=0.5
    )
    whole, sampled = run(
        executor, tle.Request(PROMPT, 12), tle.Request(PROMPT, 12, False, sampling, ONLY_NEW)
    )
    assert not whole.has_error() and whole.result.is_final
    assert whole.result.output_token_ids == [PROMPT + greedy["ids"]]
    assert whole.result.finish_reasons == [tle.FinishReason.LENGTH]
    fields = {"top_k": 40, "top_p": 0.875, "seed": 7, "temperature": 0.75, "presence_penalty": 0.5}
    (wanted,) = generate(llama, [PROMPT], max_tokens=12, **fields)
    assert (sampled.result.output_token_ids, sampled.result.log_probs) == (
        [wanted["ids"]],
        [wanted["logprobs"]],
    )


def test_a_stream_is_awaited_in_every_way(executor, greedy):
    id = executor.enqueue_request(tle.Request(numpy.array(PROMPT), 12, streaming=True))
    minute = timedelta(minutes=1)
    responses = executor.await_responses(id=id)
    while not responses[-1].result.is_final:
        responses += (
            executor.await_responses(minute) if len(responses) % 2 else executor.await_responses(id, minute)
        )
    assert [token for response in responses for token in response.result.output_token_ids[0]] == greedy["ids"]
    assert executor.await_responses(timeout=timedelta(milliseconds=1)) == []
    assert executor.get_num_responses_ready() == 0
    with pytest.raises(ValueError, match=str(id)):
        executor.await_responses(id)
    assert executor.await_responses([id], minute) == [[]]
    with pytest.raises(ValueError, match="id is -1"):
        executor.await_responses(-1)


def test_words_biases_logits_beams_and_post_processors(executor, greedy):
    ids, bias = greedy["ids"], numpy.zeros(320, dtype=numpy.float32)
    bias[77] = 90
    stopped, banned, ended, biased, edited, logits, beams = (
        response.result
        for response in run(
            executor,
            tle.Request(PROMPT, 12, output_config=ONLY_NEW, stop_words=[ids[:3]]),
            tle.Request(PROMPT, 1, output_config=ONLY_NEW, bad_words=[ids[:1]]),
            tle.Request(PROMPT, 12, output_config=ONLY_NEW, end_id=ids[0]),
            tle.Request(PROMPT, 2, output_config=ONLY_NEW, embedding_bias=bias),
            tle.Request(PROMPT, 2, output_config=ONLY_NEW, logits_post_processor_name="42"),
            tle.Request(PROMPT, 12, output_config=tle.OutputConfig(False, True, True)),
            tle.Request(PROMPT, 4, sampling_config=tle.SamplingConfig(3), output_config=ONLY_NEW),
        )
    )
    assert (stopped.output_token_ids, stopped.finish_reasons) == ([ids[:3]], [tle.FinishReason.STOP_WORDS])
    assert banned.output_token_ids != [ids[:1]]
    assert (ended.output_token_ids, ended.finish_reasons) == ([[]], [tle.FinishReason.END_ID])
    assert (biased.output_token_ids, edited.output_token_ids) == ([[77, 77]], [[42, 42]])
    assert logits.context_logits.shape == (33, 320)
    assert logits.generation_logits.argmax(-1).tolist() == [ids]
    assert len(set(map(tuple, beams.output_token_ids))) == 3
    assert beams.cum_log_probs == sorted(beams.cum_log_probs, reverse=True)


def test_a_bad_request_gets_a_clear_error_while_others_finish(executor, greedy):
    bad = {
        "LoRA is not supported": tle.Request(PROMPT, 4, lora_config=tle.LoraConfig(1)),
        "prompt tables": tle.Request(
            PROMPT, 4, prompt_tuning_config=tle.PromptTuningConfig(numpy.ones((1, 4)))
        ),
        "ZeroDivisionError": tle.Request(PROMPT, 4, logits_post_processor_name="fails"),
        "nobody": tle.Request(PROMPT, 4, logits_post_processor_name="nobody"),
        "100000": tle.Request([100000], 4),
    }
    *refused, good = run(executor, *bad.values(), tle.Request(PROMPT, 12))
    for cause, response in zip(bad, refused, strict=True):
        assert response.has_error() and cause in response.error_msg
    assert good.result.output_token_ids == [PROMPT + greedy["ids"]]
    with pytest.raises(TypeError, match="input_token_ids is 'text'"):
        executor.enqueue_request(tle.Request("text", 4))


def test_statistics(executor):
    executor.get_latest_iteration_stats(), executor.get_latest_request_stats()
    (response,) = run(executor, tle.Request(PROMPT, 12))
    steps = executor.get_latest_iteration_stats()
    first = next(step for step in steps if step.inflight_batching_stats.num_context_requests)
    assert (first.num_active_requests, first.inflight_batching_stats.num_ctx_tokens) == (1, 33)
    cache = first.kv_cache_stats
    assert cache.used_num_blocks + cache.free_num_blocks == cache.max_num_blocks > 0
    assert json.loads(first.to_json_str())["kvCacheStats"]["tokensPerBlock"] == cache.tokens_per_block == 16
    last = [step for step in executor.get_latest_request_stats() if step.request_stats][-1]
    assert last.request_stats[0].id == response.request_id
    assert json.loads(last.to_json_str())["requestStats"][0]["stage"].startswith("GENERATION_")


def test_cancelling_and_dropping(endless_model, greedy):
    before = python_package.children()
    executor = tle.Executor(endless_model, executor_config=tle.ExecutorConfig(flags=FLAGS))
    cancelled, watched = executor.enqueue_requests(
        [tle.Request(PROMPT, ENDLESS), tle.Request(PROMPT, ENDLESS, True)]
    )
    tokens = 0
    while tokens < 14:
        tokens += len(executor.await_responses(watched))
    executor.cancel_request(cancelled)
    (response,) = executor.await_responses(cancelled)
    assert response.result.output_token_ids[0][:45] == PROMPT + greedy["ids"]
    assert response.result.finish_reasons == [tle.FinishReason.CANCELLED]
    assert executor.can_enqueue_requests()
    del executor
    assert python_package.children() <= before


def test_settings_can_be_pickled():
    config = tle.ExecutorConfig(
        2, kv_cache_config=tle.KvCacheConfig(True, 64), parallel_config=tle.ParallelConfig()
    )
    assert pickle.loads(pickle.dumps(config)) == config != tle.ExecutorConfig()
    assert (config.kv_cache_config.enable_block_reuse, config.kv_cache_config.max_tokens) == (True, 64)
