// The whole protocol under seeded faults. A failure names its seed, which replays it.
#include <gmock/gmock.h>

#include "tests/engine/transfer/scenario.h"

namespace baton::test {
namespace {

using testing::HasSubstr;

/// The first fault in a fleet's life, or an empty string.
std::string fault_in(Fleet& fleet, Climate climate) {
  try {
    plan_scenario(fleet, climate);
    fleet.finish();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

TEST(SimulatedFleet, NoFaultLeaksABlockStallsARequestOrChangesAReply) {
  std::map<std::string, int> seen;
  for (uint32_t seed = 0; seed < 10'000; ++seed) {
    Fleet fleet(seed);
    ASSERT_EQ(fault_in(fleet, Climate::kStormy), "") << "seed " << seed;
    if (seed >= 1000) continue;
    seen["late writes"] += fleet.fabric.refused_writes;
    for (const Instance& instance : fleet.instances) {
      seen["deaths"] += instance.alive() ? 0 : 1;
      seen["replacements at " + instance.setup.role] += instance.replacements;
      if (instance.setup.role != "decode") continue;
      seen["transfers"] += instance.metric("kv_transfer_seconds_count");
      seen["preemptions"] += static_cast<int>(instance.stats().counters.preemptions);
      for (const char* reason : {"unreachable", "refused", "timeout", "transfer_error", "malformed"}) {
        seen[reason] += instance.fallbacks(reason);
      }
    }
  }
  for (const auto& [what, count] : seen) EXPECT_GT(count, 20) << what;
}

TEST(SimulatedFleet, WithoutFaultsDecodeNeverComputesAPrompt) {
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    Fleet fleet(seed);
    ASSERT_EQ(fault_in(fleet, Climate::kCalm), "") << "seed " << seed;
    for (const Instance& instance : fleet.instances) {
      if (instance.setup.role != "decode") continue;
      ASSERT_EQ(instance.own_prompt_rows + instance.fallbacks(), 0) << "seed " << seed;
    }
  }
}

TEST(SimulatedFleet, FindsPlantedBugs) {
  const auto first_fault = [](Bug bug) {
    std::string fault;
    for (uint32_t seed = 0; seed < 10'000 && fault.empty(); ++seed) {
      Fleet fleet(seed);
      fleet.world.bug = bug;
      fault = fault_in(fleet, Climate::kStormy);
    }
    return fault;
  };
  EXPECT_THAT(first_fault(Bug::kNoFence), HasSubstr("reads the wrong KV"));
  EXPECT_THAT(first_fault(Bug::kReportsEarly), HasSubstr("reads the wrong KV"));
  EXPECT_THAT(first_fault(Bug::kRefusalTakenForDone), HasSubstr("reads the wrong KV"));
  EXPECT_THAT(first_fault(Bug::kNoTimers), testing::AnyOf("a request is stuck", "blocks have leaked"));
  EXPECT_EQ(first_fault(Bug::kCancelsAreDropped), "an export was never ended");
}

}  // namespace
}  // namespace baton::test
