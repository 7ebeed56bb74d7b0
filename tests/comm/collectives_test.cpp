#include <gmock/gmock.h>

#include <thread>

#include "comm/shm_collectives.h"
#include "kernels/reference/reference_device.h"
#include "tests/comm/forked.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

class ShmCollectives : public testing::Test {
 protected:
  std::unique_ptr<Collectives> join(int rank, std::chrono::milliseconds timeout, int ranks = 3) {
    return make_shm_collectives({region_.get(), bytes_}, rank, ranks, timeout);
  }

  ReferenceDevice device_;
  size_t bytes_ = shm_collectives_bytes(70, 2 * padded_row_bytes(DType::kInt32, 21));
  Buffer region_ = device_.allocate(bytes_, Commit::kOnUse);
};

TEST_F(ShmCollectives, EveryRankSeesEveryPieceOfEveryExchange) {
  const std::vector<Range> columns{{0, 5}, {5, 5}, {5, 21}};
  std::vector<std::jthread> ranks(3);
  for (int rank = 0; rank < 3; ++rank) {
    ranks[rank] = std::jthread([&, rank] {
      const auto collectives = join(rank, 60s);
      int wrong = 0;
      for (int turn = 0; turn < 300; ++turn) {
        const Tensor tensor = collectives->stage(device_, DType::kInt32, 2, 21, {columns});
        for (int col = columns[rank].begin; col < columns[rank].end; ++col)
          tensor.row<int32_t>(1)[col] = turn + col;
        collectives->all_gather(tensor, {columns});
        for (int col = 0; col < 21; ++col) wrong += tensor.row<int32_t>(1)[col] != turn + col;
      }
      EXPECT_EQ(wrong, 0);
    });
  }
}

TEST_F(ShmCollectives, NoneOfSeventyRanksLeavesBeforeAllHaveArrived) {
  constexpr int kRanks = 70;
  std::vector<std::jthread> ranks(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks[rank] = std::jthread([&, rank] {
      const auto collectives = join(rank, 60s, kRanks);
      for (int turn = 1; turn <= 40; ++turn) {
        const Tensor tensor = collectives->stage(device_, DType::kInt32, 1, kRanks, Split::by_rows());
        tensor.row<int32_t>(0)[rank] = turn;
        collectives->all_gather(tensor, Split::by_rows());
        EXPECT_EQ(std::count(tensor.row<int32_t>(0), tensor.row<int32_t>(0) + kRanks, turn), kRanks);
      }
    });
  }
}

TEST_F(ShmCollectives, AnAbsentRankIsNamedAlsoByThoseThatWaitForItAtSecondHand) {
  std::vector<std::jthread> ranks;
  ranks.reserve(19);
  std::atomic<int> named = 0;
  for (int rank = 0; rank < 19; ++rank) {
    ranks.emplace_back([&, rank] {
      try {
        join(rank, 1s, 20)->all_gather({}, Split::by_rows());
      } catch (const PeerTimeout& timeout) {
        named += std::string_view(timeout.what()).starts_with("rank 19 ") ? 1 : 0;
      }
    });
  }
  ranks.clear();
  EXPECT_EQ(named, 19);
}

TEST_F(ShmCollectives, ARankThatStaysAwayIsNamed) {
  for (const int rank : {0, 1}) {
    const auto collectives = join(rank, 5ms);
    EXPECT_THAT([&] { collectives->all_gather({}, Split::by_rows()); },
                testing::ThrowsMessage<PeerTimeout>(testing::HasSubstr(rank == 0 ? "rank 1" : "rank 2")));
  }
}

TEST_F(ShmCollectives, TimeSpentSuspendedIsNotHeldAgainstARank) {
  test::Forked server([&] {
    const auto exchange = [&](int rank) { join(rank, 4s)->all_gather({}, Split::by_rows()); };
    const std::jthread first(exchange, 0), second(exchange, 1);
    std::this_thread::sleep_for(100ms);
    std::raise(SIGSTOP);
    std::this_thread::sleep_for(100ms);
    exchange(2);
    return true;
  });
  server.continue_after(4s);
  EXPECT_TRUE(server.succeeded());
}

}  // namespace
}  // namespace baton
