// Each host has its own copy of the tensor. Its ranks write their parts and meet; its first rank trades the
// host's parts for all others, and writes those in; they meet again. So a part crosses to each host once.
#include "comm/spread_collectives.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "comm/shm_collectives.h"
#include "common/errors.h"

namespace baton {
namespace {

size_t barrier_bytes(int ranks) { return shm_collectives_bytes(ranks, 1); }

size_t whole_bytes(const Tensor& tensor) { return tensor.rows * tensor.stride * size_of(tensor.dtype); }

/// The ranks of each host, in the order of the first of them.
std::vector<std::vector<int>> ranks_by_host(std::span<const int> hosts) {
  std::vector<std::vector<int>> groups;
  for (int rank = 0; rank < std::ssize(hosts); ++rank) {
    auto group = std::ranges::find(groups, hosts[rank], [&](const auto& ranks) { return hosts[ranks[0]]; });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(rank);
  }
  return groups;
}

class SpreadCollectives final : public Collectives {
 public:
  SpreadCollectives(std::span<std::byte> region, int rank, std::span<const int> hosts, ProcessGroup* firsts,
                    std::chrono::milliseconds timeout)
      : rank_(rank),
        size_(static_cast<int>(hosts.size())),
        hosts_(ranks_by_host(hosts)),
        firsts_(firsts),
        timeout_(timeout) {
    const auto seat = static_cast<int>(std::ranges::count(hosts.first(rank), hosts[rank]));
    const auto seats = static_cast<int>(std::ranges::count(hosts, hosts[rank]));
    BATON_CHECK((seat == 0) == (firsts != nullptr));
    barrier_ = make_shm_collectives(region.first(barrier_bytes(seats)), seat, seats, timeout);
    host_ = make_shm_collectives(region.subspan(barrier_bytes(seats)), seat, seats, timeout);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Tensor stage(Device& device, DType dtype, int rows, int cols, Split split) override {
    const Tensor staged = host_->stage(device, dtype, rows, cols, split);
    if (split.columns.empty()) {  // nobody knows whose a row is, so the others' must be zero
      if (firsts_ != nullptr) std::memset(staged.data, 0, whole_bytes(staged));
      meet(*barrier_, staged, split);
    }
    return staged;
  }

  void all_gather(const Tensor& staged, Split split) override {
    meet(*host_, staged, split);
    if (firsts_ != nullptr && whole_bytes(staged) > 0)
      split.columns.empty() ? overlay_rows(staged) : trade_columns(staged, split.columns);
    meet(*barrier_, staged, split);
  }

 private:
  void meet(Collectives& ranks, const Tensor& staged, Split split) const {
    try {
      ranks.all_gather(staged, split);
    } catch (const PeerTimeout&) {  // which counts only this host's ranks
      throw PeerTimeout(fmt::format("another rank did not join an exchange within {} ms", timeout_.count()));
    }
  }

  void trade_columns(const Tensor& staged, std::span<const Range> columns) {
    std::vector<size_t> sizes;
    for (const std::vector<int>& ranks : hosts_) {
      size_t& bytes = sizes.emplace_back();
      for (const int rank : ranks) bytes += size_of(staged.dtype) * staged.rows * columns[rank].size();
    }
    // Between the tensor and the host's part, in which each rank's rows lie end to end.
    const auto copy = [&](int host, bool outward) {
      std::byte* packed = parts_.data() + std::reduce(sizes.begin(), sizes.begin() + host);
      for (const int rank : hosts_[host]) {
        const Tensor share = staged.slice_cols(columns[rank]);
        const size_t bytes = size_of(share.dtype) * share.cols;
        for (int row = 0; row < share.rows; ++row, packed += bytes) {
          std::byte* place = share.slice_rows({row, row + 1}).data;
          std::memcpy(outward ? packed : place, outward ? place : packed, bytes);
        }
      }
    };
    make_room(std::reduce(sizes.begin(), sizes.end()));
    copy(firsts_->rank(), true);
    firsts_->all_gather(parts_.data(), sizes, timeout_);
    for (int host = 0; host < firsts_->size(); ++host) {
      if (host != firsts_->rank()) copy(host, false);
    }
  }

  void overlay_rows(const Tensor& staged) {
    const size_t bytes = whole_bytes(staged);
    make_room(bytes * hosts_.size());
    std::memcpy(&parts_[bytes * firsts_->rank()], staged.data, bytes);
    firsts_->all_gather(parts_.data(), std::vector(hosts_.size(), bytes), timeout_);
    for (size_t host = 0; host < hosts_.size(); ++host)
      std::transform(staged.data, staged.data + bytes, &parts_[bytes * host], staged.data, std::bit_or());
  }

  void make_room(size_t bytes) { parts_.resize(std::max(parts_.size(), bytes)); }

  int rank_, size_;
  std::vector<std::vector<int>> hosts_;
  ProcessGroup* firsts_;  // null unless this rank is the first of its host
  std::chrono::milliseconds timeout_;
  // Two, since each meeting of `host_` moves on to its other slot.
  std::unique_ptr<Collectives> host_, barrier_;
  std::vector<std::byte> parts_;
};

}  // namespace

size_t spread_collectives_bytes(int ranks, size_t tensor_bytes) {
  return barrier_bytes(ranks) + shm_collectives_bytes(ranks, tensor_bytes);
}

std::unique_ptr<Collectives> make_spread_collectives(std::span<std::byte> region, int rank,
                                                     std::span<const int> hosts, ProcessGroup* firsts,
                                                     std::chrono::milliseconds timeout) {
  if (std::ranges::count(hosts, hosts[rank]) == std::ssize(hosts))
    return make_shm_collectives(region, rank, static_cast<int>(hosts.size()), timeout);
  return std::make_unique<SpreadCollectives>(region, rank, hosts, firsts, timeout);
}

}  // namespace baton
