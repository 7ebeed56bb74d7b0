#include "engine/recovery/replaceable_executor.h"

#include <gmock/gmock.h>

#include "common/errors.h"
#include "tests/engine/scripted_executor.h"

namespace baton::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

/// The longest sequence takes 10 blocks, and a start takes all that are free unless it is given a count.
class ReplaceableExecutor : public testing::Test {
 protected:
  std::unique_ptr<Executor> start(const Config& config) {
    if (trouble) trouble();
    const int blocks = config.cache.num_blocks_override.value_or(free_blocks);
    if (blocks > free_blocks) reject("not enough memory");
    auto group = std::make_unique<ScriptedExecutor>(say({1}), ScriptedPool{.blocks = blocks});
    latest = group.get();
    return group;
  }
  std::optional<WorkerFailure> replace() { return executor->replace(0ms, {}); }

  int free_blocks = 100;
  std::function<void()> trouble;
  ScriptedExecutor* latest = nullptr;
  std::unique_ptr<Executor> executor = start_replaceable_executor(
      {.model = {.max_model_len = 160}},
      [this](const Config& config, const std::stop_token&) { return start(config); });
};

TEST_F(ReplaceableExecutor, NewWorkersGetThePoolOfTheFirstOrWhatIsFreeIfThatHoldsTheLongestSequence) {
  for (const auto& [free, blocks] : {std::pair{500, 100}, {10, 10}, {100, 100}}) {
    free_blocks = free;
    ASSERT_FALSE(replace());
    EXPECT_EQ(executor->info().blocks, blocks);
  }
  free_blocks = 9;
  const WorkerFailure failure = replace().value();
  EXPECT_THAT(failure.message, HasSubstr("would hold 144 tokens, and a sequence may have 160"));
  EXPECT_FALSE(failure.lasting);
}

TEST_F(ReplaceableExecutor, AFailedStartTellsItsCauseAndMayBeTriedAgain) {
  int reports = 0;
  executor->on_transfer_report([&](const TransferReport&) { ++reports; });
  trouble = [] { throw WorkerLost("rank 1 was killed", true); };
  EXPECT_TRUE(replace().value().from_outside);
  EXPECT_TRUE(executor->failure());
  executor->wake();
  trouble = {};
  ASSERT_FALSE(replace());
  EXPECT_FALSE(executor->failure());
  latest->report({});
  EXPECT_EQ(reports, 1);
}

TEST_F(ReplaceableExecutor, AStopEndsThePauseAndStartsNothing) {
  std::stop_source stop;
  stop.request_stop();
  trouble = [] { ADD_FAILURE(); };
  EXPECT_TRUE(executor->replace(24h, stop.get_token()));
}

}  // namespace
}  // namespace baton::test
