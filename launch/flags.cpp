#include "launch/flags.h"

#include <cmath>
#include <cstdlib>

#include "common/errors.h"
#include "launch/foreign_flags.h"
#include "launch/observability_flags.h"

namespace baton {
namespace {

std::string type_named(const std::string& text) {
  return text == "half" ? "float16" : text == "float" ? "float32" : text;
}

void add_model_flags(CLI::App& serve, Config& config) {
  ModelConfig& model = config.model;
  FlagGroup flags(serve, "Model");
  flags.value("--model", "MODEL", model.model, "The same as the positional MODEL");
  flags.value("--tokenizer", "MODEL", model.tokenizer, "Where the tokenizer is [the model's own]");
  flags.value("--revision", "REF", model.revision, "The hub branch, tag or commit [main]");
  flags.value("--download-dir", "DIR", config.load.download_dir, "The hub cache [the standard one]");
  flags.on_value("--load-choices,--load-format", "FORMAT",
                 "auto, safetensors, or dummy for random weights [auto]", [&](const auto& text) {
                   config.load.load_format = text == "default" || text == "default_v1" ? "auto" : text;
                 });
  flags.toggle("--dynamic-load-weight,--enable-sleep-mode", config.load.dynamic,
               "Let clients update the weights, and pause the server or put it to sleep");
  flags.value("--load-strategy", "STRATEGY", config.load.strategy,
              "normal, or meta to start with no weights [normal]");
  flags.value(
      "-q,--quantization", "METHOD", config.quantization.method,
      "wint8 or wint4, made at load; or the checkpoint's awq, compressed-tensors, fp8 or gptq [none]");
  flags.on_value("--dtype", "TYPE", "auto, bfloat16, float16 or float32 [auto: the checkpoint's]",
                 [&](const auto& text) { model.dtype = type_named(text); });
  flags.value("--max-model-len", "N", model.max_model_len,
              "The longest prompt plus output [the checkpoint's]");
  flags.value("--chat-template", "TEXT|FILE", model.chat_template, "A Jinja template [the checkpoint's]");
}

void add_server_flags(CLI::App& serve, ServeCommand& command) {
  FlagGroup flags(serve, "Server");
  flags.value("--host", "HOST", command.http.host, "The address to listen on [127.0.0.1]");
  flags.value("--port", "PORT", command.http.port, "0 takes any free port [8000]");
  flags.words("--served-model-name", "NAME", command.config.model.served_model_names,
              "The names that requests may use [MODEL]");
  flags.toggle("--enable-prompt-tokens-details", command.http.enable_prompt_tokens_details,
               "Report cached tokens in each reply's usage");
  flags.value("--data-parallel-size", "N", command.replicas, "Replicas behind this one port; also -dp [1]");
  flags.on_value("--router", "HOST:PORT", "A router to register with [none]",
                 [&](const auto& text) { command.router = router::Address::parse("--router", text); });
}

void add_sampling_flags(CLI::App& serve, ModelConfig& model) {
  FlagGroup flags(serve, "Sampling");
  flags.value("--generation-config", "MODE", model.generation_config,
              "auto takes the checkpoint's defaults; vllm does not [auto]");
  flags.value("--max-logprobs", "N", model.max_logprobs,
              "The most alternatives for a token; -1 is no cap [20]");
  flags.value("--logprobs-mode", "MODE", model.logprobs_mode,
              "{raw,processed}_{logprobs,logits} [raw_logprobs]");
  flags.value("--seed", "N", model.seed, "Makes the seeds of unseeded requests repeat [random]");
}

void add_structured_output_flags(CLI::App& serve, OutputFormConfig& output) {
  FlagGroup flags(serve, "Structured output");
  flags.on_value("--guided-decoding-backend", "NAME", "auto or xgrammar, which needs no switch [auto]",
                 [](const auto& name) { check_grammar_backend("--guided-decoding-backend", name); });
  flags.on_switch("--guided-decoding-disable-any-whitespace", "Write constrained JSON in one fixed layout",
                  [&output](bool disabled) { output.any_whitespace = !disabled; });
  flags.value("--structured-outputs-config", "JSON", output,
              "backend, disable_any_whitespace and reasoning_parser");
  flags.value("--grammar-timeout", "SECONDS", output.grammar_timeout_seconds,
              "How long a grammar, or one mask, may take [10]");
}

void add_output_flags(CLI::App& serve, OutputFormConfig& output) {
  FlagGroup flags(serve, "Reasoning and tool calls");
  flags.value("--reasoning-parser", "NAME", output.reasoning_parser,
              "qwen3, deepseek_r1, ernie45 or none [auto: from the chat template]");
  flags.value("--tool-call-parser", "NAME", output.tool_call_parser,
              "hermes, llama3_json, ernie45, generic or none [auto: from the chat template]");
  flags.on_flag("--enable-auto-tool-choice", "Always on", [] {});
}

void add_pooling_flags(CLI::App& serve, PoolingConfig& pooling) {
  FlagGroup flags(serve, "Embeddings");
  flags.value("--runner", "RUNNER", pooling.runner,
              "auto, generate or pooling [auto: what the checkpoint is for]");
  flags.value("--convert", "TASK", pooling.convert,
              "embed makes an embedder of any model; or auto, none [auto]");
  flags.value("--override-pooler-config,--pooler-config", "JSON", pooling,
              "pooling_type (LAST, MEAN, CLS), normalize and dimensions");
}

void add_compute_flags(CLI::App& serve, Config& config) {
  FlagGroup flags(serve, "Compute");
  flags.value("--tensor-parallel-size", "N", config.parallel.tensor_parallel_size,
              "Worker processes, up to the query heads; also -tp [1, or mpirun's]");
  flags.value("--speculative-config", "JSON", config.speculative,
              "Drafts, which change no output: the method ngram, draft_model, mtp or none [ngram on a CPU]");
  flags.toggle("--enable-expert-parallel,!--no-enable-expert-parallel", config.parallel.expert_parallel,
               "Ranks hold whole experts, not a share of each [off]");
  flags.value("--device", "DEVICE", config.device.device, "auto, cpu or cuda [auto: GPUs if it can]");
  flags.value("--threads", "N", config.device.threads, "Compute threads over all workers [the usable cores]");
  flags.toggle("--pin-threads,!--no-pin-threads", config.device.pin_threads,
               "Keep ranks to their own cores and NUMA nodes [on]");
  flags.value("--stall-timeout", "SECONDS", config.parallel.stall_timeout_seconds,
              "How long workers may go without progress [60]");
  flags.toggle("--profile-steps", config.device.profile_steps, "Log where each step's time goes");
}

void add_gpu_flags(CLI::App& serve, Config& config) {
  FlagGroup flags(serve, "GPUs");
  flags.value("--device-ids", "N,N,...", config.device.device_ids,
              "Each rank's GPU, among the visible ones [0,1,...]");
  flags.toggle("--exact,!--no-exact", config.device.exact,
               "Keep the same bits in any batch, on any ranks [on]");
  flags.toggle("--disable-custom-all-reduce", config.parallel.disable_custom_all_reduce,
               "Exchange only through NCCL");
  flags.value("--graph-optimization-config", "JSON", config.graph,
              "use_cudagraph and cudagraph_capture_sizes");
  flags.toggle("--use-cudagraph,!--no-use-cudagraph", config.graph.use_cudagraph,
               "The same as that key [on]");
  // Flags take effect in the order of their declaration, so this one wins.
  flags.on_flag("--enforce-eager", "Record no CUDA graphs",
                [&config] { config.graph.use_cudagraph = false; });
}

void add_scheduling_flags(CLI::App& serve, Config& config) {
  CacheConfig& cache = config.cache;
  FlagGroup flags(serve, "Batches and KV cache");
  flags.value("--max-num-seqs", "N", config.scheduler.max_num_seqs, "The most sequences in a step [256]");
  flags.value("--max-num-batched-tokens", "N", config.scheduler.max_num_batched_tokens,
              "The most tokens in a step [2048; of prompts, what suits the machine]");
  flags.value("--batching-type", "TYPE", config.scheduler.batching,
              "inflight_fused, inflight or static [inflight_fused]");
  flags.value("--batch-scheduler-policy", "POLICY", config.scheduler.capacity_policy,
              "max_utilization or guaranteed_no_evict [max_utilization]");
  flags.on_value(
      "--kv-cache-dtype", "TYPE", "auto, bfloat16, float16, float32 or int8 [auto: the weights']",
      [&](const auto& text) { cache.dtype = text == "int8_per_token_head" ? "int8" : type_named(text); });
  flags.value("--block-size", "N", cache.block_size, "Tokens in a KV block [16]");
  flags.value("--gpu-memory-utilization", "SHARE", cache.memory_utilization,
              "The share of each GPU's memory, or of the host's, to use [0.9]");
  flags.value("--kv-cache-free-gpu-memory-fraction", "SHARE", cache.free_memory_fraction,
              "In its place: the KV pool's share of what is free after loading");
  flags.value("--max-tokens-in-paged-kv-cache", "N", cache.max_tokens,
              "Caps the KV pool, in tokens [no cap]");
  flags.value("--kv-cache-memory-bytes", "N", cache.kv_cache_memory_bytes,
              "Each rank's KV pool, in bytes [by free memory]");
  flags.value("--num-gpu-blocks-override", "N", cache.num_blocks_override,
              "The KV pool, in blocks [by free memory]");
  flags.toggle("--enable-prefix-caching,!--no-enable-prefix-caching", cache.enable_prefix_caching,
               "Reuse the KV of shared prefixes [on]");
  flags.value("--kv-offloading-size,--swap-space", "GIB", cache.swap_space_gb,
              "Host memory, over all ranks, for prefixes that GPUs evict [0]");
}

/// The environment keeps the key out of the process list.
void add_cluster_key_flag(FlagGroup& flags, std::string& key) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread exists yet
  if (const char* inherited = std::getenv("BATON_CLUSTER_KEY")) key = inherited;
  flags.value("--cluster-key", "KEY", key, "The fleet's secret, needed off loopback [$BATON_CLUSTER_KEY]");
}

/// FastDeploy lists a port for each replica.
int first_of_ports(const std::string& text) {
  std::vector<int> ports;
  read_flag("--pd-comm-port", text, ports);
  for (size_t i = 1; i < ports.size(); ++i) {
    if (ports[i] != int64_t{ports[i - 1]} + 1)
      reject("--pd-comm-port is '{}'; give one port, and each further replica takes the next", text);
  }
  return ports.front();
}

void add_splitwise_flags(CLI::App& serve, SplitwiseConfig& splitwise) {
  FlagGroup flags(serve, "Prefill and decode on separate instances");
  flags.value("--splitwise-role", "ROLE", splitwise.role, "mixed, prefill or decode [mixed]");
  add_cluster_key_flag(flags, splitwise.cluster_key);
  flags.value("--cache-transfer-protocol", "LIST", splitwise.protocols,
              "The ways in which KV may travel [ipc,rdma,tcp]");
  flags.value("--kv-transfer-timeout", "SECONDS", splitwise.timeout_seconds,
              "How long a peer may be silent [10]");
  flags.on_value("--pd-comm-port", "PORT", "Where peers reach the engine [any free one]",
                 [&](const auto& text) { splitwise.engine_port = first_of_ports(text); });
  flags.value("--rdma-comm-ports", "PORT,...", splitwise.rank_ports,
              "Where peers reach each rank, by any protocol [any free ones]");
  flags.value("--rdma-device", "NAME,...", splitwise.rdma_device,
              "The RDMA device, or one for each rank [chosen]");
  flags.value("--rdma-gid-index", "N", splitwise.rdma_gid_index, "The GID of the RDMA port [chosen]");
}

void add_concurrency_flag(FlagGroup& flags, int& most) {
  flags.on_value("--max-concurrency", "N", "Open requests; more get 429 [-1: no limit]",
                 [&most](const auto& text) {
                   read_flag("--max-concurrency", text, most);
                   if (most < 1 && most != -1)
                     reject("--max-concurrency is {}; expected 1 or more, or -1 for no limit", text);
                 });
}

/// In FastDeploy's flag 0 is no limit, and in vLLM's it is no drain.
void add_drain_flags(FlagGroup& flags, double& seconds) {
  const auto add = [&](const char* name, double zero_means, const char* help) {
    flags.on_value(name, "SECONDS", help, [name, zero_means, &seconds](const auto& text) {
      read_flag(name, text, seconds);
      if (!(seconds >= 0)) reject("{} is {}; expected 0 or more", name, text);
      if (seconds == 0) seconds = zero_means;
    });
  };
  add("--shutdown-timeout", 0, "As the next, but 0 ends open requests at once");
  add("--timeout-graceful-shutdown", HUGE_VAL, "How long SIGTERM lets open requests run; 0 is no limit [25]");
}

void add_load_flags(CLI::App& serve, ServeCommand& command) {
  FlagGroup flags(serve, "Load and ending");
  add_concurrency_flag(flags, command.http.max_concurrency);
  flags.on_value("--max-waiting-time", "SECONDS",
                 "A request that is queued for so long gets 429 [-1: no limit]",
                 [&seconds = command.http.max_waiting_seconds](const auto& text) {
                   read_flag("--max-waiting-time", text, seconds);
                   if (!(seconds > 0) && seconds != -1)
                     reject("--max-waiting-time is {}; expected more than 0, or -1 for no limit", text);
                 });
  add_drain_flags(flags, command.drain_seconds);
}

router::Policy parse_policy(const std::string& name) {
  if (name == "cache_aware") return router::Policy::kCacheAware;
  if (name == "round_robin") return router::Policy::kRoundRobin;
  reject("--policy is '{}'; expected one of: cache_aware, round_robin", name);
}

}  // namespace

