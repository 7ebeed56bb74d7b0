// A worker's record of the sequences that it runs. Steps say only what has changed in it.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "comm/step.h"

namespace baton {

struct WorkerSequence : Admission {
  std::vector<BlockId> blocks;
  std::vector<uint32_t> allowed;  // sampling.allowed_tokens, a bit for each token
  /// Set while the token after `tokens` is known only to the device: its row of BatchInputs::sampled.
  std::optional<int> awaited;
  std::vector<double> hidden_sum;  // see Run::sum_hidden
  int drafted = 0;                 // leading positions whose drafter KV is known to suit it; see DraftLedger

  int length() const { return static_cast<int>(tokens.size()) + (awaited ? 1 : 0); }
};

class WorkerSequences {
 public:
  /// Applies the step's releases, admissions and new blocks, and returns the sequence of each of its runs.
  /// Those outlast the next update, which may come before the step has ended.
  std::vector<WorkerSequence*> update(const StepRequest& step);

 private:
  using Map = std::unordered_map<SequenceId, WorkerSequence>;

  Map by_id_;
  std::vector<Map::node_type> just_released_;
};

}  // namespace baton
