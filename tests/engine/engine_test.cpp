#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <set>
#include <thread>

#include "engine/request_check.h"
#include "tests/engine/scripted_engine.h"
#include "tests/support/rejects.h"

namespace baton::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr std::chrono::minutes kPatience{1};

Request scoring(Request request) {
  request.sampling.prompt_logprobs = 2;
  return request;
}

TEST(Engine, S07_PromptLogprobsAreTheSameColdAndWarm) {
  const Request a = scoring(counting_request(100, 1));
  Request b = a;
  b.prompt[48] = 5;
  EngineSetup uncached;
  uncached.config.cache.enable_prefix_caching = false;
  ScriptedEngine plain(babble(kVocabulary), uncached), cached(babble(kVocabulary));
  for (const Request& request : {a, b, b, a}) {
    const Joined result = cached.run(request);
    ASSERT_EQ(result.prompt_logprobs.size(), 99);
    for (int i = 0; i < 99; ++i) EXPECT_EQ(result.prompt_logprobs[i].token, request.prompt[i + 1]);
    EXPECT_EQ(result.prompt_logprobs, plain.run(request).prompt_logprobs);
    EXPECT_EQ(result.cached_tokens, 0);
  }
  EXPECT_EQ(cached.run(counting_request(100, 1)).cached_tokens, 96);
}

TEST(Engine, MaxTokensOfZeroOnlyScores) {
  ScriptedEngine engine([](const ScriptedSequence&) { return std::nullopt; });
  for (const int prompt : {1, 2, 256}) {
    Request request = scoring(counting_request(prompt, 0));
    request.choices = 2;
    const Joined result = engine.run(request);
    EXPECT_EQ(result.error, "");
    EXPECT_EQ(result.updates, 1);
    EXPECT_EQ(result.prompt_logprobs.size(), prompt - 1);
    EXPECT_EQ(result.choices[1].finish, FinishReason::kLength);
  }
  EXPECT_EQ(engine.run(counting_request(9, 0)).choices[0].finish, FinishReason::kLength);
}

TEST(Engine, S08_ChoicesDifferRepeatAndFinishOneByOne) {
  ScriptedEngine engine([](const ScriptedSequence& sequence) {
    return sequence.choice == 0 && sequence.output().size() == 3 ? 2 : 3 + *babble(300)(sequence);
  });
  Request request = counting_request(21, 32);
  request.choices = 4;
  request.sampling = {.seed = 7, .stop_tokens = {2}};
  const Joined first = engine.run(request), second = engine.run(request);
  std::set<std::vector<Token>> distinct;
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(first.ids(i).size(), i == 0 ? 4 : 32);
    EXPECT_EQ(first.choices[i].finish, i == 0 ? FinishReason::kStop : FinishReason::kLength);
    EXPECT_EQ(first.ids(i), second.ids(i));
    distinct.insert(first.ids(i));
  }
  EXPECT_EQ(distinct.size(), 4);
}

TEST(Engine, S09_TheEdgeOfTheContext) {
  ScriptedEngine engine(babble(kVocabulary), {.context = 64});
  const Joined one = engine.run(counting_request(63, 1)),
               rest = engine.run(counting_request(60, std::nullopt));
  EXPECT_EQ(one.ids().size(), 1);
  EXPECT_EQ(rest.ids().size(), 4);
  EXPECT_EQ(one.choices[0].finish, FinishReason::kLength);
  EXPECT_EQ(rest.choices[0].finish, FinishReason::kLength);
  for (const int prompt : {64, 65}) {
    for (const std::optional<int> max_tokens : {std::optional(1), std::optional<int>()}) {
      EXPECT_THAT(rejection([&] { engine.start(counting_request(prompt, max_tokens)); }),
                  AllOf(HasSubstr("has " + std::to_string(prompt) + " tokens"), HasSubstr("is 64 tokens")));
    }
  }
}

