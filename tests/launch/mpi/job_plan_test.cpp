#include "launch/mpi/job_plan.h"

#include <gmock/gmock.h>

#include <map>

#include "launch/command_line.h"
#include "launch/mpi/launcher.h"
#include "tests/support/rejects.h"

namespace baton::mpi {
namespace {

using test::rejection;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// On a host of 8 cores in two NUMA nodes.
RankCard card(int host, Range cores = {0, 8}, int gpus = 0, const std::string& view = "all") {
  RankCard card{.host = host, .host_name = host == 0 ? "a" : "b", .host_cores = 8, .gpu_view = view};
  card.available_memory = int64_t{8} << 30;
  for (int cpu = cores.begin; cpu < cores.end; ++cpu) card.cores.push_back({.node = cpu / 4, .cpus = {cpu}});
  card.gpus = {.visible = std::vector(gpus, GpuInfo{.capability = 90}), .why_none = "there is no driver"};
  return card;
}

Config config_of(int ranks, const std::string& device = "cpu") {
  return {.device = {.device = device}, .parallel = {.tensor_parallel_size = ranks}};
}

template <class T>
std::vector<T> each(const JobPlan& plan, T RankShare::* member) {
  std::vector<T> values;
  values.reserve(plan.ranks.size());
  for (const RankShare& share : plan.ranks) values.push_back(share.*member);
  return values;
}

TEST(JobPlan, UnboundRanksDivideTheCoresAndMemoryOfTheirOwnHost) {
  const JobPlan plan = plan_job(config_of(3), std::vector{card(0), card(1), card(0)}, 0);
  EXPECT_THAT(each(plan, &RankShare::threads), ElementsAre(4, 8, 4));
  EXPECT_THAT(plan.ranks[0].cores, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(plan.ranks[2].cores, ElementsAre(4, 5, 6, 7));
  EXPECT_NEAR(1.0 * plan.ranks[1].memory_budget / plan.ranks[0].memory_budget, 2, 0.01);
  EXPECT_THAT(plan.warnings, IsEmpty());
}

TEST(JobPlan, BoundRanksDivideWhatTheyAreBoundTo) {
  const JobPlan plan =
      plan_job(config_of(3), std::vector{card(0, {0, 4}), card(0, {4, 8}), card(0, {0, 4})}, 0);
  EXPECT_THAT(each(plan, &RankShare::cores),
              ElementsAre(ElementsAre(0, 1), ElementsAre(4, 5, 6, 7), ElementsAre(2, 3)));
  EXPECT_THAT(plan.warnings, IsEmpty());
}

TEST(JobPlan, S30_CoresThatBindingLeavesUnusedGetAHint) {
  const std::vector cards{card(0, {0, 1}), card(0, {1, 2})};
  Config config = config_of(2);
  EXPECT_THAT(each(plan_job(config, cards, 0), &RankShare::threads), ElementsAre(1, 1));
  EXPECT_THAT(plan_job(config, cards, 0).warnings, ElementsAre(HasSubstr("2 of 8 cores")));
  config.device.threads = 2;
  EXPECT_THAT(plan_job(config, cards, 0).warnings, IsEmpty());
  config.device.threads = 6;
  EXPECT_THAT(plan_job(config, cards, 0).warnings,
              ElementsAre(HasSubstr("take turns"), HasSubstr("--bind-to none")));
}

TEST(JobPlan, AQuotaBoundsTheThreadsOfAHost) {
  std::vector cards{card(0, {0, 4}), card(0, {4, 8})};
  cards[0].host_cores = cards[1].host_cores = 2;
  const JobPlan plan = plan_job(config_of(2), cards, 0);
  EXPECT_THAT(each(plan, &RankShare::threads), ElementsAre(1, 1));
  EXPECT_THAT(plan.warnings, IsEmpty());
}

TEST(JobPlan, AHostWithTooLittleMemoryIsNamed) {
  std::vector cards{card(0), card(1)};
  cards[1].available_memory = 1 << 20;
  EXPECT_THAT(rejection([&] { plan_job(config_of(2), cards, 0); }), HasSubstr("on b, not enough memory"));
}

TEST(JobPlan, RanksTakeTheGpusThatTheySeeInOrder) {
  const std::vector cards{card(0, {0, 8}, 2), card(0, {0, 8}, 2), card(2, {0, 8}, 1, "0"),
                          card(2, {0, 8}, 1, "1")};
  const Config config = config_of(4, "cuda");
  EXPECT_EQ(choose_job_device(config, cards, {}), "cuda");
  const JobPlan plan = plan_job(config, cards, 0);
  EXPECT_THAT(each(plan, &RankShare::gpu), ElementsAre(0, 1, 0, 0));
  EXPECT_THAT(config_for_rank(config, cards, plan, 0).device.device_ids, ElementsAre(0, 1, -1, -1));
  EXPECT_THAT(config_for_rank(config, cards, plan, 3).device.device_ids, ElementsAre(-1, -1, -1, 0));
}

TEST(JobPlan, ReplicasShareAGpuOnlyOnOneHost) {
  const std::vector cards{card(0, {0, 8}, 2), card(0, {0, 8}, 2), card(2, {0, 8}, 2)};
  Config config = config_of(1, "cuda");
  config.device.device_ids = {1, 1, 1};
  const JobPlan plan = plan_job(config, cards, 0);
  EXPECT_EQ(config_for_rank(config, cards, plan, 1).cache.memory_utilization, 0.45);
  EXPECT_EQ(config_for_rank(config, cards, plan, 2).cache.memory_utilization, 0.9);
}

TEST(JobPlan, AHostWithTooFewGpusIsNamedOrLeavesAllOnTheCpu) {
  const std::vector cards{card(0, {0, 8}, 2), card(1, {0, 8}, 1), card(1, {0, 8}, 1)};
  EXPECT_THAT(rejection([&] { check_job(config_of(3, "cuda"), cards); }),
              HasSubstr("on b, 2 ranks need a GPU each"));
  EXPECT_EQ(choose_job_device(config_of(3, "auto"), cards, {}), "cpu");
}

TEST(JobPlan, AFileThatOnlyOneHostHasIsNamed) {
  const std::vector cards{card(0), card(0), card(2)};
  std::vector<HostFiles> files{{"x", {{"one", "1"}}}, {}, {"y", {{"one", "1"}}}};
  EXPECT_NO_THROW(check_same_files(cards, files));
  files[2].digests.emplace_back("two", "2");
  EXPECT_THAT(rejection([&] { check_same_files(cards, files); }),
              HasSubstr("two differs between rank 0 on a (x) and rank 2 on b (y)"));
}

std::optional<Launch> launch_with(const std::map<std::string, const char*>& variables) {
  return find_launch(
      [&](const char* name) { return variables.contains(name) ? variables.at(name) : nullptr; });
}

TEST(Launcher, IsKnownByItsVariables) {
  EXPECT_EQ(launch_with({}), std::nullopt);
  EXPECT_EQ(launch_with({{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "1"}}), (Launch{0, 1}));
  EXPECT_EQ(launch_with({{"PMIX_RANK", "5"}, {"SLURM_STEP_NUM_TASKS", "8"}}), (Launch{5, 8}));
  EXPECT_EQ(launch_with({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}), (Launch{1, 2}));
  EXPECT_THAT(rejection([] { launch_with({{"PMI_RANK", "2"}, {"PMI_SIZE", "2"}}); }), HasSubstr("PMI_RANK"));
}

TEST(Launcher, OneTaskOfSrunOrTasksWithoutMpiAreServersOfTheirOwn) {
  EXPECT_EQ(launch_with({{"PMIX_RANK", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}}), std::nullopt);
  EXPECT_EQ(launch_with({{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "4"}}), std::nullopt);
}

int replica_ranks(std::vector<std::string> flags, int job_size) {
  flags.insert(flags.begin(), {"serve", "m"});
  return std::get<ServeCommand>(parse_command_line(flags, job_size)).config.parallel.tensor_parallel_size;
}

TEST(Launcher, ItsSizeIsDividedAmongTheReplicas) {
  EXPECT_EQ(replica_ranks({"--device-ids", "3,2,1,0"}, 4), 4);
  EXPECT_EQ(replica_ranks({"-dp", "2"}, 6), 3);
  EXPECT_EQ(replica_ranks({"-dp", "2", "-tp", "3"}, 6), 3);
  EXPECT_THAT(rejection([] { replica_ranks({"-tp", "1"}, 2); }), HasSubstr("started 2 rank(s)"));
  EXPECT_THAT(rejection([] { replica_ranks({"-dp", "4"}, 6); }), HasSubstr("a divisor of the 6"));
  EXPECT_THAT(rejection([] { replica_ranks({"-dp", "0"}, 6); }), HasSubstr("--data-parallel-size is 0"));
}

}  // namespace
}  // namespace baton::mpi
