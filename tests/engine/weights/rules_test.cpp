#include "engine/weights/rules.h"

#include <gmock/gmock.h>

#include "engine/executor/weight_round.h"
#include "engine/weights/kept_checkpoint.h"

namespace baton {
namespace {

using namespace std::chrono_literals;
using Flow = WeightSeat::Flow;
using State = WeightReport::State;
using Status = WeightOutcome::Status;
using testing::HasSubstr;

const std::vector<std::string> kNames{"rank 0", "rank 1"};

WeightVerdict judged(const WeightReport& first, const WeightReport& second) {
  return judge_reports(std::array{first, second}, kNames);
}

TEST(WeightRules, RequestsThatStandStillAreNotWaitedFor) {
  const Standing kept{.pause = PauseMode::kKeep}, asleep{.asleep = {.kv_cache = true}};
  EXPECT_EQ(resting_flow({}), Flow::kOpen);
  EXPECT_EQ(resting_flow({.pause = PauseMode::kWait}), Flow::kHolding);
  EXPECT_EQ(resting_flow(kept), Flow::kFrozen);
  EXPECT_EQ(resting_flow(asleep), Flow::kFrozen);
  EXPECT_TRUE(must_drain({}, UpdateMode::kDrain));
  EXPECT_FALSE(must_drain({}, UpdateMode::kRestart));
  EXPECT_FALSE(must_drain(kept, UpdateMode::kDrain));
  EXPECT_FALSE(must_drain(asleep, UpdateMode::kDrain));
}

TEST(WeightRules, WeightsWithNoNameGoByTheirDigestUnlessTheyHaveOneAlready) {
  const WeightVersion present{.name = "step 7", .digest = 0xAB};
  EXPECT_EQ(name_version("step 8", 0xAB, present), "step 8");
  EXPECT_EQ(name_version("", 0xAB, present), "step 7");
  EXPECT_EQ(name_version("", 0xCD, present), "00000000000000cd");
}

TEST(WeightRules, ACopyGoesToDiskWhenMemoryIsShort) {
  EXPECT_TRUE(keep_in_memory(1 << 30, int64_t{3} << 30));
  EXPECT_FALSE(keep_in_memory(1 << 30, int64_t{2} << 30));
}

TEST(WeightRules, ReplicasMustAgree) {
  const WeightOutcome one{.weights_digest = 1}, other{.weights_digest = 2};
  EXPECT_EQ(combine(std::array{one, one}).status, Status::kDone);
  EXPECT_EQ(combine(std::array{one, other}).status, Status::kRefused);
  EXPECT_EQ(
      combine(std::array{WeightOutcome{Status::kNoRoom}, WeightOutcome{Status::kRefused, "why"}}).reason,
      "why");
}

TEST(WeightRound, RanksTakeTheirTurnOnlyIfAllCan) {
  const WeightReport turn{State::kWantsTurn}, full{State::kNoRoom}, refused{State::kRefused, "why"};
  EXPECT_TRUE(std::holds_alternative<Proceed>(judged(turn, turn)));
  EXPECT_EQ(std::get<WeightOutcome>(judged(turn, full)).status, Status::kNoRoom);
  EXPECT_EQ(std::get<WeightOutcome>(judged(full, refused)).reason, "why");
  EXPECT_EQ(std::get<WorkerFailure>(judged(refused, {State::kFailed, "fault"})).message,
            "rank 1 failed: fault");
  EXPECT_EQ(std::get<WeightOutcome>(judged({.weights_digest = 3}, {.weights_digest = 4})).weights_digest, 7);
}

TEST(WeightRound, OnlySilenceBetweenStepsIsAStall) {
  WeightRound round(kNames, 1500ms);
  Clock::time_point now;
  round.begin([] { ADD_FAILURE(); }, now);
  round.hear(0, {});
  EXPECT_FALSE(round.poll(false, now += 1h));  // the whole server was suspended
  EXPECT_FALSE(round.poll(true, now += 1s));
  round.hear(1, {State::kWorking});
  EXPECT_FALSE(round.poll(false, now += 1s));
  EXPECT_THAT(std::get<WorkerFailure>(round.poll(false, now += 1s).value()).message,
              HasSubstr("rank 1 made no progress"));
}

}  // namespace
}  // namespace baton