TEST(Engine, S18_EitherEosEndsTheReplyAndAddsNoText) {
  for (const Token eos : {2, 9}) {
    std::vector<Token> reply = spell("hi");
    reply.push_back(eos);
    ScriptedEngine engine(say(reply));
    Request request = counting_request(3, 20);
    request.sampling.stop_tokens = {9, 2};
    request.text.skip_special_tokens = false;
    const Joined result = engine.run(request);
    EXPECT_EQ(result.ids(), reply);
    EXPECT_EQ(result.choices[0].text, "hi");
    EXPECT_EQ(result.choices[0].finish, FinishReason::kStop);
    EXPECT_TRUE(std::holds_alternative<std::monostate>(result.choices[0].stop_reason));
    EXPECT_TRUE(engine.workers->wait_until_all_released());
  }
}

TEST(Engine, S32_AllFinishUnderPressureAndOneTooLongIsRefused) {
  ScriptedEngine tight(babble(kVocabulary), {.blocks = 8}), roomy(babble(kVocabulary));
  tight.workers->pause_after(0);
  std::vector<Pending> pending(6);
  for (int i = 0; i < 6; ++i) pending[i] = tight.start(counting_request(40, 60, 10 * i));
  EXPECT_THAT(rejection([&] { tight.start(counting_request(40, 160)); }),
              AllOf(HasSubstr("200 in all"), HasSubstr("128")));
  tight.workers->resume();
  for (int i = 0; i < 6; ++i) {
    const std::vector<Token> ids = pending[i].wait().ids();
    EXPECT_EQ(ids.size(), 60);
    EXPECT_EQ(ids, roomy.run(counting_request(40, 60, 10 * i)).ids());
  }
  EXPECT_GT(tight.metric("num_preemptions_total{"), 0);
  EXPECT_EQ(tight.metric("kv_cache_usage_perc{"), 0);
}

TEST(Engine, StepsFollowTheWorkersChunkUnlessTheFlagIsSet) {
  EngineSetup flagged;
  flagged.config.scheduler.max_num_batched_tokens = 96;
  ScriptedEngine by_default(say({5})), by_flag(say({5}), flagged);
  by_default.run(counting_request(192, 1));
  by_flag.run(counting_request(192, 1));
  EXPECT_EQ(by_default.workers->steps().at(0).runs.at(0).count, ScriptedPool{}.prefill_chunk);
  EXPECT_EQ(by_flag.workers->steps().at(0).runs.at(0).count, 96);
}

TEST(Engine, TheNextStepsAreQueuedBeforeAnUpdateIsGiven) {
  std::promise<void> done;
  ScriptedEngine engine(say({50}));
  std::vector<size_t> submitted;
  engine.engine->submit(counting_request(3, 4), [&](const RequestUpdate& update) {
    submitted.push_back(engine.workers->steps().size());
    if (update.last) done.set_value();
  });
  ASSERT_EQ(done.get_future().wait_for(kPatience), std::future_status::ready);
  EXPECT_THAT(submitted, testing::ElementsAre(3, 4, 4, 5));  // the fifth only releases
}

TEST(Engine, S31_AnAbortFreesTheBlocksAndSparesTheOthers) {
  ScriptedEngine engine(babble(kVocabulary));
  const Joined undisturbed = engine.run(counting_request(9, 30));
  ASSERT_TRUE(engine.workers->wait_until_all_released());
  engine.workers->pause_after(0);
  Request endless = counting_request(9, 200, 100);
  endless.choices = 2;
  Pending aborted = engine.start(endless), other = engine.start(counting_request(9, 30));
  ASSERT_TRUE(engine.workers->wait_until_submitted(30 + 1 + 2));
  engine.engine->abort(aborted.handle);
  engine.engine->abort(aborted.handle);
  engine.workers->resume();
  const Joined result = aborted.wait();
  EXPECT_LE(result.ids().size(), 1);
  for (const ChoiceUpdate& choice : result.choices) EXPECT_EQ(choice.finish, FinishReason::kAbort);
  EXPECT_EQ(other.wait().ids(), undisturbed.ids());
  EXPECT_EQ(engine.metric("kv_cache_usage_perc{"), 0);
  EXPECT_TRUE(engine.workers->wait_until_all_released());
  engine.engine->abort(other.handle);
}

