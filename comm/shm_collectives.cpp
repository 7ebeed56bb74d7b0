// The region holds a counter for each rank, then two slots that exchanges use in turn. A rank that writes
// exchange n + 2 has passed barrier n + 1, which every rank enters only once it is done reading exchange n.
//
// The barrier goes in rounds. In each, a rank writes its own counter and waits for at most 7 others, so after
// k rounds it has heard, at first or second hand, from 8^k ranks.
#include "comm/shm_collectives.h"

#include <algorithm>

#include "common/errors.h"
#include "common/futex.h"

namespace baton {
namespace {

constexpr size_t kPage = 4096;
constexpr int kLineBytes = 64;
// Ranks wait for each other for about as long as their shares differ. Sleeping through that costs more.
constexpr std::chrono::microseconds kSpin{2000};
constexpr int kTimeoutParts = 8;
constexpr int kRadix = 8;

size_t header_bytes(int ranks) { return round_up(ranks * sizeof(Futex), kPage); }

class ShmCollectives final : public Collectives {
 public:
  ShmCollectives(std::span<std::byte> region, int rank, int ranks, std::chrono::milliseconds timeout)
      : arrivals_(reinterpret_cast<Futex*>(region.data()), ranks),
        slots_(region.subspan(header_bytes(ranks))),
        rank_(rank),
        timeout_(timeout) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(arrivals_.size()); }

  Tensor stage(Device& device, DType dtype, int rows, int cols, Split split) override {
    BATON_CHECK(!split.summed);
    const size_t slot_bytes = slots_.size() / 2 / kLineBytes * kLineBytes;
    BATON_CHECK(rows * padded_row_bytes(dtype, cols) <= slot_bytes);
    const auto stride = static_cast<int64_t>(padded_row_bytes(dtype, cols) / size_of(dtype));
    return {&device, slots_.data() + exchanges_ % 2 * slot_bytes, dtype, rows, cols, stride};
  }

  void all_gather(const Tensor&, Split) override {
    const uint32_t first_round = rounds_ + 1;
    for (int stride = 1; stride < size(); stride *= kRadix) {
      arrivals_[rank_].store(++rounds_);
      for (int distance = stride; distance < std::min(size(), stride * kRadix); distance += stride)
        await_round((rank_ + distance) % size(), first_round);
    }
    ++exchanges_;
  }

 private:
  static bool is_before(uint32_t round, uint32_t other) { return static_cast<int32_t>(round - other) < 0; }

  // The clock runs on while a whole server is suspended. Waiting in parts, that uses up only one of them.
  void await_round(int other, uint32_t first_round) const {
    int parts = 0;
    for (uint32_t seen = 0; is_before(seen = arrivals_[other].load(), rounds_);) {
      const Deadline deadline = Clock::now() + Clock::duration(timeout_) / kTimeoutParts;
      if (arrivals_[other].wait_while(seen, kSpin, deadline) || ++parts < kTimeoutParts) continue;
      // That rank may itself be waiting.
      const auto absent = std::ranges::find_if(
          arrivals_, [&](const Futex& rounds) { return is_before(rounds.load(), first_round); });
      throw PeerTimeout(fmt::format("rank {} did not join an exchange within {} ms",
                                    absent == arrivals_.end() ? other : absent - arrivals_.begin(),
                                    timeout_.count()));
    }
  }

  std::span<Futex> arrivals_;  // by rank, the rounds that it has entered
  std::span<std::byte> slots_;
  int rank_;
  std::chrono::milliseconds timeout_;
  uint32_t exchanges_ = 0, rounds_ = 0;
};

}  // namespace

size_t shm_collectives_bytes(int ranks, size_t tensor_bytes) {
  return header_bytes(ranks) + 2 * round_up(tensor_bytes, kPage);
}

std::unique_ptr<Collectives> make_shm_collectives(std::span<std::byte> region, int rank, int ranks,
                                                  std::chrono::milliseconds timeout) {
  BATON_CHECK(0 <= rank && rank < ranks && region.size() > header_bytes(ranks));
  return std::make_unique<ShmCollectives>(region, rank, ranks, timeout);
}

}  // namespace baton
