// How requests share the KV cache. GptManager and Executor both take it.
#pragma once

#include <optional>

namespace baton::executor {

enum class CapacitySchedulerPolicy {
  kMaxUtilization,    // starts all that fit now, and may pause a request to resume it later
  kGuaranteedNoEvict  // starts a request only if the cache holds it at its longest
};

enum class ContextChunkingPolicy { kFirstComeFirstServed, kEqualProgress };

/// No policy changes a token.
struct SchedulerConfig {
  CapacitySchedulerPolicy capacity_scheduler_policy = CapacitySchedulerPolicy::kGuaranteedNoEvict;
  /// No effect: long prompts are always computed in chunks, the oldest first.
  std::optional<ContextChunkingPolicy> context_chunking_policy;

  bool operator==(const SchedulerConfig&) const = default;
};

}  // namespace baton::executor
