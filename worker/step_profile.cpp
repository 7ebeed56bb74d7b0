#include "worker/step_profile.h"

#include <algorithm>

#include "comm/step.h"
#include "common/json.h"
#include "common/log.h"
#include "kernels/attention.h"
#include "kernels/experts.h"
#include "worker/footprint.h"
#include "worker/parameters.h"

namespace baton {
namespace {

/// "q_proj" for "model.layers.3.self_attn.q_proj.weight". The only product with an embedding is a tied head.
std::string_view layer_name(std::string_view tensor) {
  tensor = tensor.substr(0, tensor.rfind('.'));
  tensor.remove_prefix(tensor.rfind('.') + 1);
  return tensor == "embed_tokens" ? "lm_head" : tensor;
}

}  // namespace

StepProfile::StepProfile(const Parameters& parameters) : device_(parameters.device()) {
  if (device_.own_memory()) nothing_ = device_.allocate(sizeof(float), Commit::kNow);
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.matrix == nullptr || parameter.matrix->outputs == 0) continue;
    Product& product = products_[parameter.matrix->data];
    (product.name += product.name.empty() ? "" : ", ") += layer_name(parameter.source.name);
    product.bytes = static_cast<int64_t>(device_.packed_bytes(*parameter.matrix));
  }
}

void StepProfile::begin_step(const StepRequest& step) {
  step_ = &step;
  lap(kBetweenSteps);
}

void StepProfile::end_step() {
  prepared();
  if (step_->runs.empty()) return;  // its time goes to the next step
  int64_t rows = 0;
  for (const Run& run : step_->runs) rows += run.count + std::ssize(run.drafts) + run.guesses;
  Json::Object parts;
  for (const auto& [name, time, work] : parts_)
    parts.emplace_back(name, Json::Array{time.count(), work.bytes, work.operations});
  const Json record = Json::Object{{"rows", rows}, {"sequences", step_->runs.size()}, {"parts", parts}};
  log::info("{}{}", kLogPrefix, record.dump());
  parts_.clear();
  last_ = std::chrono::steady_clock::now();
}

void StepProfile::ran(const Matmul& op) {
  const PackedMatrix& weights = op.weights;
  const auto found = products_.find(weights.data);
  if (weights.outputs == 0 || found == products_.end()) return prepared();
  Work& work = lap_device(found->second.name);
  work.bytes += found->second.bytes;
  work.operations += int64_t{weights.gated ? 4 : 2} * op.x.rows * weights.outputs * weights.inputs;
}

void StepProfile::ran(const Attention& op) {
  Work& work = lap_device("attention");
  const KvLayer& cache = op.cache;
  for (const Run& run : step_->runs) {
    const Range rows{run.start, run.start + run.count + static_cast<int>(run.drafts.size()) + run.guesses};
    work.bytes +=
        positions_read(rows, cache.window) * static_cast<int64_t>(cache.block_bytes()) / cache.block_size;
    work.operations += 4 * pairs_attended(rows, cache.window) * op.out.cols;
  }
}

void StepProfile::ran(const RouteTokens& op) {
  Work& work = lap_device("routing");
  work.bytes += static_cast<int64_t>(device_.packed_bytes(op.router));
  work.operations += int64_t{2} * op.x.rows * op.router.outputs * op.router.inputs;
}

void StepProfile::ran(const ExpertMatmul& op) {
  const PackedMatrix& weights = op.weights.first;
  Work& work = lap_device(weights.gated ? "experts' gate, up" : "experts' down");
  if (op.out.rows == 0 || weights.outputs == 0) return;
  std::vector<int32_t> starts(op.routes.starts.cols);
  device_.download(op.routes.starts, starts.data());
  const auto bytes = static_cast<int64_t>(device_.packed_bytes(weights));
  for (int expert = op.weights.held.begin; expert < op.weights.held.end; ++expert) {
    const int visits = starts[expert + 1] - starts[expert];
    work.bytes += visits > 0 ? bytes : 0;
    work.operations += int64_t{weights.gated ? 4 : 2} * visits * weights.outputs * weights.inputs;
  }
}

StepProfile::Work& StepProfile::lap(std::string_view name) {
  auto part = std::ranges::find(parts_, name, &Part::name);
  if (part == parts_.end()) part = parts_.insert(part, {.name = name});
  const auto now = std::chrono::steady_clock::now();
  part->time += now - last_;
  last_ = now;
  return part->work;
}

StepProfile::Work& StepProfile::lap_device(std::string_view name) {
  if (nothing_) device_.begin_download({.device = &device_, .data = nothing_.get(), .cols = 1})->wait({});
  return lap(name);
}

}  // namespace baton
