#include "launch/library/statistics.h"

#include <algorithm>
#include <array>
#include <ctime>

namespace baton {
namespace {

std::string timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> text{};
  return {text.data(),
          std::strftime(text.data(), text.size(), "%m-%d-%Y %H:%M:%S", ::localtime_r(&now, &local))};
}

const char* stage_name(executor::RequestStage stage) {
  constexpr std::array kNames{"QUEUED", "GENERATION_IN_PROGRESS", "GENERATION_COMPLETE"};
  return kNames.at(static_cast<size_t>(stage));
}

}  // namespace

executor::IterationStats Statistics::count(const StepReport& step, int active_requests) {
  executor::IterationStats stats{.timestamp = timestamp(),
                                 .iter = steps_++,
                                 .num_active_requests = active_requests,
                                 .max_num_active_requests = max_requests_,
                                 .kv_cache_stats = {.max_num_blocks = step.blocks,
                                                    .free_num_blocks = step.blocks - step.held_blocks,
                                                    .used_num_blocks = step.held_blocks,
                                                    .tokens_per_block = step.block_size}};
  const int scheduled = step.prompt_requests + step.decode_requests;
  if (!static_) {
    stats.inflight_batching_stats = {.num_scheduled_requests = scheduled,
                                     .num_context_requests = step.prompt_requests,
                                     .num_gen_requests = step.decode_requests,
                                     .num_paused_requests = step.paused_requests,
                                     .num_ctx_tokens = step.prompt_rows};
    return stats;
  }
  batch_size_ = step.decode_requests == 0 ? scheduled : std::max(batch_size_, scheduled);
  stats.static_batching_stats = {.num_scheduled_requests = scheduled,
                                 .num_context_requests = step.prompt_requests,
                                 .num_ctx_tokens = step.prompt_rows,
                                 .num_gen_tokens = step.decode_rows,
                                 .empty_gen_slots = batch_size_ - scheduled};
  return stats;
}

std::string manager_json(const executor::IterationStats& stats) {
  const executor::KvCacheStats& cache = stats.kv_cache_stats;
  Json json = Json::Object{{"Timestamp", stats.timestamp},
                           {"Iteration Counter", stats.iter},
                           {"Active Request Count", stats.num_active_requests},
                           {"Max Request Count", stats.max_num_active_requests},
                           {"Max KV cache blocks", cache.max_num_blocks},
                           {"Free KV cache blocks", cache.free_num_blocks},
                           {"Used KV cache blocks", cache.used_num_blocks},
                           {"Tokens per KV cache block", cache.tokens_per_block}};
  if (const auto& batch = stats.inflight_batching_stats) {
    json.set("Scheduled Requests", batch->num_scheduled_requests);
    json.set("Context Requests", batch->num_context_requests);
    json.set("Generation Requests", batch->num_gen_requests);
    json.set("Paused Requests", batch->num_paused_requests);
    json.set("Total Context Tokens", batch->num_ctx_tokens);
    json.set("MicroBatch ID", batch->micro_batch_id);
  }
  if (const auto& batch = stats.static_batching_stats) {
    json.set("Scheduled Requests", batch->num_scheduled_requests);
    json.set("Context Requests", batch->num_context_requests);
    json.set("Total Context Tokens", batch->num_ctx_tokens);
    json.set("Total Generation Tokens", batch->num_gen_tokens);
    json.set("Empty Generation Slots", batch->empty_gen_slots);
  }
  return json.dump();
}

std::string executor::IterationStats::to_json_str() const {
  Json json =
      Json::Object{{"timestamp", timestamp},
                   {"iter", iter},
                   {"numActiveRequests", num_active_requests},
                   {"maxNumActiveRequests", max_num_active_requests},
                   {"kvCacheStats", Json::Object{{"maxNumBlocks", kv_cache_stats.max_num_blocks},
                                                 {"freeNumBlocks", kv_cache_stats.free_num_blocks},
                                                 {"usedNumBlocks", kv_cache_stats.used_num_blocks},
                                                 {"tokensPerBlock", kv_cache_stats.tokens_per_block}}},
                   {"inflightBatchingStats", nullptr},
                   {"staticBatchingStats", nullptr}};
  if (const auto& batch = inflight_batching_stats) {
    json.set("inflightBatchingStats", Json::Object{{"numScheduledRequests", batch->num_scheduled_requests},
                                                   {"numContextRequests", batch->num_context_requests},
                                                   {"numGenRequests", batch->num_gen_requests},
                                                   {"numPausedRequests", batch->num_paused_requests},
                                                   {"numCtxTokens", batch->num_ctx_tokens},
                                                   {"microBatchId", batch->micro_batch_id}});
  }
  if (const auto& batch = static_batching_stats) {
    json.set("staticBatchingStats", Json::Object{{"numScheduledRequests", batch->num_scheduled_requests},
                                                 {"numContextRequests", batch->num_context_requests},
                                                 {"numCtxTokens", batch->num_ctx_tokens},
                                                 {"numGenTokens", batch->num_gen_tokens},
                                                 {"emptyGenSlots", batch->empty_gen_slots}});
  }
  return json.dump();
}

std::string executor::RequestStatsPerIteration::to_json_str() const {
  Json::Array requests;
  for (const RequestStats& request : request_stats) {
    requests.emplace_back(Json::Object{{"id", request.id},
                                       {"stage", stage_name(request.stage)},
                                       {"numGeneratedTokens", request.num_generated_tokens}});
  }
  return Json(Json::Object{{"iter", iter}, {"requestStats", std::move(requests)}}).dump();
}

}  // namespace baton
