// A Config as one flat JSON object, with keys such as "cache.block_size".
#include <set>

#include "common/config.h"
#include "common/errors.h"

namespace baton {
namespace {

/// Calls visit(key, member) for every option. The bindings do not compile once a part has gained a member.
void for_each_option(auto& config, auto&& visit) {
  auto& [model, load, device, cache, scheduler, parallel, splitwise, speculative, graph, quantization,
         pooling, output, observability, log_level] = config;
  auto& [name, tokenizer, revision, served_model_names, dtype, max_model_len, chat_template,
         generation_config, max_logprobs, logprobs_mode, seed] = model;
  visit("model.model", name);
  visit("model.tokenizer", tokenizer);
  visit("model.revision", revision);
  visit("model.served_model_names", served_model_names);
  visit("model.dtype", dtype);
  visit("model.max_model_len", max_model_len);
  visit("model.chat_template", chat_template);
  visit("model.generation_config", generation_config);
  visit("model.max_logprobs", max_logprobs);
  visit("model.logprobs_mode", logprobs_mode);
  visit("model.seed", seed);
  auto& [load_format, download_dir, dynamic, strategy, copy] = load;
  visit("load.load_format", load_format);
  visit("load.download_dir", download_dir);
  visit("load.dynamic", dynamic);
  visit("load.strategy", strategy);
  auto& [copied_config, copied_weights, origin] = copy;
  visit("load.copy.config", copied_config);
  visit("load.copy.weights", copied_weights);
  visit("load.copy.origin", origin);
  auto& [device_kind, threads, device_ids, pin_threads, profile_steps, exact] = device;
  visit("device.device", device_kind);
  visit("device.threads", threads);
  visit("device.device_ids", device_ids);
  visit("device.pin_threads", pin_threads);
  visit("device.profile_steps", profile_steps);
  visit("device.exact", exact);
  auto& [cache_dtype, block_size, num_blocks_override, kv_cache_memory_bytes, memory_utilization,
         prefix_caching, swap_space_gb, free_memory_fraction, max_tokens] = cache;
  visit("cache.dtype", cache_dtype);
  visit("cache.block_size", block_size);
  visit("cache.num_blocks_override", num_blocks_override);
  visit("cache.kv_cache_memory_bytes", kv_cache_memory_bytes);
  visit("cache.memory_utilization", memory_utilization);
  visit("cache.enable_prefix_caching", prefix_caching);
  visit("cache.swap_space_gb", swap_space_gb);
  visit("cache.free_memory_fraction", free_memory_fraction);
  visit("cache.max_tokens", max_tokens);
  auto& [max_num_seqs, max_num_batched_tokens, capacity_policy, batching] = scheduler;
  visit("scheduler.capacity_policy", capacity_policy);
  visit("scheduler.batching", batching);
  visit("scheduler.max_num_seqs", max_num_seqs);
  visit("scheduler.max_num_batched_tokens", max_num_batched_tokens);
  auto& [tensor_parallel_size, stall_timeout_seconds, disable_custom_all_reduce, expert_parallel] = parallel;
  visit("parallel.tensor_parallel_size", tensor_parallel_size);
  visit("parallel.stall_timeout_seconds", stall_timeout_seconds);
  visit("parallel.disable_custom_all_reduce", disable_custom_all_reduce);
  visit("parallel.expert_parallel", expert_parallel);
  auto& [role, protocols, host, engine_port, rank_ports, cluster_key, timeout_seconds, rdma_device,
         rdma_gid_index] = splitwise;
  visit("splitwise.role", role);
  visit("splitwise.protocols", protocols);
  visit("splitwise.host", host);
  visit("splitwise.engine_port", engine_port);
  visit("splitwise.rank_ports", rank_ports);
  visit("splitwise.cluster_key", cluster_key);
  visit("splitwise.timeout_seconds", timeout_seconds);
  visit("splitwise.rdma_device", rdma_device);
  visit("splitwise.rdma_gid_index", rdma_gid_index);
  auto& [speculative_method, max_drafts, adaptive, min_ngram, max_ngram, drafter, drafter_revision,
         drafter_quantization, ignored, drafter_size] = speculative;
  visit("speculative.method", speculative_method);
  visit("speculative.max_drafts", max_drafts);
  visit("speculative.adaptive", adaptive);
  visit("speculative.min_ngram", min_ngram);
  visit("speculative.max_ngram", max_ngram);
  visit("speculative.model", drafter);
  visit("speculative.revision", drafter_revision);
  visit("speculative.quantization", drafter_quantization);
  visit("speculative.ignored", ignored);
  visit("speculative.size", drafter_size);
  auto& [reasoning_parser, tool_call_parser, any_whitespace, grammar_timeout_seconds] = output;
  visit("output.reasoning_parser", reasoning_parser);
  visit("output.tool_call_parser", tool_call_parser);
  visit("output.any_whitespace", any_whitespace);
  visit("output.grammar_timeout_seconds", grammar_timeout_seconds);
  auto& [log_format, stats_interval_seconds, timeline] = observability;
  visit("observability.log_format", log_format);
  visit("observability.stats_interval_seconds", stats_interval_seconds);
  visit("observability.timeline", timeline);
  auto& [use_cudagraph, capture_sizes] = graph;
  visit("graph.use_cudagraph", use_cudagraph);
  visit("graph.capture_sizes", capture_sizes);
  auto& [quantization_method] = quantization;
  visit("quantization.method", quantization_method);
  auto& [runner, convert, pooling_type, normalize, dimensions] = pooling;
  visit("pooling.runner", runner);
  visit("pooling.convert", convert);
  visit("pooling.type", pooling_type);
  visit("pooling.normalize", normalize);
  visit("pooling.dimensions", dimensions);
  visit("log_level", log_level);
}

Json write(const auto& member) { return member; }
template <class T>
Json write(const std::vector<T>& member) {
  return Json::Array(member.begin(), member.end());
}

void read(const Json& json, std::string_view key, bool& member) { member = json.as_bool(key); }
void read(const Json& json, std::string_view key, int64_t& member) { member = json.as_int(key); }
void read(const Json& json, std::string_view key, double& member) { member = json.as_number(key); }
void read(const Json& json, std::string_view key, std::string& member) { member = json.as_string(key); }

void read(const Json& json, std::string_view key, int& member) {
  const int64_t value = json.as_int(key);
  if (!std::in_range<int>(value)) reject("{} is {}, which does not fit in 32 bits", key, value);
  member = static_cast<int>(value);
}

template <class T>
void read(const Json& json, std::string_view key, std::vector<T>& member) {
  member.clear();
  for (const Json& item : json.as_array(key)) read(item, key, member.emplace_back());
}

template <class T>
void read(const Json& json, std::string_view key, std::optional<T>& member) {
  if (!json.is_null()) read(json, key, member.emplace());
}

}  // namespace

Json Config::to_json() const {
  Json::Object options;
  for_each_option(*this,
                  [&](const char* key, const auto& member) { options.emplace_back(key, write(member)); });
  return options;
}

Config Config::from_json(const Json& json) {
  Config config;
  std::set<std::string_view> known;
  for_each_option(config, [&](std::string_view key, auto& member) {
    known.insert(key);
    if (const Json* value = json.find(key)) read(*value, key, member);
  });
  for (const auto& [key, value] : json.as_object("the config")) {
    if (!known.contains(key)) reject("the config has an unknown option '{}'", key);
  }
  return config;
}

}  // namespace baton
