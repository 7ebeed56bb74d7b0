// Runs a model in a loop that asks the program for requests and hands it responses, as TensorRT-LLM's
// GptManager does. Tokens and log probabilities are those of `baton serve`, bit for bit.
//
// The constructor starts a thread, which makes every callback, perhaps before the constructor has returned:
//
//   each iteration:  get_inference_requests
//                    one step of the model, with each request's logits_post_processor
//                    send_response, for each new token of a stream and each request that has ended
//                    poll_stop_signal
//                    return_batch_manager_stats
//
// A callback may call any method, or destroy the manager. If it throws, the error is logged and the loop goes
// on; a request whose response could not be sent ends with an error.
//
// Under mpirun every rank makes a manager, and all get the same callbacks in the same order. Each must return
// the same requests in the same iteration. Rank 0's stop signals, post-processors and shutdown are those that
// count. The ranks must share a host, and their number is the default --tensor-parallel-size.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "baton/inference_request.h"
#include "baton/scheduler_config.h"
#include "baton/start_options.h"

namespace baton {

enum class TrtGptModelType {
  kV1,                    // a batch ends before the next begins
  kInflightBatching,      // requests join and leave at any step; prompts have steps of their own
  kInflightFusedBatching  // the same, but prompts and new tokens share steps
};

struct KvCacheConfig {
  /// The cache holds at most this many.
  std::optional<int> max_tokens;
  /// Refused if less than the longest sequence: only a model's own window applies.
  std::optional<int> max_attention_window;
  /// Refused unless 0.
  std::optional<int> sink_token_length;
  /// The cache's share of the memory that is free once the weights are loaded. Unset: 0.9.
  std::optional<float> free_gpu_memory_fraction;
  /// Requests share the blocks of a common prefix.
  bool enable_block_reuse = false;

  bool operator==(const KvCacheConfig&) const = default;
};

struct TrtGptModelOptionalParams {
  KvCacheConfig kv_cache_config;
  bool enable_trt_overlap = false;             // no effect: steps always overlap with callbacks
  std::optional<std::vector<int>> device_ids;  // each rank's GPU
  bool normalize_log_probs = true;             // no effect: they are the model's own, but see --logprobs-mode
  bool enable_chunked_context = false;         // no effect: long prompts are always computed in chunks
  int max_beam_width = 1;
  executor::SchedulerConfig scheduler_config;
  /// Any of `baton serve`, such as {"--dtype=float32", "-tp", "2"}. They override the members above.
  std::vector<std::string> flags;

  bool operator==(const TrtGptModelOptionalParams&) const = default;
};

class BATON_API GptManager {
 public:
  struct Callbacks {
    /// Required. `max_num` more requests could run now, and any beyond that wait their turn. While a request
    /// is active it should not block.
    std::function<std::vector<InferenceRequest>(int max_num)> get_inference_requests;
    /// Required. Each request gets exactly one final response. One with an error is final. A request whose id
    /// is still active gets an error, and the active one goes on.
    std::function<void(uint64_t request_id, const std::vector<NamedTensor>& tensors, bool is_final,
                       const std::string& error)>
        send_response;
    /// Active requests with these ids get a final response, with their tokens so far and no error.
    std::function<std::unordered_set<uint64_t>()> poll_stop_signal;
    /// A JSON object, after each step.
    std::function<void(const std::string& json)> return_batch_manager_stats;
  };

  static constexpr std::chrono::milliseconds kShutdownGrace{3000};

  /// `model` is a checkpoint's folder or a Hugging Face hub id. Returns when it is loaded.
  ///
  /// A request with `terminate_req_id` needs no tensors and gets no response. No more are asked for after it,
  /// and the loop ends when the active ones have.
  GptManager(const std::string& model, TrtGptModelType model_type, Callbacks callbacks,
             const TrtGptModelOptionalParams& params = {}, std::optional<uint64_t> terminate_req_id = {},
             const StartOptions& start = {});
  GptManager(const GptManager&) = delete;
  GptManager& operator=(const GptManager&) = delete;
  /// Shuts down.
  ~GptManager();

  /// Asks for no more requests, and returns when the loop has ended, the callbacks are destroyed and the
  /// workers are gone. Requests that are still active after `grace` end with an error; but once
  /// `terminate_req_id` has come, they take as long as they need. With a `grace` of zero, or if
  /// `while_waiting` throws, they always end at once, and a rank other than 0 no longer waits for that one.
  /// Any thread may call it, also again. From a callback it returns without waiting.
  void shutdown(std::chrono::milliseconds grace = kShutdownGrace, const WaitHook& while_waiting = {});

  /// Returns when the loop has ended, as it does after `terminate_req_id`. Throws if it ended because another
  /// rank was lost, and when a callback calls it.
  void wait_until_terminate(const WaitHook& while_waiting = {});

  /// False once the loop has ended.
  bool running() const;
  /// Requests that were taken and have had no final response.
  int num_active_requests() const;

 private:
  class Loop;
  std::shared_ptr<Loop> loop_;
};

}  // namespace baton
