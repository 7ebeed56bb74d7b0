// What a library's caller can ask of an engine: step reports, batches, stop sequences, edits and beams.
#include <gmock/gmock.h>

#include <cmath>

#include "engine/steering/log_softmax.h"
#include "tests/engine/scripted_engine.h"
#include "tests/support/rejects.h"
#include "worker/kv_pool.h"

namespace baton::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Rows = std::pair<int, int>;  // of prompts, and of decodes

/// Runs the requests as one submission, and returns the report of each step.
std::vector<StepReport> reports_of(const EngineSetup& setup, const std::vector<Request>& requests) {
  std::vector<StepReport> reports;
  ScriptedEngine engine(babble(kVocabulary), setup);
  engine.engine->on_step([&](const StepReport& report) { reports.push_back(report); });
  std::vector<Pending> all;
  engine.engine->submit_together([&] {
    for (const Request& request : requests) all.push_back(engine.start(request));
  });
  for (Pending& pending : all) EXPECT_EQ(pending.wait().error, "");
  engine.engine.reset();
  return reports;
}

std::vector<Rows> rows_under(const std::string& batching) {
  EngineSetup setup;
  setup.config.scheduler = {.max_num_seqs = 2, .max_num_batched_tokens = 8, .batching = batching};
  std::vector<Rows> rows;
  for (const StepReport& step :
       reports_of(setup, {counting_request(8, 4), counting_request(14, 2, 100), counting_request(3, 1, 200)}))
    rows.emplace_back(step.prompt_rows, step.decode_rows);
  return rows;
}

Request searching(int width, int prompt, int max_tokens) {
  Request request = counting_request(prompt, max_tokens);
  request.choices = width;
  request.beams = {.width = width};
  return request;
}

Request editing(Request request) {
  request.edit_logits = true;
  return request;
}

TEST(Batching, EachTypeMakesItsOwnSteps) {
  using Steps = std::vector<Rows>;
  EXPECT_EQ(rows_under("inflight_fused"), (Steps{{8, 0}, {7, 1}, {7, 1}, {0, 2}, {3, 0}}));
  EXPECT_EQ(rows_under("inflight"), (Steps{{8, 0}, {0, 1}, {8, 0}, {0, 1}, {6, 0}, {0, 2}, {3, 0}}));
  EXPECT_EQ(rows_under("static"), (Steps{{8, 0}, {8, 0}, {6, 0}, {0, 2}, {0, 1}, {0, 1}, {3, 0}}));
}

TEST(StepReports, TellOfPausedRequestsUnlessTheGuaranteeHolds) {
  const auto most_paused = [](const std::string& policy) {
    EngineSetup setup{.blocks = 8};
    setup.config.scheduler.capacity_policy = policy;
    const auto reports = reports_of(setup, {counting_request(4, 100), counting_request(4, 100, 50)});
    EXPECT_EQ(reports.back().held_blocks, 0);
    EXPECT_EQ(reports.back().blocks * reports.back().block_size, 128);
    return std::ranges::max(reports, {}, &StepReport::paused_requests).paused_requests;
  };
  EXPECT_EQ(most_paused("max_utilization"), 1);
  EXPECT_EQ(most_paused("guaranteed_no_evict"), 0);
}

TEST(StepReports, ComeAfterTheStepsUpdatesAndMayThrow) {
  std::string order;
  ScriptedEngine engine(babble(kVocabulary));
  std::promise<void> ended;
  engine.engine->on_step([&](const StepReport&) {
    order += 's';
    throw std::runtime_error("as the test wishes");
  });
  engine.engine->submit(counting_request(4, 3), [&](const RequestUpdate& update) {
    order += 'u';
    if (update.last) ended.set_value();
  });
  ASSERT_EQ(ended.get_future().wait_for(std::chrono::minutes(1)), std::future_status::ready);
  engine.engine.reset();
  EXPECT_EQ(order, "ususus");
}

