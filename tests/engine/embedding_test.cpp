// Embeddings through the engine as a library. A scripted hidden state is {position, token}.
#include <gmock/gmock.h>

#include <future>

#include "engine/scheduler/scheduler.h"
#include "tests/engine/scripted_engine.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Embedder : public testing::Test {
 protected:
  static constexpr int kContext = 200;

  Embedder() {
    auto executor = std::make_unique<test::ScriptedExecutor>(test::say({0}));
    workers_ = executor.get();
    engine_.emplace(Config{},
                    std::make_shared<ServedModel>(ServedModel{.names = {"tiny"},
                                                              .spec = {.vocab_size = 320, .hidden_size = 2},
                                                              .max_model_len = kContext,
                                                              .tokenizer = test::tiny_tokenizer(),
                                                              .pooling = Pooling{}}),
                    std::move(executor));
  }

  /// The prompt counts up from 10.
  static Request request(int tokens, Pooling pooling) {
    Request request = test::counting_request(tokens, std::nullopt);
    request.pooling = pooling;
    return request;
  }

  std::future<RequestUpdate> start(Request request) {
    const auto promise = std::make_shared<std::promise<RequestUpdate>>();
    handle_ = engine_
                  ->submit(std::move(request),
                           [promise](RequestUpdate update) {
                             EXPECT_TRUE(update.last);
                             promise->set_value(std::move(update));
                           })
                  .value();
    return promise->get_future();
  }

  std::vector<float> embed(int tokens, Pooling pooling) {
    return start(request(tokens, pooling)).get().embedding;
  }

  int rows_run() const {
    int rows = 0;
    for (const StepRequest& step : workers_->steps()) {
      for (const baton::Run& run : step.runs) {
        EXPECT_FALSE(run.sample || run.score_prompt || run.logits_rows > 0);
        rows += run.count;
      }
    }
    return rows;
  }

  test::ScriptedExecutor* workers_ = nullptr;
  std::optional<Engine> engine_;
  RequestHandle handle_{};
};

TEST_F(Embedder, RunsOnlyTheRowsThatEachTypeNeeds) {
  EXPECT_THAT(embed(kContext, {PoolingType::kCls, false}), ElementsAre(0, 10));
  EXPECT_EQ(rows_run(), 1);
  EXPECT_THAT(embed(kContext, {PoolingType::kLast, false}), ElementsAre(199, 209));
  EXPECT_EQ(rows_run(), 201);
  EXPECT_THAT(embed(kContext, {PoolingType::kLast, false}), ElementsAre(199, 209));
  EXPECT_EQ(rows_run(), 209);  // all but the last block was cached
  EXPECT_THAT(embed(kContext, {PoolingType::kMean, false}), ElementsAre(99.5, 109.5));
  EXPECT_EQ(rows_run(), 409);
  EXPECT_TRUE(workers_->wait_until_all_released());
}

TEST_F(Embedder, CutsToTheDimensionsAndThenNormalises) {
  EXPECT_THAT(embed(31, {}), ElementsAre(0.6F, 0.8F));
  EXPECT_THAT(embed(31, {.dimensions = 1}), ElementsAre(1));
  EXPECT_THAT(embed(1, {.dimensions = 1}), ElementsAre(0));
}

TEST_F(Embedder, IgnoresWhatConcernsGeneration) {
  Request odd = request(31, {});
  odd.choices = 3;
  odd.sampling.prompt_logprobs = 1;
  const RequestUpdate update = start(odd).get();
  EXPECT_THAT(update.embedding, ElementsAre(0.6F, 0.8F));
  ASSERT_EQ(update.choices.size(), 1);
  EXPECT_EQ(update.choices[0].finish, FinishReason::kStop);
}

TEST_F(Embedder, AnAbortGivesNoEmbedding) {
  workers_->pause_after(0);
  std::future<RequestUpdate> pending = start(request(kContext, {PoolingType::kMean}));
  engine_->abort(handle_);
  workers_->resume();
  const RequestUpdate update = pending.get();
  EXPECT_EQ(update.choices.at(0).finish, FinishReason::kAbort);
  EXPECT_TRUE(update.embedding.empty());
}

TEST_F(Embedder, RefusesWhatItCannotRun) {
  const auto refusal = [&](const Request& bad) { return test::rejection([&] { engine_->check(bad); }); };
  EXPECT_THAT(refusal(test::counting_request(3, 1)), HasSubstr("generates no text"));
  EXPECT_THAT(refusal(request(kContext + 1, {})), HasSubstr("201 tokens"));
  EXPECT_THAT(refusal(request(0, {})), HasSubstr("empty"));
  EXPECT_THAT(refusal(request(3, {.dimensions = 3})), HasSubstr("dimensions must be from 1 to 2"));
  const test::ScriptedEngine generator(test::say({0}));
  EXPECT_THAT(test::rejection([&] { generator.engine->check(request(3, {})); }),
              HasSubstr("--convert embed"));
}

TEST(EmbeddingSchedule, AfterPreemptionAMeanStartsAgainAndTheLastTokenKeepsItsPrefix) {
  for (const auto& [type, restart] : {std::pair{PoolingType::kMean, 0}, {PoolingType::kLast, 8}}) {
    Scheduler scheduler({.pool = {64, 4}, .max_sequences = 1, .max_rows = 8, .max_prompt_rows = 8});
    const auto run_step = [&] {
      const StepRequest step = scheduler.plan().value();
      const baton::Run& run = step.runs.at(0);
      scheduler.commit({step.id, {{.id = run.id, .hidden = std::vector<float>(run.count == 1 ? 2 : 0)}}});
      return run;
    };
    const auto ids =
        scheduler.add({.prompt = std::vector<Token>(24, 5), .max_output = 1, .pooling = type}, {{}});
    EXPECT_EQ(run_step().count, 8);
    scheduler.add({.prompt = {7}, .max_output = 1, .priority = -1, .pooling = type}, {{}});
    EXPECT_NE(run_step().id, ids[0]);
    const baton::Run again = run_step();
    EXPECT_EQ(again.id, ids[0]);
    EXPECT_EQ(again.start, restart);
    EXPECT_EQ(scheduler.audit(), "");
  }
}

}  // namespace
}  // namespace baton
