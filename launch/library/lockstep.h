// Makes a GptManager's callbacks, on all ranks in the same order. The leader announces each before it makes
// it, so callbacks may hold collectives of the program's own. What the other ranks' callbacks return does not
// count.
#pragma once

#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "baton/executor.h"
#include "baton/gpt_manager.h"
#include "launch/library/ranks.h"

namespace baton {

/// What a callback throws is logged, and it counts as having returned nothing.
class Lockstep {
 public:
  Lockstep(GptManager::Callbacks callbacks, Ranks& ranks) : callbacks_(std::move(callbacks)), ranks_(ranks) {}

  // The leader's.
  std::vector<InferenceRequest> fetch(int max_num);
  /// One that has the other ranks call theirs too.
  LogitsPostProcessor share(LogitsPostProcessor post_processor);
  /// Returns the message if the callback threw.
  std::optional<std::string> respond(uint64_t id, const std::vector<NamedTensor>& tensors, bool is_final,
                                     const std::string& error);
  std::unordered_set<uint64_t> poll_stops();
  void report(const executor::IterationStats& stats);
  void end();

  /// The other ranks' whole loop. `count_active` hears of each change. Returns the reason if it has ended
  /// because a rank was lost, or `hook` threw. The requests of this rank have then had that error.
  std::optional<std::string> follow(std::optional<uint64_t> terminate_id, const WaitHook& hook,
                                    const std::function<void(int)>& count_active);

 private:
  class Follower;

  template <class Callback>
  std::optional<std::string> call(const char* name, Callback callback);
  void report(const std::string& json);
  bool has_followers() const { return ranks_.leads() && ranks_.size() > 1; }

  const GptManager::Callbacks callbacks_;
  Ranks& ranks_;
  std::unordered_set<std::string> logged_;
};

}  // namespace baton
