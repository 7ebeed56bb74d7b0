#include "worker/decode_graphs.h"

#include <algorithm>
#include <utility>

#include "common/log.h"

namespace baton {

std::vector<int> graph_sizes(const Config& config) {
  if (!config.graph.use_cudagraph) return {};
  std::vector<int> sizes = config.graph.capture_sizes;
  if (sizes.empty()) {
    for (int size = 1; size <= 1024; size += std::min(size, size < 128 ? 8 : size < 256 ? 16 : 32)) {
      sizes.push_back(size);
    }
  }
  const int largest = std::min(config.scheduler.max_num_seqs, config.scheduler.step_token_limit());
  for (int& size : sizes) size = std::min(size, largest);
  std::ranges::sort(sizes);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

DecodeGraphs::DecodeGraphs(Device& device, const Config& config) : device_(device) {
  if (!device.has_graphs()) return;
  for (const int size : graph_sizes(config)) sizes_.try_emplace(size);
}

std::optional<int> DecodeGraphs::rows_for(std::span<const Run> runs) const {
  int rows = 0;
  for (const Run& run : runs) {
    if (run.count > 1) return std::nullopt;
    rows += 1 + static_cast<int>(run.drafts.size());
  }
  const auto size = sizes_.lower_bound(rows);
  return size == sizes_.end() ? std::nullopt : std::optional(size->first);
}

void DecodeGraphs::forget() {
  for (auto& [rows, size] : sizes_) size = {};
}

Activation DecodeGraphs::run(int rows, ActivationArena& arena, const std::function<Activation()>& forward) {
  Size& size = sizes_.at(rows);
  if (!std::exchange(size.has_run, true)) return forward();
  if (!size.graph) {
    size.graph = device_.record([&] { size.result = forward(); });
    log::debug("recorded a graph for batches of {}", rows);
  }
  size.graph->replay();
  return arena.retake(size.result);
}

}  // namespace baton
