// The engine's metrics, under the names and with the buckets that vLLM's dashboards and routers read.
#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <string>

#include "common/futex.h"
#include "engine/metrics/registry.h"
#include "engine/request.h"
#include "engine/scheduler/scheduler.h"

namespace baton {

/// One choice's way through the engine.
struct ChoiceTimeline {
  Clock::time_point arrived;
  std::optional<Clock::time_point> scheduled, first_token;
  Clock::time_point last_token;
  int tokens = 0;  // generated here
};

/// One thread records, and any may render. As in vLLM, each choice counts as a request.
class EngineMetrics {
 public:
  EngineMetrics(const std::string& model_name, const SchedulerLimits& limits, int max_model_len);

  /// When new workers have brought their pool.
  void record_pool(const SchedulerLimits& limits);
  void record_state(const SchedulerStats& stats);
  void record_step(const StepRequest& step);
  /// Once for each request, when its prompt has been computed.
  void record_prompt(int tokens);
  void record_tokens(ChoiceTimeline& timeline, int tokens, Clock::time_point now);
  void record_finish(const ChoiceTimeline& timeline, FinishReason reason, Lengths lengths,
                     Clock::time_point now);
  /// Once for each request, when its last choice has finished.
  void record_request(int choices, int longest_output, Lengths lengths);

  struct Load {
    int running = 0, waiting = 0;
    double cache_usage = 0;

    bool operator==(const Load&) const = default;
  };
  struct Totals {
    Load load;
    double prompt_tokens = 0, generation_tokens = 0, prefix_queries = 0, prefix_hits = 0, preemptions = 0;

    bool operator==(const Totals&) const = default;
  };
  Totals totals() const;

  std::string render() const;

 private:
  metrics::Registry registry_;
  int blocks_ = 0;
  mutable std::mutex pool_mutex_;
  std::string pool_info_;  // as text, since its labels change
  metrics::Value *running_, *waiting_, *cache_usage_, *preemptions_, *prefix_queries_, *prefix_hits_;
  metrics::Value *prompt_tokens_, *generation_tokens_, *swapped_out_, *swapped_in_;
  std::array<metrics::Value*, 3> finished_{};  // by FinishReason
  metrics::Histogram *first_token_, *between_tokens_, *time_per_token_;
  metrics::Histogram *whole_time_, *queue_time_, *inference_time_, *prefill_time_, *decode_time_;
  metrics::Histogram *prompt_length_, *output_length_, *longest_output_, *max_tokens_, *choices_, *step_rows_;
};

}  // namespace baton
