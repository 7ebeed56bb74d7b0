#include "common/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <set>

#include "common/address.h"
#include "common/errors.h"
#include "common/observation.h"

namespace baton {
namespace {

void check_choice(std::string_view flag, std::string_view value,
                  std::initializer_list<std::string_view> choices) {
  if (std::ranges::find(choices, value) != choices.end()) return;
  reject("{} is '{}'; expected one of: {}", flag, value, fmt::join(choices, ", "));
}

/// An unset value passes.
void check_range(std::string_view flag, std::optional<int64_t> value, int64_t least, int64_t most) {
  if (value && (*value < least || *value > most))
    reject("{} is {}; expected {} to {}", flag, *value, least, most);
}

/// Written so that NaN fails.
void check_positive(std::string_view flag, double value, double most) {
  if (!(value > 0 && value <= most))
    reject("{} is {}; expected more than 0 and at most {}", flag, value, most);
}

void check_model(const ModelConfig& model) {
  if (model.model.empty()) reject("no model was given: pass a folder or a hub id as MODEL or --model");
  if (model.revision.empty()) reject("--revision is empty; expected a branch, a tag or a commit");
  if (std::ranges::any_of(model.served_model_names, &std::string::empty)) {
    reject("--served-model-name has an empty name");
  }
  check_choice("--dtype", model.dtype, {"auto", "bfloat16", "float16", "float32"});
  check_range("--max-model-len", model.max_model_len, 2, 1 << 30);
  check_choice("--generation-config", model.generation_config, {"auto", "vllm"});
  check_range("--max-logprobs", model.max_logprobs, -1, std::numeric_limits<int>::max());
  check_choice("--logprobs-mode", model.logprobs_mode,
               {"raw_logprobs", "raw_logits", "processed_logprobs", "processed_logits"});
}

void check_cache(const CacheConfig& cache) {
  check_choice("--kv-cache-dtype", cache.dtype, {"auto", "bfloat16", "float16", "float32", "int8"});
  check_range("--block-size", cache.block_size, 1, 4096);
  check_range("--num-gpu-blocks-override", cache.num_blocks_override, 1, 1 << 30);
  check_range("--kv-cache-memory-bytes", cache.kv_cache_memory_bytes, 1, int64_t{1} << 50);
  check_positive("--gpu-memory-utilization", cache.memory_utilization, 1);
  if (cache.free_memory_fraction)
    check_positive("--kv-cache-free-gpu-memory-fraction", *cache.free_memory_fraction, 1);
  check_range("--max-tokens-in-paged-kv-cache", cache.max_tokens, 1, std::numeric_limits<int>::max());
  if (cache.num_blocks_override && cache.kv_cache_memory_bytes) {
    reject("--num-gpu-blocks-override and --kv-cache-memory-bytes both size the KV pool; give only one");
  }
  if (!(cache.swap_space_gb >= 0 && cache.swap_space_gb <= 1e5))
    reject("--swap-space is {}; expected 0 to 100000 GiB", cache.swap_space_gb);
  if (cache.swap_space_gb > 0 && !cache.enable_prefix_caching)
    reject("--swap-space holds blocks of the prefix cache, which --no-enable-prefix-caching turns off");
}

void check_scheduler(const SchedulerConfig& scheduler) {
  check_range("--max-num-seqs", scheduler.max_num_seqs, 1, 1 << 16);
  check_range("--max-num-batched-tokens", scheduler.max_num_batched_tokens, 1, 1 << 20);
  check_choice("--batch-scheduler-policy", scheduler.capacity_policy,
               {"max_utilization", "guaranteed_no_evict"});
  check_choice("--batching-type", scheduler.batching, {"inflight_fused", "inflight", "static"});
}

void check_device(const DeviceConfig& device, int ranks) {
  check_choice("--device", device.device, {"auto", "cpu", "cuda"});
  check_range("--threads", device.threads, 1, 4096);
  const std::vector<int>& ids = device.device_ids;
  if (ids.empty()) return;
  if (device.device == "cpu") reject("--device-ids chooses GPUs, but --device is 'cpu'");
  for (const int id : ids) check_range("an id in --device-ids", id, 0, 1023);
  if (std::ssize(ids) != ranks) {
    reject("--device-ids is {}, but --tensor-parallel-size is {}; expected one id for each rank",
           fmt::join(ids, ","), ranks);
  }
}

void check_peer_ports(const SplitwiseConfig& splitwise, int ranks) {
  check_range("--pd-comm-port", splitwise.engine_port, 0, 65535);
  if (!splitwise.rank_ports.empty() && std::ssize(splitwise.rank_ports) != ranks) {
    reject("--rdma-comm-ports is {}, but --tensor-parallel-size is {}; expected one port for each rank",
           fmt::join(splitwise.rank_ports, ","), ranks);
  }
  std::set<int> taken{splitwise.engine_port};
  for (const int port : splitwise.rank_ports) {
    check_range("a port in --rdma-comm-ports", port, 0, 65535);
    if (port != 0 && !taken.insert(port).second)
      reject("--pd-comm-port and --rdma-comm-ports name the port {} twice", port);
  }
}

void check_splitwise(const SplitwiseConfig& splitwise, int ranks) {
  check_choice("--splitwise-role", splitwise.role, {"mixed", "prefill", "decode"});
  if (splitwise.protocols.empty())
    reject("--cache-transfer-protocol is empty; expected any of: ipc, rdma, tcp");
  for (const std::string& protocol : splitwise.protocols)
    check_choice("a protocol in --cache-transfer-protocol", protocol, {"ipc", "rdma", "tcp"});
  check_peer_ports(splitwise, ranks);
  check_positive("--kv-transfer-timeout", splitwise.timeout_seconds, 1e5);
  check_range("--rdma-gid-index", splitwise.rdma_gid_index, 0, 255);
  if (const auto names = std::ranges::count(splitwise.rdma_device, ',') + 1; names != 1 && names != ranks) {
    reject("--rdma-device is '{}', but --tensor-parallel-size is {}; expected one name, or one for each rank",
           splitwise.rdma_device, ranks);
  }
  if (splitwise.enabled() && splitwise.cluster_key.empty() && !is_loopback(splitwise.host)) {
    reject(
        "--splitwise-role {} on --host '{}' would open the KV pool to other machines; give every instance "
        "the same --cluster-key (or BATON_CLUSTER_KEY), or keep to a loopback address",
        splitwise.role, splitwise.host);
  }
}

void check_pooling(const PoolingConfig& pooling) {
  check_choice("--runner", pooling.runner, {"auto", "generate", "pooling"});
  check_choice("--convert", pooling.convert, {"auto", "none", "embed"});
  if (pooling.type)
    check_choice("pooling_type of --override-pooler-config", *pooling.type, {"LAST", "MEAN", "CLS"});
  check_range("dimensions of --override-pooler-config", pooling.dimensions, 1, 1 << 30);
  if (pooling.runner == "generate" && pooling.convert == "embed")
    reject("--convert embed makes a model that only embeds, but --runner is 'generate'");
}

void check_speculative(const SpeculativeConfig& speculative) {
  check_choice("the method of --speculative-config", speculative.method,
               {"none", "ngram", "draft_model", "mtp", "auto"});
  check_range("num_speculative_tokens of --speculative-config", speculative.max_drafts, 1, 64);
  check_range("the longest n-gram of --speculative-config", speculative.max_ngram, 1, 32);
  check_range("the shortest n-gram of --speculative-config", speculative.min_ngram, 1, speculative.max_ngram);
  check_choice("quantization of --speculative-config", speculative.quantization, {"none", "wint8", "wint4"});
  if (speculative.method == "draft_model" && speculative.model.empty())
    reject("--speculative-config has the method draft_model, but no model; expected a folder or a hub id");
}

}  // namespace

std::chrono::milliseconds ParallelConfig::peer_timeout() const {
  using namespace std::chrono_literals;
  return std::chrono::ceil<std::chrono::milliseconds>(2 * stall_timeout_seconds * 1s) + 10s;
}

int SpeculativeConfig::draft_limit() const {
  return method == "none" ? 0 : max_drafts.value_or(on_workers() ? 5 : 15);
}

void check_observability(const ObservabilityConfig& observability) {
  log::parse_format(observability.log_format);
  if (const double interval = observability.stats_interval_seconds; !(interval >= 0 && interval <= 1e6))
    reject("--log-stats-interval is {}; expected 0 to 1000000", interval);
}

void Config::check() const {
  check_model(model);
  check_cache(cache);
  check_pooling(pooling);
  check_choice("--load-format", load.load_format, {"auto", "safetensors", "dummy"});
  check_choice("--load-strategy", load.strategy, {"normal", "meta"});
  if (load.strategy == "meta" && !load.dynamic)
    reject("--load-strategy meta starts with no weights, and only --dynamic-load-weight could bring them");
  check_scheduler(scheduler);
  check_range("--tensor-parallel-size", parallel.tensor_parallel_size, 1, 1024);
  check_positive("--stall-timeout", parallel.stall_timeout_seconds, 1e6);
  check_device(device, parallel.tensor_parallel_size);
  check_splitwise(splitwise, parallel.tensor_parallel_size);
  for (const int size : graph.capture_sizes)
    check_range("a capture size in --graph-optimization-config", size, 1, 1 << 16);
  log::parse_level(log_level);
  check_observability(observability);
  check_choice("--quantization", quantization.method,
               {"none", "wint8", "wint4", "awq", "compressed-tensors", "fp8", "gptq"});
  check_speculative(speculative);
  check_positive("--grammar-timeout", output.grammar_timeout_seconds, 1e6);
}

}  // namespace baton
