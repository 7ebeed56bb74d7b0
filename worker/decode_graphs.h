// Forward passes of decode steps, recorded once for each batch size and then replayed.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>

#include "comm/step.h"
#include "common/config.h"
#include "worker/activation_arena.h"

namespace baton {

/// The batch sizes that get a graph, in rising order: the config's, or else 1, 2, 4 and then steps of 8 to
/// 128, of 16 to 256 and of 32 to 1024. One that is larger than any batch is cut down to the largest.
std::vector<int> graph_sizes(const Config& config);

class DecodeGraphs {
 public:
  DecodeGraphs(Device& device, const Config& config);

  /// The rows to pad the step to, if it can run as a graph. That takes one row for each run, and its drafts.
  std::optional<int> rows_for(std::span<const Run> runs) const;

  /// Does what `forward` does, which must be the same for the same `rows`. The first call for a size runs it
  /// as it is, which lets the device choose and load its kernels; the second records it.
  Activation run(int rows, ActivationArena& arena, const std::function<Activation()>& forward);
  /// Drops every graph. Call it before any memory that a pass uses is freed or exchanged.
  void forget();

 private:
  struct Size {
    bool has_run = false;
    std::unique_ptr<Graph> graph;
    Tensor result;
  };

  Device& device_;
  std::map<int, Size> sizes_;
};

}  // namespace baton
