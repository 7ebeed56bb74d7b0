// Gives the scheduler drafts where they pay, and learns from what becomes of them.
#pragma once

#include <deque>
#include <string>
#include <unordered_map>

#include "common/futex.h"
#include "engine/metrics/registry.h"
#include "engine/scheduler/scheduler.h"
#include "engine/speculation/draft_lengths.h"

namespace baton {

/// It has no clock of its own. Any thread may ask for the metrics, which also count drafts that came with a
/// request.
class Speculator {
 public:
  /// For a guided sequence, as Masker::admitted.
  using Censor = std::function<std::optional<int>(const Sequence&, std::span<const Token>)>;

  Speculator(const SpeculativeConfig& config, Scheduler& scheduler, const std::string& model_name,
             Censor censor = {});

  /// Call it before each plan. False: plan nothing until the oldest step in flight is committed. A step with
  /// drafts is alone in flight, since drafts follow the last token, and sequences that sat out every other
  /// step would cut the batch in two.
  bool prepare();
  void on_submit(const StepRequest& step, Clock::time_point now);
  /// Before the scheduler gets it.
  void on_output(const ModelRunnerOutput& output, Clock::time_point now);

  std::string metrics() const { return registry_.render(); }

 private:
  struct Flight {
    uint64_t step = 0;
    Clock::time_point submitted;
    std::vector<int> drafts;  // for each run, those that came with it
    int decodes = 0, prompt_rows = 0;
    bool verifies = false, catches_up = false;
  };

  Offer censored(const Sequence& sequence, Offer offer) const;
  std::vector<int> choose(std::span<const Bid> bids, int decodes) const;
  void count(int drafts, int accepted);

  const SpeculativeConfig config_;
  Scheduler& scheduler_;
  const Censor censor_;
  DrafterFactory make_drafter_;
  std::unordered_map<SequenceId, std::unique_ptr<Drafter>> drafters_;
  StepCosts costs_;
  bool catching_up_ = false;  // in the step that is being planned
  std::deque<Flight> flights_;
  Clock::time_point last_output_;

  metrics::Registry registry_;
  metrics::Value *verified_, *drafted_, *accepted_;
  std::vector<metrics::Value*> accepted_at_;
};

}  // namespace baton