void add_serve_flags(CLI::App& serve, ServeCommand& command) {
  add_server_flags(serve, command);
  add_model_flags(serve, command.config);
  add_compute_flags(serve, command.config);
  add_gpu_flags(serve, command.config);
  add_scheduling_flags(serve, command.config);
  add_sampling_flags(serve, command.config.model);
  add_structured_output_flags(serve, command.config.output);
  add_output_flags(serve, command.config.output);
  add_pooling_flags(serve, command.config.pooling);
  add_splitwise_flags(serve, command.config.splitwise);
  add_load_flags(serve, command);
  add_observability_flags(serve, command, command.config.log_level, command.config.observability);
  add_foreign_flags(serve, command.notes);
}

void add_bench_flags(CLI::App& bench, BenchCommand& command) {
  bench::Options& options = command.options;
  FlagGroup flags(bench, "Bench");
  flags.value("--workloads", "LIST", options.workloads,
              "Of prefill, decode, serve, long, prefix, poisson [the first three]");
  flags.value("--rounds", "N", options.rounds, "How often each is run [3]");
  flags.value("--request-rate", "RATE", options.request_rate, "Poisson arrivals a second [1]");
  flags.toggle("--profile", command.server.config.device.profile_steps, "Show where the steps' time goes");
  flags.toggle("--json", options.json, "Print JSON, not tables");
  flags.value("--bandwidth", "GB/S", options.bandwidth, "The limit on reads [measured, on a CPU]");
  flags.value("--peak", "GOP/S", options.peak, "The limit on arithmetic [measured, on a CPU]");
  flags.on_each("--url", "[LABEL=]URL", "Another server to measure in turns; may be repeated",
                [&options](const auto& text) { options.others.push_back(bench::Target::parse(text)); });
  flags.value("--api-key", "KEY", options.api_key, "Sent to those servers [none]");
  flags.value("--ssl-ca-certs", "FILE", options.ca_file,
              "Who may sign their certificates [the system's authorities]");
  flags.value("--vocabulary", "N", options.vocabulary, "Without a MODEL, prompts' ids are below it [30000]");
  flags.value("--timeout", "SECONDS", options.timeout_seconds, "The longest that a request may take [600]");
  command.server.http.port = 0;
  add_serve_flags(bench, command.server);
}

