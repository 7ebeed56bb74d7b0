// One rank's share of a model, with its KV pool: all that a worker needs to run steps.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "comm/collectives.h"
#include "comm/step.h"
#include "common/config.h"
#include "worker/model_spec.h"

namespace baton {

class ModelForCausalLM;
struct WeightOrder;
struct WeightReport;

/// What the engine has settled for one worker before starting it.
struct RunnerSetup {
  Config config;                 // checked, with model.max_model_len set
  std::filesystem::path folder;  // the checkpoint, already downloaded
  int sampled_vocabulary = 0;    // the tokenizer's size: higher ids are never sampled or listed
  int threads = 1;               // this rank's compute threads
  int64_t memory_budget = 0;     // what this rank's weights, activations and KV may take on a CPU
  std::vector<int> cores;        // one for each compute thread to keep to; empty: they are not pinned
  int host = 0;                  // equal for the ranks that share one
};

/// What a rank knows once it is loaded.
struct RunnerProfile {
  int blocks = 0;               // the KV pool that this rank can hold; the engine takes the least
  int swap_blocks = 0;          // likewise, for --swap-space
  int prefill_chunk = 0;        // prompt tokens that keep a step near 0.25 s
  uint64_t weights_digest = 0;  // summed over the ranks, a hash of the weights that no split changes
  std::string numerics;         // all else that decides the bits; equal on every rank
  std::string weights_dtype;
};

/// How a running step reaches the process around it.
struct StepHooks {
  std::function<void()> progress;          // called after each exchange
  std::function<StepMasks()> await_masks;  // called once, after the forward pass, if a run is masked
  /// The step that execute_model will get next, if it has arrived. A runner that waits for its device may
  /// queue that step's forward pass meanwhile. It is called only after await_masks.
  std::function<const StepRequest*()> peek_next;
  /// Called before the forward pass if a masked run has guesses. See ModelRunnerOutput::preview.
  std::function<void(const ModelRunnerOutput&)> send_preview;
};

/// Call load_model, profile_run and initialize_cache once, in that order, then execute_model for each step.
class ModelRunnerBase {
 public:
  virtual ~ModelRunnerBase() = default;

  /// Throws InputError for a bad checkpoint, or one too large for the memory budget. Calls `progress`, from
  /// any of the rank's threads, as it goes.
  virtual void load_model(const std::function<void()>& progress) = 0;
  virtual ModelForCausalLM& get_model() = 0;

  /// Sizes the KV pool from what the weights and the largest step leave of the budget. Throws InputError,
  /// stating the bytes needed and available, when the pool that was asked for cannot fit.
  virtual RunnerProfile profile_run() = 0;
  virtual void initialize_cache(int blocks) = 0;
  /// With a splitwise role, before the first step: listens for other instances' ranks. Returns the pool, with
  /// this rank as its only one. `report` is called from any thread. Throws InputError.
  virtual PoolDescription open_to_peers(uint64_t epoch, std::function<void(TransferReport)> report) = 0;

  /// Every rank runs every step. Only rank 0's output is complete. Throws PeerTimeout or DeviceError.
  virtual ModelRunnerOutput execute_model(const StepRequest& step, const StepHooks& hooks) = 0;
  /// Between steps, with LoadConfig::dynamic. Work may go on after it returns, and `report` from any thread.
  virtual void execute_order(const WeightOrder& /*order*/,
                             const std::function<void(const WeightReport&)>& /*report*/) {}
};

/// Opens the device and checks its kernels. `collectives` are the hosts', and must outlive the runner.
std::unique_ptr<ModelRunnerBase> make_model_runner(const RunnerSetup& setup, Collectives& collectives);

/// The largest tensor that the ranks exchange, in bytes.
size_t largest_exchange_bytes(const ModelSpec& spec, const Config& config);

}  // namespace baton
