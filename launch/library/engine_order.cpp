#include "launch/library/engine_order.h"

#include <array>
#include <charconv>

#include "common/errors.h"
#include "engine/request_check.h"

namespace baton {
namespace {

void read_cache(const executor::KvCacheConfig& asked, CacheConfig& cache) {
  const float fraction = asked.free_gpu_memory_fraction.value_or(0.9F);
  if (!(fraction > 0 && fraction <= 1))
    reject("free_gpu_memory_fraction is {}; expected above 0 and at most 1", fraction);
  if (asked.max_tokens.value_or(1) < 1)
    reject("the KV cache's max_tokens is {}; expected 1 or more", *asked.max_tokens);
  if (asked.sink_token_length.value_or(0) != 0)
    reject("sink_token_length is {}, but attention sinks are not supported", *asked.sink_token_length);
  cache.free_memory_fraction = as_written(fraction);
  cache.max_tokens = asked.max_tokens;
  cache.enable_prefix_caching = asked.enable_block_reuse;
  cache.swap_space_gb = static_cast<double>(asked.host_cache_size.value_or(0)) / (1 << 30);
}

/// The engine would otherwise prefer the share of free memory.
bool sets_memory_utilization(std::string flag) {
  std::ranges::replace(flag, '_', '-');
  return flag.starts_with("--gpu-memory-utilization");
}

}  // namespace

double as_written(float value) {
  std::array<char, 32> text{};
  double wide = value;
  std::from_chars(text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr, wide);
  return wide;
}

executor::ExecutorConfig as_executor_config(TrtGptModelType type, const TrtGptModelOptionalParams& params) {
  const KvCacheConfig& cache = params.kv_cache_config;
  return {.max_beam_width = params.max_beam_width,
          .scheduler_config = params.scheduler_config,
          .kv_cache_config = {.enable_block_reuse = cache.enable_block_reuse,
                              .max_tokens = cache.max_tokens,
                              .max_attention_window = cache.max_attention_window,
                              .sink_token_length = cache.sink_token_length,
                              .free_gpu_memory_fraction = cache.free_gpu_memory_fraction},
          .batching_type = type == TrtGptModelType::kV1 ? executor::BatchingType::kStatic
                                                        : executor::BatchingType::kInflight,
          .parallel_config = executor::ParallelConfig{.device_ids = params.device_ids},
          .flags = params.flags};
}

EngineOrder make_engine_order(const std::string& model, const executor::ExecutorConfig& options,
                              const Ranks& ranks) {
  if (options.max_beam_width < 1 || options.max_beam_width > kMaxChoices)
    reject("max_beam_width is {}; expected 1 to {}", options.max_beam_width, kMaxChoices);
  EngineOrder order{.model = model, .flags = options.flags, .cpus = ranks.cpus()};
  Config& config = order.defaults;
  read_cache(options.kv_cache_config, config.cache);
  if (std::ranges::any_of(options.flags, sets_memory_utilization)) config.cache.free_memory_fraction.reset();
  if (options.scheduler_config.capacity_scheduler_policy ==
      executor::CapacitySchedulerPolicy::kGuaranteedNoEvict)
    config.scheduler.capacity_policy = "guaranteed_no_evict";
  if (options.batching_type == executor::BatchingType::kStatic) config.scheduler.batching = "static";
  if (options.parallel_config)
    config.device.device_ids = options.parallel_config->device_ids.value_or(std::vector<int>());
  config.parallel.tensor_parallel_size = std::max<int>(ranks.size(), config.device.device_ids.size());
  return order;
}

void check_attention_window(const executor::KvCacheConfig& cache, const Engine& engine) {
  if (cache.max_attention_window.value_or(engine.max_model_len()) >= engine.max_model_len()) return;
  reject(
      "max_attention_window is {}, but only a model's own window is supported; leave it out, or lower "
      "--max-model-len from {}",
      *cache.max_attention_window, engine.max_model_len());
}

}  // namespace baton
