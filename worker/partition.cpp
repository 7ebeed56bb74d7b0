#include "worker/partition.h"

#include <algorithm>

#include "common/errors.h"

namespace baton {
namespace {

// A cache line of float32 results, and a whole number of any kernel's lanes.
constexpr int kRowUnit = 16;

Range rows_of(int total, int ranks, int rank) {
  const Range share = even_share(ceil_div(total, kRowUnit), ranks, rank) * kRowUnit;
  return {std::min(share.begin, total), std::min(share.end, total)};
}

}  // namespace

Partition::Partition(const ModelSpec& spec, int ranks, bool may_sum, bool expert_parallel)
    : whole_experts(expert_parallel && ranks > 1) {
  BATON_CHECK(1 <= ranks && ranks <= spec.heads);
  const int group = spec.heads / spec.kv_heads;
  for (int rank = 0; rank < ranks; ++rank) {
    const Range own = even_share(spec.heads, ranks, rank);
    heads.push_back(own);
    kv_heads.push_back({own.begin / group, ceil_div(own.end, group)});
    attention.push_back(own * spec.head_dim);
    hidden.push_back(rows_of(spec.hidden_size, ranks, rank));
    intermediate.push_back(rows_of(spec.intermediate_size, ranks, rank));
    vocabulary.push_back(rows_of(spec.vocab_size, ranks, rank));
    const ExpertsSpec& mixture = spec.experts;
    experts.push_back(whole_experts ? even_share(mixture.count, ranks, rank) : Range{0, mixture.count});
    expert_intermediate.push_back(whole_experts ? Range{0, mixture.intermediate_size}
                                                : rows_of(mixture.intermediate_size, ranks, rank));
    shared_intermediate.push_back(rows_of(mixture.shared_size, ranks, rank));
  }
  const auto all_have_inputs = [](const std::vector<Range>& shares) {
    return shares.back().end == 0 || std::ranges::none_of(shares, &Range::empty);
  };
  summed = may_sum && ranks > 1 && all_have_inputs(intermediate) && all_have_inputs(expert_intermediate) &&
           all_have_inputs(shared_intermediate);
}

}  // namespace baton
