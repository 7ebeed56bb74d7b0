#include "engine/limits.h"

#include <algorithm>

#include "engine/steering/steering_check.h"

namespace baton {
namespace {

Batching batching_named(const std::string& name) {
  return name == "static"     ? Batching::kStatic
         : name == "inflight" ? Batching::kInflight
                              : Batching::kInflightFused;
}

}  // namespace

SchedulerLimits scheduler_limits(const Config& config, const WorkerInfo& workers, int vocabulary) {
  const bool guaranteed = config.scheduler.capacity_policy == "guaranteed_no_evict";
  const int64_t row_bytes = int64_t{sizeof(float)} * std::max(vocabulary, 1);
  return {.pool = {.blocks = workers.blocks, .block_size = config.cache.block_size},
          .prefix_caching = config.cache.enable_prefix_caching,
          .swap_blocks = workers.swap_blocks,
          .max_sequences = config.scheduler.max_num_seqs,
          .max_rows = config.scheduler.step_token_limit(),
          .max_prompt_rows = config.scheduler.max_num_batched_tokens.value_or(workers.prefill_chunk),
          .epoch = workers.pool.epoch,
          .capacity = guaranteed ? CapacityPolicy::kGuaranteedNoEvict : CapacityPolicy::kMaxUtilization,
          .batching = batching_named(config.scheduler.batching),
          .max_logit_rows = static_cast<int>(std::max<int64_t>(kMaxStepLogitBytes / row_bytes, 1))};
}

RequestLimits request_limits(const Config& config, const ServedModel& model,
                             const SchedulerLimits& scheduling) {
  RequestLimits limits{.max_model_len = scheduling.pool.longest_sequence(model.max_model_len),
                       .vocabulary = model.spec.vocab_size,
                       .max_logprobs = config.model.max_logprobs,
                       .embedding_size = model.pooling ? model.spec.hidden_size : 0,
                       .raw_logprobs = config.model.logprobs_mode == "raw_logprobs"};
  if (scheduling.capacity == CapacityPolicy::kGuaranteedNoEvict)
    limits.guarantee = {scheduling.pool, scheduling.seats()};
  return limits;
}

MaskLimits mask_limits(const OutputFormConfig& config) {
  const std::chrono::duration<double> timeout(config.grammar_timeout_seconds);
  return {.fatal = std::chrono::duration_cast<Clock::duration>(timeout)};
}

}  // namespace baton
