// Every option of an engine, in parts. It is checked once, at start, and workers get it as JSON.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/json.h"

namespace baton {

struct ModelConfig {
  std::string model;      // a folder or a hub id
  std::string tokenizer;  // likewise; empty: the model's own
  std::string revision = "main";
  std::vector<std::string> served_model_names;  // empty: `model`
  std::string dtype = "auto";                   // or bfloat16, float16, float32
  std::optional<int> max_model_len;             // unset: the checkpoint's
  std::string chat_template;                    // a template or its file; empty: the checkpoint's
  std::string generation_config = "auto";       // "vllm" ignores the checkpoint's sampling defaults
  int max_logprobs = 20;                        // -1: no cap
  std::string logprobs_mode = "raw_logprobs";   // or raw_logits, processed_logprobs, processed_logits
  std::optional<int64_t> seed;                  // makes the seeds of unseeded requests repeat
};

/// Paths of an engine's own copy of a checkpoint, which workers read in place of files that may change.
struct CheckpointCopy {
  std::string config;   // config.json
  std::string weights;  // one safetensors file; empty: there are none
  std::string origin;   // where the weights came from, for messages

  bool operator==(const CheckpointCopy&) const = default;
};

struct LoadConfig {
  std::string load_format = "auto";  // or safetensors, dummy
  std::string download_dir;          // empty: the hub's standard cache
  bool dynamic = false;              // the weights may be replaced while the server runs
  std::string strategy = "normal";   // or meta: it starts with no weights
  CheckpointCopy copy;               // no flag: with `dynamic`, KeptCheckpoint::paths of the present version
};

/// What is unset comes from the checkpoint's sentence-transformers files, or else from a default.
struct PoolingConfig {
  std::string runner = "auto";      // or generate, pooling
  std::string convert = "auto";     // or none, embed
  std::optional<std::string> type;  // LAST, MEAN or CLS
  std::optional<bool> normalize;
  std::optional<int> dimensions;  // for requests that name none

  /// Requires that `runner` is no longer auto, as in the config that workers get.
  bool enabled() const { return runner == "pooling"; }
};

struct DeviceConfig {
  std::string device = "auto";  // or cpu, cuda
  std::optional<int> threads;   // over all workers of this host; unset: the cores that we may use
  std::vector<int> device_ids;  // each rank's GPU, among the visible ones; empty: the first of them
  bool pin_threads = true;  // each compute thread keeps to one core, where the server has its cores to itself
  bool profile_steps = false;  // workers time each kind of operation
  bool exact = true;           // false: GPUs give up the promise where that is faster
};

struct CacheConfig {
  std::string dtype = "auto";  // the weights' type; or bfloat16, float16, float32, int8
  int block_size = 16;
  std::optional<int> num_blocks_override;
  std::optional<int64_t> kv_cache_memory_bytes;  // for each rank
  double memory_utilization = 0.9;
  bool enable_prefix_caching = true;
  double swap_space_gb = 0;  // host memory, over all ranks, for cached blocks that a GPU evicts
  /// In place of `memory_utilization`: the pool's share of the memory that is free after loading.
  std::optional<double> free_memory_fraction;
  std::optional<int> max_tokens;  // caps the pool, however else it is sized
};

struct SchedulerConfig {
  int max_num_seqs = 256;
  std::optional<int> max_num_batched_tokens;  // unset: see step_token_limit() and WorkerInfo::prefill_chunk
  /// Or guaranteed_no_evict, which seats a request only if the pool holds it at its longest.
  std::string capacity_policy = "max_utilization";
  /// Or inflight, where prompts and decodes never share a step; or static, where a batch ends before the next
  /// is seated.
  std::string batching = "inflight_fused";

  /// The most rows that a step can have. Buffers are sized for it.
  int step_token_limit() const { return max_num_batched_tokens.value_or(2048); }
};

struct ParallelConfig {
  int tensor_parallel_size = 1;
  double stall_timeout_seconds = 60;
  bool disable_custom_all_reduce = false;  // true: GPUs exchange only through NCCL
  bool expert_parallel = false;            // ranks hold whole experts, and not a share of each

  /// The deadline of a worker's wait for another rank or for its GPU. It is longer than the engine's limit,
  /// so that the engine, which sees every rank, is the one to name the culprit.
  std::chrono::milliseconds peer_timeout() const;
};

struct SplitwiseConfig {
  std::string role = "mixed";  // or prefill, decode
  std::vector<std::string> protocols = {"ipc", "rdma", "tcp"};
  std::string host = "127.0.0.1";  // where the engine and the ranks listen for peers
  int engine_port = 0;             // 0: any free port
  std::vector<int> rank_ports;     // one for each rank; empty: any free ports
  std::string cluster_key;         // required unless `host` is a loopback address
  double timeout_seconds = 10;     // after this long without a sign of life, a transfer has failed
  std::string rdma_device;         // a name, or a list by rank; empty: chosen
  std::optional<int> rdma_gid_index;

  bool enabled() const { return role != "mixed"; }
};

struct SpeculativeConfig {
  std::string method = "none";    // or ngram, draft_model, mtp
  std::optional<int> max_drafts;  // for one sequence in one step; unset: see draft_limit()
  bool adaptive = true;           // false: always drafts as many as it may
  int min_ngram = 2, max_ngram = 5;
  std::string model;  // a folder or a hub id; for mtp, empty means the served model's own files
  std::string revision = "main";
  std::string quantization = "none";  // of a draft model; or wint8, wint4
  std::vector<std::string> ignored;   // keys that were given, and have no effect
  double size = 0.3;                  // no flag: the drafter's weights, as a share of the served model's

  /// Whether the drafter is a network, which the workers run.
  bool on_workers() const { return method == "draft_model" || method == "mtp"; }
  int draft_limit() const;
};

struct OutputFormConfig {
  std::string reasoning_parser = "auto";  // from the chat template; or none, or a parser's name
  std::string tool_call_parser = "auto";  // likewise
  bool any_whitespace = true;             // false: constrained JSON has one fixed layout
  double grammar_timeout_seconds = 10;    // for one to compile
};

struct ObservabilityConfig {
  std::string log_format = "text";     // or json
  double stats_interval_seconds = 10;  // between lines on throughput; 0: none
  std::string timeline;                // a file for the processes' trace events; empty: none
};

struct GraphConfig {
  bool use_cudagraph = true;       // no effect on a CPU
  std::vector<int> capture_sizes;  // the batches that decode steps are padded to; empty: see DecodeGraphs
};

struct QuantizationConfig {
  std::string method = "none";  // or wint8, wint4
};

struct Config {
  ModelConfig model;
  LoadConfig load;
  DeviceConfig device;
  CacheConfig cache;
  SchedulerConfig scheduler;
  ParallelConfig parallel;
  SplitwiseConfig splitwise;
  SpeculativeConfig speculative;
  GraphConfig graph;
  QuantizationConfig quantization;
  PoolingConfig pooling;
  OutputFormConfig output;
  ObservabilityConfig observability;
  std::string log_level = "info";

  /// Throws InputError naming the flag of the first value, or combination, that cannot work.
  void check() const;

  Json to_json() const;
  /// A missing option keeps its default. Throws InputError for an unknown one, or one of the wrong type.
  static Config from_json(const Json& json);
};

}  // namespace baton