TEST(Engine, AStuckChoiceFailsItsRequestAlone) {
  ScriptedEngine engine([](const ScriptedSequence& sequence) {
    return sequence.choice >= 1 && sequence.output().size() == 2 ? std::nullopt : std::optional(50);
  });
  engine.workers->pause_after(0);
  Request doomed = counting_request(9, 100);
  doomed.choices = 4;
  Pending failing = engine.start(doomed), other = engine.start(counting_request(9, 20));
  engine.workers->resume();
  EXPECT_THAT(failing.wait().error, HasSubstr("no token could be sampled"));
  EXPECT_EQ(other.wait().ids().size(), 20);
  EXPECT_TRUE(engine.engine->healthy());
  EXPECT_TRUE(engine.workers->wait_until_all_released());
}

TEST(Engine, AResumedRequestGoesOnAsIfUndisturbed) {
  ScriptedEngine engine(babble(kVocabulary));
  Request request = counting_request(20, 12);
  request.choices = 2;
  request.sampling.logprobs = 1;
  const Joined whole = engine.run(request);
  for (int cut = 0; cut <= 12; ++cut) {
    const std::array cuts{cut, std::min(2 * cut, 12)};
    request.resumed.assign(2, {});
    for (int i = 0; i < 2; ++i) {
      request.resumed[i].output = whole.ids(i);
      request.resumed[i].output.resize(cuts.at(i));
    }
    const Joined rest = engine.run(request);
    for (int i = 0; i < 2; ++i) {
      const std::vector<ScoredToken>& tokens = whole.choices[i].tokens;
      EXPECT_EQ(rest.choices[i].tokens, std::vector(tokens.begin() + cuts.at(i), tokens.end()));
      EXPECT_EQ(rest.choices[i].text, whole.choices[i].text);
    }
  }
}

TEST(Engine, S26_ARequestThatCrashesWorkersIsFailedAndThoseBesideItGoOnUnchanged) {
  const Script fragile = [](const ScriptedSequence& sequence) {
    if (sequence.prompt()[0] == 7 && sequence.output().size() == 3) throw std::logic_error("poison");
    return babble(kVocabulary)(sequence);
  };
  ScriptedEngine engine(fragile, {.replaceable = true}), plain(fragile);
  Request innocent = scoring(counting_request(100, 50));
  innocent.choices = 2;
  engine.workers->pause_after(0);
  Pending poison = engine.start(counting_request(9, 20, 7)), beside = engine.start(innocent);
  engine.workers->resume();
  while (beside.result.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    EXPECT_TRUE(engine.engine->running());
  }
  const Joined failed = poison.wait(), result = beside.wait(), expected = plain.run(innocent);
  EXPECT_THAT(failed.error, AllOf(HasSubstr("keeps killing the workers"), HasSubstr("poison")));
  EXPECT_EQ(failed.ids().size(), 3);
  EXPECT_EQ(result.prompt_logprobs, expected.prompt_logprobs);
  for (const int choice : {0, 1}) EXPECT_EQ(result.ids(choice), expected.ids(choice));
  EXPECT_EQ(engine.metric("kv_cache_usage_perc{"), 0);
}

