#include "engine/executor/rank_plan.h"

#include <gmock/gmock.h>

#include "engine/executor/stall_watch.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

constexpr int64_t kMiB = 1 << 20;

RankPlan plan(int ranks, std::optional<int> threads, const Resources& resources) {
  return plan_ranks(
      {.device = {.threads = threads}, .cache = {.memory_utilization = 0.5}, .parallel = {ranks}}, resources);
}

TEST(RankPlan, ThreadsAreDealtOutAndEveryRankHasOne) {
  const Resources eight_cores{.cores = 8, .available_memory = 1000 * kMiB};
  EXPECT_THAT(plan(1, {}, eight_cores).threads, ElementsAre(8));
  EXPECT_THAT(plan(3, {}, eight_cores).threads, ElementsAre(3, 3, 2));
  EXPECT_THAT(plan(2, 20, eight_cores).threads, ElementsAre(10, 10));
  EXPECT_THAT(plan(3, 2, eight_cores).threads, ElementsAre(1, 1, 1));
}

TEST(RankPlan, EachReplicasRanksGetCoresOfTheirOwn) {
  Resources resources{.available_memory = 1000 * kMiB, .replicas = {.threads = {4, 3}, .own = 1}};
  for (int cpu = 0; cpu < 7; ++cpu) resources.layout.push_back({.cpus = {cpu}});
  EXPECT_THAT(plan(2, 3, resources).cores, ElementsAre(ElementsAre(4, 5), ElementsAre(6)));
  EXPECT_THAT(plan_ranks({.device = {.threads = 3, .pin_threads = false}}, resources).cores,
              ElementsAre(testing::IsEmpty()));
}

TEST(RankPlan, RanksShareWhatSharedMemoryAndTheProcessesLeave) {
  const RankPlan two = plan(2, {}, {.available_memory = 1000 * kMiB, .shared_memory = 36 * kMiB});
  EXPECT_EQ(2 * (two.memory_budget + kWorkerReserve) + kEngineReserve + 36 * kMiB, 500 * kMiB);
}

TEST(RankPlan, S23_TooLittleMemoryIsRefusedWithTheBytesNeededAndAvailable) {
  EXPECT_THAT(test::rejection([] { plan(2, {}, {.available_memory = 100'000'000, .shared_memory = 1000}); }),
              testing::ContainsRegex(fmt::format("{} bytes are needed.* 50000000 bytes are available",
                                                 1000 + kEngineReserve + 2 * kWorkerReserve)));
}

TEST(RankPlan, TheSwapSpaceOfGpusMustFitInTheHostsMemory) {
  Config config{.cache = {.swap_space_gb = 1}};
  EXPECT_NO_THROW(plan_ranks(config, {.available_memory = 1000 * kMiB}));
  config.device.device = "cuda";
  EXPECT_NO_THROW(plan_ranks(config, {.available_memory = 2000 * kMiB}));
  EXPECT_THAT(test::rejection([&] { plan_ranks(config, {.available_memory = 1000 * kMiB}); }),
              testing::HasSubstr("--swap-space needs 1073741824 bytes"));
}

TEST(RankPlan, TheShareOfAGpusMemoryDoesNotLimitTheHosts) {
  const Config config{.device = {.device = "cuda"}, .cache = {.memory_utilization = 0.01}};
  EXPECT_NO_THROW(plan_ranks(config, {.available_memory = 100 * kMiB}));
  EXPECT_THAT(test::rejection([&] { plan_ranks(config, {.available_memory = 10 * kMiB}); }),
              testing::HasSubstr("not enough host memory"));
}

std::string id_of(const std::vector<RunnerProfile>& profiles) { return agree_on(profiles).numerics_id; }

TEST(NumericsId, DependsOnTheWeightsAndTheNumericsButNotOnTheSplit) {
  const std::string id = id_of({{.blocks = 9, .prefill_chunk = 64, .weights_digest = 5, .numerics = "avx2"}});
  EXPECT_EQ(id_of({{.weights_digest = ~uint64_t{0}, .numerics = "avx2"},
                   {.weights_digest = 6, .numerics = "avx2"}}),
            id);
  EXPECT_NE(id_of({{.weights_digest = 6, .numerics = "avx2"}}), id);
  EXPECT_NE(id_of({{.weights_digest = 5, .numerics = "avx512"}}), id);
}

TEST(NumericsId, RanksThatDifferAreRefused) {
  EXPECT_THAT(test::rejection([] { id_of({{.numerics = "avx2"}, {.numerics = "reference"}}); }),
              testing::HasSubstr("rank 1 has 'reference'"));
}

TEST(StallWatch, AnyRanksProgressRestartsTheWholeLimit) {
  const IPCSignal progress = IPCSignal::create("test", 2);
  StallWatch watch(progress, 4s);
  const auto time_to_stall = [&] {
    Clock::duration waited = watch.interval();
    while (!watch.stalled_after_interval()) waited += watch.interval();
    return waited;
  };
  EXPECT_EQ(time_to_stall(), 4s);
  progress[1].add(1);
  EXPECT_EQ(time_to_stall(), 4s + watch.interval());
}

TEST(StallWatch, TheRankBehindIsFoundWhenCountsWrapAround) {
  const IPCSignal progress = IPCSignal::create("test", 4);
  progress[0].store(1);
  progress[1].store(UINT32_MAX);
  progress[3].store(UINT32_MAX);
  const StallWatch watch(progress, 1s);
  EXPECT_THAT(watch.furthest_behind(std::array{0, 1, 2, 3}), ElementsAre(1, 3));
  EXPECT_THAT(watch.furthest_behind(std::array{0, 2}), ElementsAre(2));
}

}  // namespace
}  // namespace baton
