#include "worker/calibration.h"

#include <cmath>
#include <numeric>

#include "kernels/experts.h"
#include "kernels/noise.h"
#include "worker/batch.h"
#include "worker/kv_pool.h"
#include "worker/sampler.h"

namespace baton {
namespace {

constexpr int kTokens = 64;

// Low ids are the common tokens of most vocabularies, so they get more than their share.
WorkerSequence make_sequence(int vocabulary) {
  WorkerSequence sequence;
  for (int i = 0; i < kTokens; ++i) {
    const uint64_t random = counter_hash(0, i);
    sequence.tokens.push_back(static_cast<Token>(random % vocabulary >> (random >> 60) / 3));
  }
  sequence.prompt_length = kTokens;
  sequence.blocks = {BlockId{0}};
  return sequence;
}

// Each row counts alike, however large it is: the first token's can be a thousand times the others.
void add_rows(const Tensor& x, std::vector<double>& energy) {
  const std::vector<float> values = read_values(x);
  energy.resize(x.cols);
  for (size_t first = 0; first < values.size(); first += x.cols) {
    const std::span row(&values[first], x.cols);
    double squares = 0;
    for (const double value : row) squares += value * value;
    if (!std::isnormal(squares)) continue;
    const double factor = x.cols / (squares * kTokens);
    for (int i = 0; i < x.cols; ++i) energy[i] += factor * row[i] * row[i];
  }
}

// All of a layer's experts read the same kind of row, so each learns from every token. What an expert makes
// of it is its own, and it sees only a few tokens: those count as far as they outnumber kDoubt even rows.
class ExpertEnergies {
 public:
  explicit ExpertEnergies(InputEnergies& energies) : energies_(energies) {}

  void add(const ExpertMatmul& op) {
    const ExpertMatrices& weights = op.weights;
    if (weights.first.outputs == 0) return;
    if (op.gather) {
      std::vector<double>& energy = energies_[weights.first.data];
      add_rows(op.x, energy);
      for (int expert = weights.held.begin + 1; expert < weights.held.end; ++expert)
        energies_[weights.of(expert).data] = energy;
      return;
    }
    std::vector<int32_t> starts(op.routes.starts.cols);
    op.x.device->download(op.routes.starts, starts.data());
    for (int expert = weights.held.begin; expert < weights.held.end; ++expert) {
      const Range visits{starts[expert], starts[expert + 1]};
      if (visits.empty()) continue;
      add_rows(op.x.slice_rows(visits), energies_[weights.of(expert).data]);
      visits_[weights.of(expert).data] += visits.size();
    }
  }

  void finish() {
    for (const auto& [matrix, visits] : visits_) {
      for (double& energy : energies_[matrix]) energy = (energy * kTokens + kDoubt) / (visits + kDoubt);
    }
  }

 private:
  static constexpr int kDoubt = 8;

  InputEnergies& energies_;
  std::map<const std::byte*, int> visits_;
};

}  // namespace

InputEnergies measure_inputs(const ModelForCausalLM& model, Collectives& ranks, const Config& config,
                             const std::function<void()>& progress) {
  Device& device = model.parameters().device();
  // The ranks' exchange has room for no more than a step's rows, and a sampler's turn of logits.
  const int rows =
      std::min({kTokens, config.scheduler.step_token_limit(), Sampler::rows_at_once(config.device)});
  Config small;
  small.model.max_model_len = small.cache.block_size = kTokens;
  small.scheduler.max_num_batched_tokens = rows;
  BatchBuilder batches(device, model.spec(), small);
  KvPool pool(device, model.cache_layers(), kTokens);
  pool.allocate(1);
  ActivationArena arena(device, device.activation_type(model.parameters().dtype()), rows);
  const BatchInputs no_rows;
  ForwardPass plan(device, ranks, arena, no_rows, pool.layers(), {});
  model.forward(plan);
  arena.commit();

  InputEnergies energies;
  ExpertEnergies experts(energies);
  WorkerSequence sequence = make_sequence(model.spec().vocab_size);
  for (int start = 0; start < kTokens; start += rows) {
    const int count = std::min(rows, kTokens - start);
    const Run run{.start = start, .count = count, .hidden_rows = count};
    const Batch batch = batches.build({&run, 1}, std::array{&sequence}, pool.blocks(), std::nullopt);
    ForwardPass pass(device, ranks, arena, batch.inputs, pool.layers(), progress);
    pass.watch_products([&](const Matmul& op) { add_rows(op.x, energies[op.weights.data]); });
    pass.watch_experts([&](const ExpertMatmul& op) { experts.add(op); });
    const Activation hidden = model.forward(pass);
    const Tensor last =
        model.spec().headless ? Tensor(hidden) : pass.join_ranks(model.compute_logits(pass, hidden));
    read_values(last.slice_rows({0, 1}));  // waits for the device
  }
  experts.finish();
  return energies;
}

}  // namespace baton
