// The two ends of a model, split across the ranks by token.
#pragma once

#include <vector>

#include "kernels/rows.h"
#include "worker/layers/linear.h"
#include "worker/layers/rms_norm.h"

namespace baton {

/// The embedding and the output head. When they are tied, one matrix serves as both. A headless model
/// has only the embedding.
class Vocabulary {
 public:
  Vocabulary(const Scope& embedding, const Scope& head)
      : shares_(embedding.partition.vocabulary),
        first_token_(shares_[embedding.rank].begin),
        headless_(head.spec.headless),
        table_(embedding, embedding.spec.hidden_size, false, {table_slice(embedding, head)}, {},
               MatrixUse::kTable),
        head_(head.spec.tied_embeddings || head.spec.headless
                  ? table_
                  : Linear(head, head.spec.hidden_size, false, {head.share(shares_)})) {}

  /// Each row comes from the one rank that holds its token.
  Residual embed(ForwardPass& pass) const {
    const int rows = pass.inputs().rows, dim = table_.weights().inputs;
    const Shard found = pass.shard(pass.activation_type(), rows, dim, Split::by_rows());
    pass.run(Embed{pass.inputs().tokens, table_.weights(), first_token_, found.own()});
    Activation values = pass.scratch(rows, dim);
    pass.run(GatherRows{.x = pass.join_ranks(found), .out = values});
    return Residual(std::move(values));
  }

  Shard logits(ForwardPass& pass, const Tensor& hidden) const {
    BATON_CHECK(!headless_);
    return head_(pass, hidden, shares_, DType::kFloat32);
  }

 private:
  // A tied matrix is stored under either name, or both.
  static Slice table_slice(const Scope& embedding, const Scope& head) {
    Slice slice = embedding.share(embedding.partition.vocabulary);
    if (embedding.spec.tied_embeddings) slice.other_name = head.path;
    return slice;
  }

  const std::vector<Range>& shares_;
  int first_token_;
  bool headless_;
  Linear table_, head_;
};

}  // namespace baton
