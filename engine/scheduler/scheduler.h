// Decides what each step runs. It has no clock, thread or I/O: equal calls give equal plans.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "engine/scheduler/batching.h"
#include "engine/scheduler/beams.h"

namespace baton {

/// What one step brought one sequence.
struct Progress {
  SequenceId id{};
  std::vector<ScoredToken> tokens;
  std::vector<ScoredToken> prompt;  // the next prompt logprobs; each comes once, whatever was computed again
  int cached_tokens = 0;            // of its request's prompt
  int computed = 0;                 // the positions that its run has reached
  /// After either of these the sequence is gone.
  bool complete = false;             // it has max_output tokens, and every prompt logprob
  bool stuck = false;                // see RunOutput::stuck
  std::vector<float> pooled;         // completes a job with pooling: the last hidden state, or the sum of all
  std::vector<float> prompt_logits;  // the next rows; each comes once
  /// Of its token, with Job::output_logits; or of the token that it is now parked at.
  std::vector<float> logits;
};

/// The runs of one step, and the jobs that they belong to.
struct StepTally {
  int prompt_jobs = 0, prompt_rows = 0;  // recomputed output counts as prompt
  int decode_jobs = 0, decode_rows = 0;
};

/// A run that has been planned and not committed. Its sequence may be gone.
struct Reach {
  SequenceId job{};  // the id of the job's first sequence
  SequenceId id{};
  int end = 0;  // as Progress::computed will be
};

struct SchedulerStats {
  int running = 0;
  int waiting = 0;
  int held_blocks = 0;  // by sequences; those that only the prefix cache keeps do not count
  SchedulerCounters counters;
};

/// Any number of steps may be planned before the first is committed. The workers must run them in order.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerLimits& limits) : roster_(limits) {}

  /// Returns an id for each choice. Requires that each has work left, and at its longest fits in the pool.
  std::vector<SequenceId> add(Job job, std::vector<Choice> choices);
  /// Ends a sequence that stopped or was aborted, and discards its runs in flight. It may be gone already.
  void finish(SequenceId id);
  /// Guesses at the tokens after those that commit has returned. The next run that samples verifies them,
  /// and the sequence then sits out until that step is committed.
  void propose(SequenceId id, std::vector<Token> drafts);
  /// The same for its next decode, with guesses that the workers' drafter makes.
  void order_guesses(SequenceId id, int count);

  /// While it is held, a sequence keeps its seat and gets no rows. It may be gone.
  void hold_for_mask(SequenceId id, bool held);
  /// The sequence's one run in flight will be stuck, for want of its mask. It is preempted, and not ended.
  void forgo_token(SequenceId id);

  /// Answers a parked sequence of a job with Steering::kEdits.
  void give_logits(SequenceId id, std::vector<float> logits);
  /// Answers a job with Steering::kBeams, as branch_beams does.
  std::vector<SequenceId> branch(std::span<const Branch> branches) { return branch_beams(roster_, branches); }

  /// The next step, if there is anything to run. Releases wait for a run to go with, or until no step is in
  /// flight; transfer orders do not wait. While there are sequences and no step is in flight, there is always
  /// a run, unless some sequence waits for a transfer or an answer, or is held back by a restriction.
  std::optional<StepRequest> plan();
  /// Takes the output of the oldest step in flight. The output of a step that reset dropped gives nothing.
  std::vector<Progress> commit(ModelRunnerOutput output);

  /// What has happened to transfers since it was last taken. Take it before ending an import.
  const TransferNews& news() const { return roster_.news(); }
  TransferNews take_news() { return std::exchange(roster_.news(), {}); }
  /// The sequence's lease has been filled. `scores` are the prompt's logprobs, if Import::scores was set, and
  /// `cached_tokens` came from the peer's prefix cache.
  Progress complete_import(SequenceId id, std::vector<ScoredToken> scores, int cached_tokens);
  /// Closes the sequence's lease. From now on its job computes the prompt here.
  void fall_back(SequenceId id);
  /// Ends an export that every rank has reported; `finish` would cancel it. Returns its cached tokens.
  int complete_export(SequenceId id);

  enum class Workers { kSame, kReplaced };
  /// Distrusts all KV: drops the steps in flight, empties the prefix cache and preempts every sequence,
  /// but for the exports that have begun, which it ends.
  /// Workers that are the same get the releases; new ones know of no sequence, and get none.
  void reset(Workers workers);
  /// After a reset, takes up the pool of new workers. Requires that every sequence fits in it.
  void adopt_pool(int blocks, int swap_blocks, uint64_t epoch) {
    roster_.adopt_pool(blocks, swap_blocks, epoch);
  }
  /// From now on the other jobs wait, but for the exports that have begun.
  void restrict_to(Restriction restriction) { roster_.restrict_to(std::move(restriction)); }
  /// Jobs that are added from now on wait until release_hold. A hold that is in force stays as it is.
  void hold_new_jobs() {
    if (!roster_.holding()) roster_.hold_from(SequenceId{next_sequence_});
  }
  void release_hold() { roster_.hold_from({}); }
  /// Whether every sequence is held, and no step is in flight.
  bool drained() const;
  bool has_steps_in_flight() const { return !in_flight_.empty(); }
  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }

  /// Oldest first.
  std::vector<Reach> in_flight() const;
  /// Of the oldest step in flight, which there must be.
  StepTally oldest_tally() const;
  /// The jobs that have a sequence waiting because it was preempted.
  int preempted_jobs() const;
  /// Most urgent first.
  std::span<const Sequence* const> running() const { return roster_.running(); }
  bool contains(SequenceId id) const { return roster_.contains(id); }
  /// Null once it is gone.
  const Sequence* find(SequenceId id) const { return roster_.find(id); }
  const SchedulerLimits& limits() const { return roster_.limits(); }
  SchedulerStats stats() const;
  /// Returns the first fault in the pool's books, or an empty string.
  std::string audit() const { return roster_.audit(); }

 private:
  struct RunInFlight {
    SequenceId job{}, id{};
    int start = 0, end = 0;
    bool sample = false;
    int drafts = 0;
    bool decode = false;
    int logits_rows = 0;
  };

  static Progress apply(Sequence& sequence, const RunInFlight& run, RunOutput output);
  static void apply_logits(Sequence& sequence, const RunInFlight& run, std::vector<float> logits,
                           Progress& progress);

  Roster roster_;
  Batcher batcher_;
  std::deque<std::vector<RunInFlight>> in_flight_;
  uint64_t next_step_ = 1;
  uint64_t next_sequence_ = 1;
};

}  // namespace baton