TEST(SubmitTogether, KeepsAbortsAndWhatCameBeforeAThrowAndHoldsUpNoOtherThread) {
  ScriptedEngine engine(babble(kVocabulary));
  Pending aborted, kept;
  const auto submits = [&] {
    aborted = engine.start(counting_request(4, 9));
    engine.engine->abort(aborted.handle);
    engine.engine->submit_together([&] { kept = engine.start(counting_request(4, 9)); });
    EXPECT_EQ(
        std::async(std::launch::async, [&] { return engine.run(counting_request(4, 2)); }).get().ids().size(),
        2);
    EXPECT_EQ(kept.result.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
    engine.start(counting_request(0, 1));
  };
  EXPECT_THROW(engine.engine->submit_together(submits), InputError);
  EXPECT_EQ(aborted.wait().choices[0].finish, FinishReason::kAbort);
  EXPECT_EQ(kept.wait().ids().size(), 9);
}

TEST(StopSequences, EndTheOutputThatEndsWithOneAfterMinTokens) {
  ScriptedEngine engine(say({20, 21, 22, 20, 21, 23}));
  Request request = counting_request(4, 9);
  request.stop_sequences = {{13, 20}, {22, 21}, {20, 21}};  // the first would begin in the prompt
  EXPECT_THAT(engine.run(request).ids(), ElementsAre(20, 21));
  request.sampling.min_tokens = 2;
  const Joined later = engine.run(request);
  EXPECT_THAT(later.ids(), ElementsAre(20, 21, 22, 20, 21));
  EXPECT_EQ(later.choices[0].finish, FinishReason::kStop);
}

TEST(PoolSize, TheFractionIsOfWhatIsFreeAndMaxTokensCapsAnySize) {
  Config config;
  config.model.max_model_len = 1024;
  const auto blocks = [&] { return choose_pool_blocks(config, 10, 2000, {.bytes = 12000}); };
  config.cache.free_memory_fraction = 0.75;
  EXPECT_EQ(blocks(), 750);
  EXPECT_EQ(device_budget(config, 0, {.total = 4000, .free = 4000}).bytes, 3900);
  config.cache.max_tokens = 161;
  EXPECT_EQ(blocks(), 11);
  config.cache.num_blocks_override = 5000;
  EXPECT_EQ(blocks(), 11);
}

TEST(Edits, OthersGoOnWhileOneWaitsUntilItIsResumedOrAborted) {
  ScriptedEngine engine(babble(kVocabulary));
  std::promise<LogitsToEdit> first, second;
  int asked = 0;
  Pending waiting = engine.start(editing(counting_request(2, 5)), [&](const LogitsToEdit& question) {
    (asked++ == 0 ? first : second).set_value(question);
    return false;
  });
  LogitsToEdit question = first.get_future().get();
  EXPECT_THAT(question.tokens, ElementsAre(ElementsAre(10, 11)));
  EXPECT_EQ(engine.run(counting_request(9, 30)).ids().size(), 30);
  question.logits.at(77) = HUGE_VALF;
  engine.engine->resume(waiting.handle, question.logits);
  EXPECT_THAT(second.get_future().get().tokens, ElementsAre(ElementsAre(10, 11, 77)));
  engine.engine->abort(waiting.handle);
  EXPECT_THAT(waiting.wait().ids(), ElementsAre(77));
  engine.engine->resume(waiting.handle, question.logits);
  EXPECT_TRUE(engine.workers->wait_until_all_released());
}

TEST(Edits, ABadAnswerFailsItsRequestAlone) {
  ScriptedEngine engine(babble(kVocabulary));
  const Edit shorten = [](LogitsToEdit& question) {
    question.logits.pop_back();
    return true;
  };
  const Edit spoil = [](LogitsToEdit& question) {
    question.logits[3] = NAN;
    return true;
  };
  const Edit ban_all = [](LogitsToEdit& question) {
    std::ranges::fill(question.logits, -HUGE_VALF);
    return true;
  };
  EXPECT_THAT(engine.run(editing(counting_request(2, 5)), shorten).error,
              HasSubstr("320 logits were to be edited"));
  EXPECT_THAT(engine.run(editing(counting_request(2, 5)), spoil).error, HasSubstr("NaN at index 3"));
  EXPECT_THAT(engine.run(editing(searching(2, 2, 5)), ban_all).error, HasSubstr("no token could be sampled"));
  engine.workers->pause_after(0);
  Pending plain = engine.start(counting_request(2, 5));
  engine.engine->resume(plain.handle, {1});
  engine.workers->resume();
  EXPECT_THAT(plain.wait().error, HasSubstr("none waiting to be edited"));
  EXPECT_EQ(engine.run(counting_request(2, 5)).error, "");
}

TEST(Beams, ShareBlocksAndComputeEachRowOnce) {
  EngineSetup setup;
  setup.config.cache.enable_prefix_caching = false;
  const std::vector<StepReport> reports = reports_of(setup, {searching(4, 160, 12)});
  int prompt_rows = 0, decode_rows = 0;
  for (const StepReport& report : reports) {
    prompt_rows += report.prompt_rows;
    decode_rows += report.decode_rows;
    EXPECT_EQ(report.prompt_requests + report.decode_requests, 1);
    EXPECT_LE(report.held_blocks, 10 + 4);
  }
  EXPECT_EQ(Rows(prompt_rows, decode_rows), Rows(160, 4 * 11));
  EXPECT_EQ(reports.size(), 3 + 11);
}

TEST(Beams, AnAbortGivesTheBestSoFar) {
  ScriptedEngine engine(babble(kVocabulary));
  std::promise<void> reached;
  Pending pending = engine.start(editing(searching(3, 5, 20)), [&](const LogitsToEdit& question) {
    if (question.tokens[0].size() < 5 + 4) return true;
    reached.set_value();
    return false;
  });
  reached.get_future().get();
  engine.engine->abort(pending.handle);
  const Joined aborted = pending.wait(), shorter = engine.run(searching(3, 5, 4));
  for (int beam = 0; beam < 3; ++beam) {
    EXPECT_EQ(aborted.ids(beam), shorter.ids(beam));
    EXPECT_EQ(aborted.choices[beam].beam_score, shorter.choices[beam].beam_score);
    EXPECT_EQ(aborted.choices[beam].finish, FinishReason::kAbort);
  }
}

TEST(Beams, AWideSearchFindsEveryOutputInOrderAndNoMore) {
  ScriptedEngine engine(babble(kVocabulary));
  Request request = searching(8, 5, 3);
  request.sampling = {.allowed_tokens = {20, 21}, .bad_words = {{21, 21}}, .logprobs = 0};
  request.stop_sequences = {{20, 20}};
  const Joined found = engine.run(request);
  std::vector<std::vector<Token>> outputs;
  for (int beam = 0; beam < 8; ++beam) {
    const ChoiceUpdate& choice = found.choices[beam];
    if (choice.finish == FinishReason::kAbort) continue;
    outputs.push_back(found.ids(beam));
    float sum = 0;
    for (const ScoredToken& token : choice.tokens) sum += token.logprob;
    EXPECT_EQ(choice.logprob_sum, sum);
    EXPECT_FLOAT_EQ(choice.beam_score, sum / choice.tokens.size());
  }
  EXPECT_THAT(outputs, testing::UnorderedElementsAre(ElementsAre(20, 20), ElementsAre(20, 21, 20),
                                                     ElementsAre(21, 20, 20), ElementsAre(21, 20, 21)));
  EXPECT_TRUE(std::ranges::is_sorted(found.choices, std::greater(), &ChoiceUpdate::beam_score));
}

TEST(Steering, WhatCannotWorkIsRefusedByName) {
  EngineSetup setup{.blocks = 1 << 14, .context = 1 << 18};
  setup.config.scheduler = {.max_num_seqs = 8, .capacity_policy = "guaranteed_no_evict"};
  ScriptedEngine strict(babble(kVocabulary), setup),
      loose(babble(kVocabulary), {.blocks = 1 << 14, .context = 1 << 18});
  const std::vector<std::pair<std::string, std::function<void(Request&)>>> cases{
      {"beam_width must be from 1", [](Request& r) { r.beams->width = 0; }},
      {"n is 3, but the search has only 2", [](Request& r) { r.choices = 3; }},
      {"length_penalty must be", [](Request& r) { r.beams->length_penalty = NAN; }},
      {"stop cannot be used with beam", [](Request& r) { r.text.stop = {"a"}; }},
      {"temp_scaled_logprobs cannot", [](Request& r) { r.sampling.temp_scaled_logprobs = true; }},
      {"max_tokens must be at least 1", [](Request& r) { r.max_tokens = 0; }},
      {"resumed cannot be used", [](Request& r) { r.resumed.resize(2); }},
      {"n must be 1 for edit_logits",
       [](Request& r) {
         r.beams.reset();
         r.edit_logits = true;
       }},
      {"stop_sequences must not hold an empty", [](Request& r) { r.stop_sequences.resize(1); }},
      {"stop_sequences has the token id 320", [](Request& r) { r.stop_sequences = {{320}}; }},
      {"needs a seat for each beam", [](Request& r) { r.beams->width = 9; }},
      {"can promise only the pool's", [](Request& r) { r.max_tokens.reset(); }},
  };
  for (const auto& [message, spoil] : cases) {
    Request request = searching(2, 4, 4);
    spoil(request);
    EXPECT_THAT(rejection([&] { strict.engine->check(request); }), HasSubstr(message));
  }
  Request greedy_for_memory = searching(16, 4, 200'000);
  greedy_for_memory.output_logits = true;
  EXPECT_THAT(rejection([&] { loose.engine->check(greedy_for_memory); }),
              HasSubstr("output_logits would have"));
}

TEST(LogSoftmax, IsAsNearAsAFloatCanBe) {
  std::vector<float> logits(1001);
  for (size_t i = 0; i < logits.size(); ++i) logits[i] = static_cast<float>(i * i % 997) / 9 - 40;
  logits[5] = -HUGE_VALF;
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit);
  const std::vector<float> logprobs = log_softmax(logits);
  for (size_t i = 6; i < logits.size(); ++i) EXPECT_FLOAT_EQ(logprobs[i], logits[i] - std::log(sum));
  EXPECT_EQ(logprobs[5], -HUGE_VALF);
  const std::vector<TokenLogprob> best = likeliest(logprobs, 2000);
  ASSERT_EQ(best.size(), 1000);
  for (int i = 0; i < 1000; ++i) EXPECT_EQ(rank_of(logprobs, best[i].token), i + 1);
  EXPECT_EQ(likeliest(logprobs, 7), std::vector(best.begin(), best.begin() + 7));
  logits[9] = NAN;
  EXPECT_TRUE(log_softmax(logits).empty());
}

}  // namespace
}  // namespace baton::test
