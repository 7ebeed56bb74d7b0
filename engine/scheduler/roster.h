// Every sequence, running or waiting, and the moves between the two. Each move keeps the pool in step.
#pragma once

#include <limits>
#include <map>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/scheduler/sequence.h"

namespace baton {

/// See capacity.h and batching.h.
enum class CapacityPolicy { kMaxUtilization, kGuaranteedNoEvict };
enum class Batching { kInflightFused, kInflight, kStatic };

struct SchedulerLimits {
  PoolShape pool;
  bool prefix_caching = true;
  int swap_blocks = 0;
  int max_sequences = 0;    // that run at once
  int max_rows = 0;         // in a step
  int max_prompt_rows = 0;  // in a step, besides its decode rows
  uint64_t epoch = 0;       // of the leases that are granted
  CapacityPolicy capacity = CapacityPolicy::kMaxUtilization;
  Batching batching = Batching::kInflightFused;
  int max_logit_rows = std::numeric_limits<int>::max();  // that a step takes to and from the workers

  /// Every running sequence can have a row in every step.
  int seats() const { return std::min(max_sequences, max_rows); }
};

/// Totals since the start.
struct SchedulerCounters {
  int64_t preemptions = 0;
  int64_t prefix_queries = 0;  // prompt tokens looked up in the prefix cache, once for each request
  int64_t prefix_hits = 0;     // those found
};

/// A lease that a step has granted, and that the job's prefill instance has yet to be asked to fill.
struct Import {
  SequenceId id{};
  LeaseId lease;
  int first_block = 0;
  bool scores = false;  // the prompt's logprobs must come too
  std::shared_ptr<const Family> family;
};

/// What the scheduler has done that peers must be told of.
struct TransferNews {
  std::vector<Import> imports;
  std::vector<LeaseId> revoked;  // imports, these or earlier ones, whose sequence lost its seat
  std::vector<LeaseId> dropped;  // exports that a reset ended
};

/// Which jobs may have seats. A job goes by the id of its first sequence.
struct Restriction {
  std::optional<SequenceId> only;
  std::set<SequenceId> barred;

  bool allows(const Sequence& sequence) const {
    const SequenceId job = sequence.family->first;
    return only.value_or(job) == job && !barred.contains(job);
  }
};

class Roster {
 public:
  explicit Roster(const SchedulerLimits& limits);

  const SchedulerLimits& limits() const { return limits_; }
  const SchedulerCounters& counters() const { return counters_; }
  CacheManager& cache() { return cache_; }
  const CacheManager& cache() const { return cache_; }

  /// Both have the most urgent first.
  const std::vector<Sequence*>& running() const { return running_; }
  const std::map<Urgency, Sequence*>& waiting() const { return waiting_; }
  /// The running sequences of one family.
  std::span<Sequence* const> running(const Family& family) const;
  /// Null once the sequence has been removed.
  Sequence* find(SequenceId id);
  const Sequence* find(SequenceId id) const { return contains(id) ? &sequences_.at(id) : nullptr; }
  bool contains(SequenceId id) const { return sequences_.contains(id); }
  /// Whether the restriction and the hold let the sequence have a seat. Restriction::only overrules a hold.
  bool may_seat(const Sequence& sequence) const {
    return restriction_.allows(sequence) && (restriction_.only || !held(sequence));
  }
  bool held(const Sequence& sequence) const { return held_from_ && sequence.id >= *held_from_; }

  /// Adds a waiting sequence.
  void add(Sequence sequence);
  /// Seats a waiting sequence, whose KV starts as `prefix`.
  void admit(Sequence& sequence, const Prefix& prefix);
  /// Gives a running sequence blocks for its first `positions`. Returns false if there are too few.
  bool reserve(Sequence& sequence, int positions);
  /// The least urgent preemptible sequence gives up its seat and its blocks, and waits. Returns it.
  const Sequence& preempt_last();
  void preempt(Sequence& sequence);
  /// Gives `sequence` the tokens of a sibling, and shares its KV. Unless both are running, it then waits.
  void copy_beam(const Sequence& from, Sequence& sequence);
  /// Has the workers drop their record of the sequence. Its next run brings them a new one.
  void withdraw(Sequence& sequence);
  /// Takes the sequence's seat, if it has one, with nothing lost.
  void stand_down(Sequence& sequence);
  /// Closes the sequence's lease, if it has one, and lets it have rows.
  void stop_importing(Sequence& sequence);
  void remove(Sequence& sequence);
  /// Preempts or drops everything, forgets the runs in flight and empties the prefix cache.
  void reset();
  /// Requires that nothing runs.
  void adopt_pool(int blocks, int swap_blocks, uint64_t epoch);
  /// Preempts those that it does not allow, as far as they are preemptible.
  void restrict_to(Restriction restriction);
  /// The sequences from this id on are held. It preempts none.
  void hold_from(std::optional<SequenceId> id) { held_from_ = id; }
  bool holding() const { return held_from_.has_value(); }

  /// The releases, copies and ends of leases that the workers have yet to be told of.
  StepRequest& next_step() { return next_step_; }
  TransferNews& news() { return news_; }
  const TransferNews& news() const { return news_; }
  LeaseId next_lease() { return {limits_.epoch, ++leases_}; }

  /// Returns the first fault in the pool's books, or an empty string.
  std::string audit() const;

 private:
  void unseat(Sequence& sequence);
  Sequence* heir_of(const Sequence& sequence) const;

  SchedulerLimits limits_;
  SchedulerCounters counters_;
  CacheManager cache_;
  std::unordered_map<SequenceId, Sequence> sequences_;
  std::vector<Sequence*> running_;
  std::map<Urgency, Sequence*> waiting_;
  StepRequest next_step_;
  TransferNews news_;
  Restriction restriction_;
  std::optional<SequenceId> held_from_;
  uint64_t leases_ = 0;
};

}  // namespace baton
