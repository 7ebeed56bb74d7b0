#include "engine/metrics/engine_metrics.h"

namespace baton {
namespace {

using Bounds = std::vector<double>;

/// 1, 2, 5, 10, 20, 50 and so on, up to `limit`.
Bounds one_two_five(int limit) {
  Bounds bounds;
  for (int64_t decade = 1;; decade *= 10) {
    for (const int64_t bound : {decade, 2 * decade, 5 * decade}) {
      if (bound > limit) return bounds;
      bounds.push_back(static_cast<double>(bound));
    }
  }
}

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

EngineMetrics::EngineMetrics(const std::string& model_name, const SchedulerLimits& limits,
                             int max_model_len) {
  record_pool(limits);
  const metrics::Labels labels{{"engine", "0"}, {"model_name", model_name}};
  const auto gauge = [&](const std::string& name, std::string_view help) {
    return &registry_.gauge("vllm:" + name, help, labels);
  };
  const auto counter = [&](const std::string& name, std::string_view help) {
    return &registry_.counter("vllm:" + name, help, labels);
  };
  const auto histogram = [&](const std::string& name, std::string_view help, const Bounds& bounds) {
    return &registry_.histogram("vllm:" + name, help, labels, bounds);
  };

  running_ = gauge("num_requests_running", "Choices that have a seat in the batch.");
  waiting_ = gauge("num_requests_waiting", "Choices that wait for a seat, new or preempted.");
  cache_usage_ = gauge("kv_cache_usage_perc", "The share of KV blocks that requests hold, from 0 to 1.");

  prompt_tokens_ = counter("prompt_tokens_total", "Prompt tokens, cached or computed.");
  generation_tokens_ = counter("generation_tokens_total", "Generated tokens.");
  preemptions_ = counter("num_preemptions_total", "Times that a choice gave up its blocks.");
  prefix_queries_ = counter("prefix_cache_queries_total", "Prompt tokens looked up in the prefix cache.");
  prefix_hits_ = counter("prefix_cache_hits_total", "Prompt tokens found in the prefix cache.");
  swapped_out_ =
      &registry_.counter("baton:swapped_out_blocks_total", "Blocks copied to the swap space.", labels);
  swapped_in_ = &registry_.counter("baton:swapped_in_blocks_total", "Blocks copied back from it.", labels);
  for (const auto& [reason, name] : {std::pair{FinishReason::kStop, "stop"},
                                     {FinishReason::kLength, "length"},
                                     {FinishReason::kAbort, "abort"}}) {
    metrics::Labels by_reason = labels;
    by_reason.emplace(by_reason.begin() + 1, "finished_reason", name);
    finished_.at(static_cast<size_t>(reason)) =
        &registry_.counter("vllm:request_success_total", "Choices that ended without an error.", by_reason);
  }

  const Bounds first{.001, .005, .01, .02, .04, .06, .08, .1, .25, .5,  .75,
                     1,    2.5,  5,   7.5, 10,  20,  40,  80, 160, 640, 2560};
  const Bounds gap{.01, .025, .05, .075, .1, .15, .2, .3, .4, .5, .75, 1, 2.5, 5, 7.5, 10, 20, 40, 80};
  const Bounds whole{.3, .5, .8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
                     30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
  first_token_ = histogram("time_to_first_token_seconds", "From arrival to the first token.", first);
  between_tokens_ = histogram("inter_token_latency_seconds", "From one output of a choice to its next.", gap);
  time_per_token_ = histogram("request_time_per_output_token_seconds", "A choice's mean token gap.", gap);
  whole_time_ = histogram("e2e_request_latency_seconds", "From arrival to the end.", whole);
  queue_time_ = histogram("request_queue_time_seconds", "From arrival to the first step.", whole);
  inference_time_ = histogram("request_inference_time_seconds", "From the first step to the end.", whole);
  prefill_time_ = histogram("request_prefill_time_seconds", "From the first step to the first token.", whole);
  decode_time_ = histogram("request_decode_time_seconds", "From the first token to the last.", whole);

  const Bounds tokens = one_two_five(max_model_len);
  prompt_length_ = histogram("request_prompt_tokens", "The length of a choice's prompt.", tokens);
  output_length_ = histogram("request_generation_tokens", "The length of a choice's output.", tokens);
  longest_output_ = histogram("request_max_num_generation_tokens", "A request's longest output.", tokens);
  max_tokens_ = histogram("request_params_max_tokens", "A request's max_tokens.", tokens);
  choices_ = histogram("request_params_n", "A request's n.", one_two_five(20));
  step_rows_ = histogram("iteration_tokens_total", "Rows in a step.",
                         {1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384});
}

std::string EngineMetrics::render() const {
  const std::lock_guard lock(pool_mutex_);
  return registry_.render() + pool_info_;
}

EngineMetrics::Totals EngineMetrics::totals() const {
  return {.load = {static_cast<int>(running_->get()), static_cast<int>(waiting_->get()), cache_usage_->get()},
          .prompt_tokens = prompt_tokens_->get(),
          .generation_tokens = generation_tokens_->get(),
          .prefix_queries = prefix_queries_->get(),
          .prefix_hits = prefix_hits_->get(),
          .preemptions = preemptions_->get()};
}

void EngineMetrics::record_pool(const SchedulerLimits& limits) {
  blocks_ = limits.pool.blocks;
  const metrics::Labels pool{{"block_size", std::to_string(limits.pool.block_size)},
                             {"enable_prefix_caching", limits.prefix_caching ? "True" : "False"},
                             {"engine", "0"},
                             {"num_gpu_blocks", std::to_string(blocks_)}};
  metrics::Registry info;
  info.gauge("vllm:cache_config_info", "The KV pool's shape, in the labels.", pool).set(1);
  const std::lock_guard lock(pool_mutex_);
  pool_info_ = info.render();
}

void EngineMetrics::record_state(const SchedulerStats& stats) {
  running_->set(stats.running);
  waiting_->set(stats.waiting);
  cache_usage_->set(static_cast<double>(stats.held_blocks) / blocks_);
  preemptions_->set(static_cast<double>(stats.counters.preemptions));
  prefix_queries_->set(static_cast<double>(stats.counters.prefix_queries));
  prefix_hits_->set(static_cast<double>(stats.counters.prefix_hits));
}

void EngineMetrics::record_step(const StepRequest& step) {
  size_t rows = 0;
  for (const Run& run : step.runs) rows += run.count + run.drafts.size() + run.guesses;
  if (rows > 0) step_rows_->observe(static_cast<double>(rows));
  for (const BlockCopy& copy : step.copies) {
    if (copy.to >= BlockId{blocks_}) swapped_out_->add(1);
    if (copy.from >= BlockId{blocks_}) swapped_in_->add(1);
  }
}

void EngineMetrics::record_prompt(int tokens) { prompt_tokens_->add(tokens); }

void EngineMetrics::record_tokens(ChoiceTimeline& timeline, int tokens, Clock::time_point now) {
  if (tokens == 0) return;
  if (timeline.first_token) {
    between_tokens_->observe(seconds(now - timeline.last_token));
  } else {
    first_token_->observe(seconds(now - timeline.arrived));
    timeline.first_token = now;
  }
  timeline.last_token = now;
  timeline.tokens += tokens;
  generation_tokens_->add(tokens);
}

void EngineMetrics::record_finish(const ChoiceTimeline& timeline, FinishReason reason, Lengths lengths,
                                  Clock::time_point now) {
  finished_.at(static_cast<size_t>(reason))->add(1);
  prompt_length_->observe(lengths.prompt);
  output_length_->observe(timeline.tokens);
  whole_time_->observe(seconds(now - timeline.arrived));
  queue_time_->observe(seconds(timeline.scheduled.value_or(now) - timeline.arrived));
  if (!timeline.scheduled) return;
  inference_time_->observe(seconds(now - *timeline.scheduled));
  prefill_time_->observe(seconds(timeline.first_token.value_or(now) - *timeline.scheduled));
  if (!timeline.first_token) return;
  const double decoding = seconds(timeline.last_token - *timeline.first_token);
  decode_time_->observe(decoding);
  if (timeline.tokens > 1) time_per_token_->observe(decoding / (timeline.tokens - 1));
}

void EngineMetrics::record_request(int choices, int longest_output, Lengths lengths) {
  choices_->observe(choices);
  longest_output_->observe(longest_output);
  max_tokens_->observe(lengths.max_output);
}

}  // namespace baton