void add_router_flags(CLI::App& route, RouterCommand& command) {
  router::Options& options = command.options;
  FlagGroup flags(route, "Router");
  flags.value("--host", "HOST", options.host, "The address to listen on [127.0.0.1]");
  flags.value("--port", "PORT", options.port, "0 takes any free port [9000]");
  flags.toggle("--splitwise", options.splitwise, "Take prefill and decode instances, not mixed ones");
  flags.on_value("--policy", "POLICY", "cache_aware or round_robin [cache_aware]",
                 [&](const auto& name) { options.policy = parse_policy(name); });
  add_cluster_key_flag(flags, options.cluster_key);
  flags.value("--request-timeout-secs", "SECONDS", options.request_timeout_seconds,
              "The longest that a request may take [1800]");
  flags.value("--health-check-interval-secs", "SECONDS", options.health_interval_seconds,
              "How often each instance is checked [2]");
  flags.value("--health-check-timeout-secs", "SECONDS", options.health_timeout_seconds,
              "How long a check may take [5]");
  flags.value("--failover-wait-secs", "SECONDS", options.failover_wait_seconds,
              "How long a request that has lost its instance waits for another [30]");
  add_concurrency_flag(flags, options.max_concurrency);
  flags.value("--max-waiting-time", "SECONDS", options.max_waiting_seconds,
              "How long a request waits while all instances are full; -1 is no limit [0]");
  add_drain_flags(flags, command.drain_seconds);
  flags.value("--seed", "N", options.seed, "Makes the seeds of unseeded requests repeat [random]");
  add_observability_flags(route, command, command.log_level, command.observability);
}

}  // namespace baton
