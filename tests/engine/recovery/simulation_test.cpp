// Who is blamed for dead workers, and when the engine gives up. A failure names its seed, which replays it.
#include <gmock/gmock.h>

#include <cmath>

#include "tests/engine/recovery/troubled_engine.h"

namespace baton::test {
namespace {

using testing::ContainsRegex;
using testing::IsEmpty;

std::function<milliseconds()> every(int gap) {
  return [gap] { return milliseconds(gap); };
}

std::function<milliseconds()> at_random(TroubledEngine& engine, int mean_gap) {
  return [&engine, mean_gap] {
    return milliseconds(std::lround(-mean_gap * std::log(engine.between(1, 999) / 1e3)));
  };
}

// Some jobs take longer to compute again than any workers live.
TEST(Recovery, HundredsOfKillsFailNoRequestAndChangeNoReply) {
  int failed_starts = 0, rests = 0;
  for (uint32_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    TroubledEngine engine(seed);
    engine.schedule(Death::kKill, 300,
                    seed % 2 == 0 ? every(engine.between(150, 250)) : at_random(engine, 250));
    ASSERT_NO_THROW(engine.run(seed >= 2));
    ASSERT_EQ(engine.fatal, "");
    ASSERT_THAT(engine.blamed, IsEmpty());
    ASSERT_EQ(engine.losses, 300);
    failed_starts += engine.failed_starts;
    rests += engine.rests;
  }
  EXPECT_GT(failed_starts, 100);
  EXPECT_GT(rests, 10);
}

TEST(Recovery, OnlyTheRequestsThatKillWorkersAreFailed) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    TroubledEngine engine(seed);
    std::set<SequenceId> poisons;
    for (int jobs = engine.between(1, 12); jobs > 0; --jobs) {
      if (engine.between(0, 2) > 0) {
        engine.add();
      } else {
        poisons.insert(engine.add(engine.between(0, 1) == 0 ? Death::kCrash : Death::kKill));
      }
    }
    if (seed % 3 == 0) engine.schedule(Death::kKill, 10, at_random(engine, 400));
    ASSERT_NO_THROW(engine.run());
    ASSERT_EQ(engine.fatal, "");
    ASSERT_EQ(engine.blamed, poisons);
  }
}

TEST(Recovery, APoisonCostsThreeCrashesOrTwelveKillsHoweverOftenItIsSent) {
  for (const auto& [death, cost] : {std::pair{Death::kCrash, 3}, {Death::kKill, 12}}) {
    TroubledEngine engine(1);
    for (int round = 1; round <= 10; ++round) {
      engine.add(death);
      engine.run();
      ASSERT_EQ(std::ssize(engine.blamed), round);
      ASSERT_EQ(engine.losses, round * cost);
    }
  }
}

TEST(Recovery, WorkersThatCrashWhateverTheyRunEndTheEngineAndNoRequestIsBlamed) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    TroubledEngine engine(seed);
    for (int job = 0; job < 300; ++job) engine.add();
    const int life = seed % 2 == 0 ? engine.between(1, 4) : 60;  // in steps
    engine.crashes_on = [life, steps = 0](const StepRequest&) mutable { return ++steps % life == 0; };
    engine.run();
    ASSERT_THAT(engine.fatal, ContainsRegex("keep dying .. failures that no request explains.*rank 0 died"));
    ASSERT_THAT(engine.blamed, IsEmpty());
  }
}

TEST(Recovery, RareCrashesAreBorneAndFrequentOnesAreNot) {
  TroubledEngine rare(1), frequent(1);
  rare.schedule(Death::kCrash, 20, every(200'000));
  frequent.schedule(Death::kCrash, 20, every(10'000));
  rare.run();
  frequent.run();
  EXPECT_EQ(rare.fatal, "");
  EXPECT_NE(frequent.fatal, "");
  EXPECT_EQ(frequent.losses, Patience::kMostCrashes);
}

TEST(Recovery, WorkersThatAreKilledBeforeTheyAreOfUseEndTheEngine) {
  TroubledEngine engine(1);
  engine.schedule(Death::kKill, 1000, every(50));
  engine.run();
  EXPECT_THAT(engine.fatal, ContainsRegex("in a row did no work"));
  EXPECT_EQ(engine.losses, Patience::kMostFruitless);
}

}  // namespace
}  // namespace baton::test
