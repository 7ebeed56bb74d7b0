#include "common/placement.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "tests/support/paths.h"

namespace baton {
namespace {

using testing::Each;
using testing::IsEmpty;
using Lists = std::vector<std::vector<int>>;

/// Eight cores of two hyperthreads each. Even cores are on node 0 and odd ones on node 1, as on many Xeons.
class TwoSockets : public testing::Test {
 protected:
  TwoSockets() {
    for (int cpu = 0; cpu < 16; ++cpu) {
      host.cpus.push_back(cpu);
      const std::string folder = fmt::format("sys/devices/system/cpu/cpu{}", cpu);
      root.write(folder + "/topology/thread_siblings_list", fmt::format("{},{}\n", cpu % 8, cpu % 8 + 8));
      root.write(fmt::format("{}/node{}/distance", folder, cpu % 2), "10 21\n");
    }
  }

  Lists place(const std::vector<int>& threads) const { return place_ranks(host.cores(), threads); }
  Seating seat(const std::vector<int>& given, int threads) const {
    return seat_threads(host.cores(), given, threads);
  }

  test::ScratchFolder root;
  Host host{.root = root.path(), .cpus = {}};
};

TEST_F(TwoSockets, RanksThatFillTheMachineGetACoreForEachThreadNodeByNode) {
  EXPECT_EQ(place({4, 4}), (Lists{{0, 2, 4, 6}, {1, 3, 5, 7}}));
  EXPECT_EQ(place({2, 2, 2, 2}), (Lists{{0, 2}, {4, 6}, {1, 3}, {5, 7}}));
  EXPECT_EQ(place({3, 3, 2}), (Lists{{0, 2, 4}, {6, 1, 3}, {5, 7}}));
}

TEST_F(TwoSockets, OnlyAllowedCpusAreGiven) {
  host.cpus = {2, 3, 10, 13};
  EXPECT_EQ(place({1, 2}), (Lists{{2}, {3, 13}}));
  EXPECT_EQ(seat({3, 13}, 2).compute, (Lists{{3}, {13}}));
  EXPECT_THAT(seat({7}, 1).compute, IsEmpty());
}

TEST_F(TwoSockets, AServerThatLeavesCoresIdlePrefersNoneOfThem) {
  EXPECT_THAT(place({4}), Each(IsEmpty()));
  EXPECT_THAT(place({1, 1, 1}), Each(IsEmpty()));
  EXPECT_EQ(place({1, 1}), (Lists{{0, 2, 4, 6}, {1, 3, 5, 7}}));
}

TEST_F(TwoSockets, AQuotaIsNotTakenFromTheFirstCores) {
  root.write("proc/self/cgroup", "0::/\n");
  root.write("proc/self/mountinfo", "30 22 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
  root.write("sys/fs/cgroup/cpu.max", "200000 100000\n");
  EXPECT_THAT(place({host.usable_cores()}), Each(IsEmpty()));
}

TEST_F(TwoSockets, NoRankIsHeldToANodeTooSmallForIt) {
  EXPECT_EQ(place({8, 8}), (Lists{{0, 2, 4, 6}, {1, 3, 5, 7}}));
  EXPECT_THAT(place({9, 9}), Each(IsEmpty()));
  host.cpus = {0, 1, 2, 4, 6};
  EXPECT_THAT(place({2, 2}), Each(IsEmpty()));
}

TEST_F(TwoSockets, AThreadHasItsWholeCoreAndOtherThreadsTheWholeNode) {
  const Seating seating = seat({1, 3}, 2);
  EXPECT_EQ(seating.compute, (Lists{{1, 9}, {3, 11}}));
  EXPECT_THAT(seating.others, testing::UnorderedElementsAre(1, 3, 5, 7, 9, 11, 13, 15));
  EXPECT_EQ(seating.describe(), "compute threads are pinned to CPUs 1,3,9,11, with memory on node 1");
}

TEST_F(TwoSockets, ThreadsShareCoresThatAreNotOneEach) {
  const Seating seating = seat({0, 1, 2}, 2);
  EXPECT_EQ(seating.compute, Lists(2, {0, 8, 2, 10, 1, 9}));
  EXPECT_THAT(seating.describe(),
              testing::HasSubstr("share CPUs 0-2,8-10, with memory spread over nodes 0,1"));
}

TEST(PlacementDeathTest, ANewThreadDoesNotInheritItsMakersCore) {
  const auto settle_and_look = [] {
    const std::vector<int> all = allowed_cpus(), one{all.back()};
    settle({.others = all});
    keep_to(one);
    bool right = allowed_cpus() == one;
    std::jthread([&] { right = right && allowed_cpus() == all; }).join();
    _exit(right ? 0 : 1);
  };
  EXPECT_EXIT(settle_and_look(), testing::ExitedWithCode(0), "");
}

TEST(Placement, MemoryComesFromTheRanksNode) {
  const auto policy = [] {
    int mode = -1;
    ::syscall(SYS_get_mempolicy, &mode, nullptr, 0, nullptr, 0);
    return mode;
  };
  if (policy() != MPOL_DEFAULT) GTEST_SKIP() << "memory policies are forbidden here, or one is set";
  std::jthread([&] {
    settle({.nodes = {Host().cores().front().node}});
    EXPECT_EQ(policy(), MPOL_PREFERRED);
  }).join();
}

}  // namespace
}  // namespace baton
