#include "engine/speculation/ngram_index.h"

#include <algorithm>
#include <bit>

namespace baton {

template <class Visit>
void NgramIndex::for_each_slot(int end, Visit visit) {
  uint64_t hash = 0;
  for (int n = 1; n <= std::min(longest_, end); ++n) {
    hash = (std::rotl(hash, 23) + tokens_[end - n] + 1) * 0x9E3779B97F4A7C15;
    if (n >= shortest_) visit(n, ends_[(hash >> 32) & (ends_.size() - 1)]);
  }
}

int NgramIndex::common_length(int end) const {
  int length = 0;
  while (length < std::min(end, kLongestMatch) && tokens_[end - 1 - length] == tokens_[size() - 1 - length])
    ++length;
  return length;
}

// The table stays at most half full.
void NgramIndex::grow() {
  const size_t wanted = 2 * (tokens_.size() + 64) * (longest_ - shortest_ + 1);
  if (ends_.size() >= wanted) return;
  ends_.assign(std::bit_ceil(wanted), 0);
  for (int end = 1; end <= size(); ++end) for_each_slot(end, [end](int, int32_t& slot) { slot = end; });
}

void NgramIndex::append(Token token) {
  grow();
  const bool continued = matched_ > 0 && tokens_[follower_] == token;
  matched_ = continued ? std::min(matched_ + 1, kLongestMatch) : 0;
  ++follower_;
  tokens_.push_back(token);
  for_each_slot(size(), [this](int n, int32_t& slot) {
    // Both n-grams that share a slot may end here.
    const int length = slot < size() && matched_ < kLongestMatch ? common_length(slot) : 0;
    if (length >= n && length > matched_) {
      matched_ = length;
      follower_ = slot;
    }
    slot = size();
  });
}

}  // namespace baton
