// Runs a model for requests that any thread enqueues, and keeps the responses until one awaits them, as
// TensorRT-LLM's Executor does. Tokens and log probabilities are those of `baton serve`, bit for bit.
//
//   executor::Executor model("HuggingFaceTB/SmolLM2-135M-Instruct");
//   const uint64_t id = model.enqueue_request({.input_token_ids = {504, 3575, 282}, .max_new_tokens = 8});
//   const executor::Response response = model.await_responses(id).front();
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "baton/host_tensor.h"
#include "baton/scheduler_config.h"
#include "baton/start_options.h"

namespace baton::executor {

using Tokens = std::vector<int32_t>;

/// With neither top_k nor top_p, or with both 0, the likeliest token is taken.
struct SamplingConfig {
  int beam_width = 1;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> top_p_min;          // no effect without top_p_decay
  std::optional<int32_t> top_p_reset_ids;  // likewise
  std::optional<float> top_p_decay;        // refused unless 1
  std::optional<uint64_t> random_seed;     // unset: 0
  std::optional<float> temperature;
  std::optional<int> min_length;                    // end_id cannot be among this many first tokens
  std::optional<float> beam_search_diversity_rate;  // refused unless 0
  std::optional<float> repetition_penalty, presence_penalty, frequency_penalty;
  std::optional<float> length_penalty;  // unset: 0. Beams rank by log probability over length to this power.
  /// Beam search ends when enough beams have (1, the default), when no better is likely (0), or possible (2).
  std::optional<int> early_stopping;

  bool operator==(const SamplingConfig&) const = default;
};

struct OutputConfig {
  bool return_log_probs = false;
  bool return_context_logits = false;
  bool return_generation_logits = false;
  bool exclude_input_from_output = false;  // a stream never has the prompt

  bool operator==(const OutputConfig&) const = default;
};

struct Request {
  Tokens input_token_ids;
  int max_new_tokens = 0;
  /// A response for each token, in place of one at the end. Beams always come at the end.
  bool streaming = false;
  SamplingConfig sampling_config;
  OutputConfig output_config;
  /// Ends the output, which does not include it. Unset or -1: none, not even the model's own.
  std::optional<int32_t> end_id;
  std::optional<int32_t> pad_id;                          // no effect: nothing is padded
  std::vector<Tokens> bad_words;                          // the output never holds one of these
  std::vector<Tokens> stop_words;                         // and ends with the first of these
  std::optional<HostTensor> embedding_bias;               // float32 [vocabulary], added to the logits
  std::optional<std::string> logits_post_processor_name;  // in ExecutorConfig::logits_post_processor_map
  /// Guesses at the first tokens of the output. They change none; those that are right come in one step, and
  /// in one response.
  Tokens draft_token_ids;
};

enum class FinishReason { kNotFinished, kEndId, kStopWords, kLength, kCancelled };

/// Lists have an entry for each beam, best first. In a stream, the tokens and their logits are only the new
/// ones, of which the last response may have none; the log probabilities are all so far.
struct Result {
  bool is_final = false;
  std::vector<Tokens> output_token_ids;
  std::optional<std::vector<float>> cum_log_probs;  // with that of end_id
  std::optional<std::vector<std::vector<float>>> log_probs;
  std::optional<HostTensor> context_logits;     // float32 [prompt, vocabulary]
  std::optional<HostTensor> generation_logits;  // float32 [beams, new tokens, vocabulary]
  std::vector<FinishReason> finish_reasons;
};

struct Response {
  uint64_t request_id = 0;
  std::string error_msg;
  Result result;  // after an error it is final and empty

  bool has_error() const { return !error_msg.empty(); }
};

struct KvCacheStats {
  int max_num_blocks = 0, free_num_blocks = 0, used_num_blocks = 0, tokens_per_block = 0;
};

struct InflightBatchingStats {
  int num_scheduled_requests = 0, num_context_requests = 0, num_gen_requests = 0, num_paused_requests = 0;
  int num_ctx_tokens = 0, micro_batch_id = 0;
};

struct StaticBatchingStats {
  int num_scheduled_requests = 0, num_context_requests = 0;
  int num_ctx_tokens = 0, num_gen_tokens = 0, empty_gen_slots = 0;
};

/// One step of the model.
struct BATON_API IterationStats {
  std::string timestamp;  // local time, as %m-%d-%Y %H:%M:%S
  uint64_t iter = 0;
  int num_active_requests = 0, max_num_active_requests = 0;
  KvCacheStats kv_cache_stats;
  std::optional<InflightBatchingStats> inflight_batching_stats;  // one of the two, by BatchingType
  std::optional<StaticBatchingStats> static_batching_stats;