TEST(Engine, AFailureOfWorkersThatCannotBeReplacedEndsOpenAndLaterRequests) {
  for (const bool idle : {true, false}) {
    std::promise<std::string> reported;
    ScriptedEngine engine(say({5}),
                          {.on_failure = [&](const WorkerFailure& f) { reported.set_value(f.message); }});
    engine.workers->pause_after(0);
    std::optional<Pending> open;
    if (!idle) open = engine.start(scoring(counting_request(200, 9)));
    EXPECT_TRUE(engine.engine->healthy());
    engine.workers->fail("rank 1 died");
    std::future<std::string> message = reported.get_future();
    ASSERT_EQ(message.wait_for(kPatience), std::future_status::ready);
    EXPECT_EQ(message.get(), "rank 1 died");
    EXPECT_FALSE(engine.engine->healthy());
    if (open) {
      EXPECT_THAT(open->wait().error, HasSubstr("rank 1 died"));
    }
    EXPECT_THAT(engine.run(counting_request(3, 9)).error, HasSubstr("rank 1 died"));
  }
}

TEST(Engine, ItsEndIsAnErrorForOpenRequests) {
  ScriptedEngine engine(say({50}), {.blocks = 1 << 16, .context = 1 << 20});
  Pending open = engine.start(counting_request(3, std::nullopt));
  engine.engine.reset();
  EXPECT_THAT(open.wait().error, HasSubstr("shutting down"));
}

TEST(Engine, TheQueueIsBoundedAndEndedRequestsMakeRoom) {
  ScriptedEngine engine(say({50}));
  engine.workers->pause_after(0);
  Request wide = counting_request(3, 200);
  wide.choices = kMaxChoices;
  std::vector<Pending> pending(Engine::kMaxOpenChoices / kMaxChoices);
  for (Pending& request : pending) request = engine.start(wide);
  EXPECT_FALSE(engine.engine->submit(counting_request(3, 1), [](const RequestUpdate&) { FAIL(); }));
  for (const Pending& request : pending) engine.engine->abort(request.handle);
  engine.workers->resume();
  pending[0].wait();
  EXPECT_EQ(engine.run(counting_request(3, 1)).ids().size(), 1);
}

TEST(Engine, ACallbackMayCallBackOrThrow) {
  std::promise<Pending> nested;
  ScriptedEngine engine(say({50}));
  engine.engine->submit(counting_request(3, 200), [&](const RequestUpdate& update) {
    if (!update.last) throw std::runtime_error("a fault in the client");
    EXPECT_EQ(update.choices.at(0).finish, FinishReason::kAbort);
    nested.set_value(engine.start(counting_request(3, 2)));
  });
  std::future<Pending> pending = nested.get_future();
  ASSERT_EQ(pending.wait_for(kPatience), std::future_status::ready);
  EXPECT_EQ(pending.get().wait().ids().size(), 2);
}

TEST(Engine, S27_IsUnhealthyOnlyWhileItsLoopIsStuck) {
  EngineSetup setup;
  setup.config.parallel.stall_timeout_seconds = 0.01;
  std::promise<void> unstick;
  ScriptedEngine engine(say({50}), setup);
  const auto becomes = [&](bool healthy) {
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    do {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));  // longer than the stall timeout
      if (engine.engine->healthy() == healthy) return true;
    } while (std::chrono::steady_clock::now() < deadline);
    return false;
  };
  engine.engine->submit(counting_request(3, 1), [&](const RequestUpdate&) { unstick.get_future().wait(); });
  EXPECT_TRUE(becomes(false));
  unstick.set_value();
  EXPECT_TRUE(becomes(true));
}

TEST(Engine, FreshSeedsRepeatOnlyUnderTheSeedFlag) {
  EngineSetup seeded;
  seeded.config.model.seed = 3;
  const auto seeds = [](const EngineSetup& setup) {
    const ScriptedEngine engine(say({5}), setup);
    return std::set{engine.engine->fresh_seed(), engine.engine->fresh_seed()};
  };
  EXPECT_EQ(seeds(seeded).size(), 2);
  EXPECT_EQ(seeds(seeded), seeds(seeded));
  EXPECT_NE(seeds({}), seeds({}));
}

}  // namespace
}  // namespace baton::test
