#include "kernels/cpu/weight_stream.h"

namespace baton::cpu {
namespace {

constexpr size_t kMostRemembered = 1 << 16;
constexpr int64_t kIdleBytes = 512 << 10;  // fits a second-level cache

uintptr_t address_of(const WeightStreams::Pieces& pieces, int piece) {
  return reinterpret_cast<uintptr_t>(pieces.first) + piece * pieces.bytes;
}

}  // namespace

void WeightStreams::begin(const Pieces& pieces) {
  if (following_.first != pieces.first || following_.count != pieces.count) {
    if (successors_.size() >= kMostRemembered) successors_.clear();
    successors_[current_.first] = pieces;
  }
  current_ = pieces;
  const auto found = successors_.find(pieces.first);
  following_ = found == successors_.end() ? Pieces() : found->second;
}

Range WeightStreams::share_of(const Pieces& pieces, int thread) const {
  return thread < shares(pieces) ? even_share(pieces.count, shares(pieces), thread) : Range();
}

Range WeightStreams::run_of(int item) const {
  const Range share = share_of(current_, item / kRuns);
  const int run = item % kRuns;
  return {share.end - (share.size() >> run), share.end - (run + 1 < kRuns ? share.size() >> (run + 1) : 0)};
}

WeightStream& WeightStreams::stream_for(int owner, Range run, int thread, int64_t lead) {
  auto& [own, stolen] = threads_[thread];
  const uintptr_t address = address_of(current_, run.begin);
  if (owner != thread) {
    stolen = {address, address_of(current_, run.end)};
    stolen.advance(std::min(lead, run.size() * current_.bytes));
    return stolen;
  }
  const Range share = share_of(current_, thread);
  if (run.begin != share.begin) return own;
  const bool foreseen = own.then_ == address && own.end_ == UINTPTR_MAX;
  const int64_t ahead = foreseen ? own.lead_on(address) : 0;
  if (!foreseen) own = {address, address_of(current_, share.end)};
  const Range next = share_of(following_, thread);
  own.end_ = address_of(current_, share.end);
  own.then_ = next.empty() ? 0 : address_of(following_, next.begin);
  pool_.prefetch_when_idle(thread, own.then_ + WeightStream::kLead,
                           own.then_ + std::min(kIdleBytes, next.size() * following_.bytes));
  own.advance(lead - ahead);
  return own;
}

}  // namespace baton::cpu