  std::string to_json_str() const;
};

/// A request counts as queued until its first token.
enum class RequestStage { kQueued, kGenerationInProgress, kGenerationComplete };

struct RequestStats {
  uint64_t id = 0;
  RequestStage stage = RequestStage::kQueued;
  int num_generated_tokens = 0;
};

struct BATON_API RequestStatsPerIteration {
  uint64_t iter = 0;
  std::vector<RequestStats> request_stats;

  std::string to_json_str() const;
};

enum class ModelType { kDecoderOnly };
enum class BatchingType { kStatic, kInflight };

/// As baton::KvCacheConfig, in gpt_manager.h.
struct KvCacheConfig {
  bool enable_block_reuse = false;
  std::optional<int> max_tokens, max_attention_window, sink_token_length;
  std::optional<float> free_gpu_memory_fraction;
  std::optional<uint64_t> host_cache_size;  // bytes of host memory for blocks that a GPU evicts
  bool onboard_blocks = true;               // no effect: such blocks always come back before use

  bool operator==(const KvCacheConfig&) const = default;
};

/// They differ only under mpirun.
enum class CommunicationMode {
  /// Every rank makes an Executor. Only rank 0 may enqueue, and the others wait for it in shutdown(). The
  /// ranks must share a host, and their number is the default --tensor-parallel-size.
  kLeader,
  /// This process runs a model by itself.
  kOrchestrator
};

struct ParallelConfig {
  CommunicationMode communication_mode = CommunicationMode::kLeader;
  std::optional<std::vector<int>> device_ids;  // each rank's GPU

  bool operator==(const ParallelConfig&) const = default;
};

struct ExecutorConfig {
  int max_beam_width = 1;
  SchedulerConfig scheduler_config;
  KvCacheConfig kv_cache_config;
  bool enable_chunked_context = false;   // no effect: long prompts are always computed in chunks
  bool normalize_log_probs = true;       // no effect: they are the model's own, but see --logprobs-mode
  int iter_stats_max_iterations = 1000;  // statistics are kept of this many of the latest steps
  int request_stats_max_iterations = 0;
  BatchingType batching_type = BatchingType::kInflight;
  std::optional<ParallelConfig> parallel_config;
  /// A thread of the executor's calls them. They may call any method but await_responses.
  std::map<std::string, LogitsPostProcessor> logits_post_processor_map;
  /// Any of `baton serve`, such as {"--dtype=float32", "-tp", "2"}. They override the members above.
  std::vector<std::string> flags;
};

/// Any thread may call any method.
class BATON_API Executor {
 public:
  using Timeout = std::optional<std::chrono::milliseconds>;

  /// `model` is a checkpoint's folder or a Hugging Face hub id. Returns when it is loaded.
  explicit Executor(const std::string& model, ModelType model_type = ModelType::kDecoderOnly,
                    const ExecutorConfig& config = {}, const StartOptions& start = {});
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  /// Shuts down.
  ~Executor();

  /// Returns the request's id. What is wrong with a request comes back as its response. Throws unless
  /// can_enqueue_requests(), and when 16384 requests have a final response that is yet to be taken.
  /// Once the streams' waiting responses take 2 GiB, those that are not being awaited end with an error.
  uint64_t enqueue_request(Request request);
  /// These reach the scheduler together.
  std::vector<uint64_t> enqueue_requests(std::vector<Request> requests);
  /// False after a shutdown, when the workers are lost for good, and on a rank that is not the leader.
  bool can_enqueue_requests() const;
  /// The request gets a final response, with its tokens so far and no error. Does nothing once it has ended.
  void cancel_request(uint64_t id);

  /// Waits for a response to any request, and takes all that are ready. Returns none after `timeout`, or
  /// after a shutdown.
  std::vector<Response> await_responses(Timeout timeout = {}, const WaitHook& while_waiting = {});
  /// The same for one request. Throws for an id that is unknown, or whose final response has been taken.
  std::vector<Response> await_responses(uint64_t id, Timeout timeout = {},
                                        const WaitHook& while_waiting = {});
  /// The same for each of `ids` in turn, within one timeout. One whose final response has been taken gets
  /// none. An interrupted call takes nothing.
  std::vector<std::vector<Response>> await_responses(const std::vector<uint64_t>& ids, Timeout timeout = {},
                                                     const WaitHook& while_waiting = {});
  int get_num_responses_ready(std::optional<uint64_t> id = {}) const;

  /// Each takes those that have gathered since it was last called, oldest first.
  std::vector<IterationStats> get_latest_iteration_stats();
  std::vector<RequestStatsPerIteration> get_latest_request_stats();

  /// Ends the open requests with an error, and returns when the workers are gone. Responses can still be
  /// taken. It may be called again. From a post-processor it returns without waiting.
  void shutdown(const WaitHook& while_waiting = {});

 private:
  class Loop;
  std::shared_ptr<Loop> loop_;
};

}  // namespace baton::executor
