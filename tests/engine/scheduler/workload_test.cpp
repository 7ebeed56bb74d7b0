// Seeded random workloads on tiny pools. The rig checks every step; these check how it all ends.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "tests/engine/scheduler/rig.h"

namespace baton::test {
namespace {

constexpr int kVocabulary = 4;  // small, so that prompts and outputs often meet in the prefix cache

/// Babbles, and now and then can choose no token.
std::optional<Token> script(const ScriptedSequence& sequence) {
  const Token token = *babble(400)(sequence);
  return token == 0 ? std::nullopt : std::optional(token % kVocabulary);
}

class Workload {
 public:
  explicit Workload(uint32_t seed, CapacityPolicy capacity = CapacityPolicy::kMaxUtilization,
                    Batching batching = Batching::kInflightFused)
      : random_(seed), limits_(random_limits(capacity, batching)), rig(limits_, script) {}

  /// Arrivals, aborts, drafts and resets fall at any point between plans and commits.
  void disturb() {
    for (int events = between(10, 150); events > 0; --events) {
      const int event = between(0, 99);
      if (event < 10) {
        add(random_job(between(0, 2)));
      } else if (event < 12 && !entries_.empty()) {
        abort(any_entry());
      } else if (event < 13) {
        rig.reset(one_in(2) ? Scheduler::Workers::kSame : Scheduler::Workers::kReplaced);
      } else if (event < 35 && !entries_.empty()) {
        propose(any_entry());
      } else if (event < 70) {
        rig.plan();
      } else {
        rig.collect();
      }
    }
  }

  Job random_job(int priority) {
    const int longest = limits_.pool.longest_sequence(70);
    Job job{.priority = priority, .cache_salt = one_in(6) ? "other" : ""};
    if (!entries_.empty() && !one_in(3)) {  // goes on from, or parts from, an earlier conversation
      const Entry& earlier = any_entry();
      job.prompt = earlier.job.prompt;
      for (const Token token : earlier.expected.ids()) job.prompt.push_back(token);
      job.prompt.resize(between(0, static_cast<int>(job.prompt.size())));
    }
    for (int more = between(job.prompt.empty() ? 1 : 0, 20); more > 0; --more) {
      job.prompt.push_back(between(0, kVocabulary - 1));
    }
    job.prompt.resize(std::min<size_t>(job.prompt.size(), longest - 1));
    const int room = longest - job.lengths().prompt;
    job.max_output = one_in(4) ? room : between(1, room);
    job.sampling.seed = between(0, 1);
    job.sampling.logprobs = 1;
    if (one_in(4)) job.sampling.stop_tokens = {0};
    if (one_in(4)) job.sampling.prompt_logprobs = 1;
    if (job.sampling.prompt_logprobs && job.prompt.size() > 1 && one_in(3)) job.max_output = 0;
    return job;
  }

  SequenceId add(const Job& job) {
    const std::vector<SequenceId> ids = rig.add(job, job.max_output > 0 && one_in(3) ? between(2, 5) : 1);
    for (int choice = 0; choice < std::ssize(ids); ++choice) {
      entries_.push_back({ids[choice], job, alone(job, choice, script)});
    }
    return ids[0];
  }

  void expect_each_as_if_alone() const {
    for (const Entry& entry : entries_) {
      const Outcome& outcome = rig.outcomes.at(entry.id);
      Outcome expected = entry.expected;
      if (entry.aborted) {
        expected.tokens.resize(std::min(expected.tokens.size(), outcome.tokens.size()));
        expected.prompt.resize(std::min(expected.prompt.size(), outcome.prompt.size()));
      }
      ASSERT_TRUE(outcome.ended);
      ASSERT_TRUE(outcome.tokens == expected.tokens);
      ASSERT_TRUE(outcome.prompt == expected.prompt);
      ASSERT_TRUE(entry.aborted || outcome.stuck == expected.stuck);
    }
  }

 private:
  struct Entry {
    SequenceId id{};
    Job job;
    Outcome expected;
    bool aborted = false;
  };

  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool one_in(int cases) { return between(1, cases) == 1; }
  Entry& any_entry() { return entries_[random_() % entries_.size()]; }

  SchedulerLimits random_limits(CapacityPolicy capacity, Batching batching) {
    const int block_size = std::array{1, 2, 3, 4, 7, 16, 50}[between(0, 6)];
    return {.pool = {divide_up(between(4, 220), block_size), block_size},
            .prefix_caching = !one_in(4),
            .swap_blocks = one_in(2) ? 0 : divide_up(between(1, one_in(2) ? 30 : 400), block_size),
            .max_sequences = between(1, 10),
            .max_rows = between(1, 40),
            .max_prompt_rows = between(1, 40),
            .capacity = capacity,
            .batching = batching};
  }

  void abort(Entry& entry) {
    entry.aborted = entry.aborted || !rig.outcomes.at(entry.id).ended;
    rig.abort(entry.id);
  }

  void propose(const Entry& entry) {
    const std::vector<Token> truth = entry.expected.ids();
    std::vector<Token> drafts;
    size_t next = rig.outcomes.at(entry.id).tokens.size();
    for (int count = between(1, 9); count > 0; --count, ++next) {
      drafts.push_back(next < truth.size() && !one_in(4) ? truth[next] : between(0, kVocabulary - 1));
    }
    rig.scheduler.propose(entry.id, drafts);
  }

  std::mt19937 random_;
  SchedulerLimits limits_;
  std::vector<Entry> entries_;

 public:
  Rig rig;
  const BlockId first_swapped{limits_.pool.blocks};
};

TEST(Workloads, EverySequenceEndsAsItWouldAloneAndNothingLeaks) {
  int64_t preemptions = 0, hits = 0, copies = 0, drafts = 0, swapped_out = 0, swapped_in = 0;
  for (uint32_t seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    Workload workload(seed);
    ASSERT_NO_THROW(workload.disturb());
    ASSERT_NO_THROW(workload.rig.drain());
    ASSERT_NO_FATAL_FAILURE(workload.expect_each_as_if_alone());
    preemptions += workload.rig.scheduler.stats().counters.preemptions;
    hits += workload.rig.scheduler.stats().counters.prefix_hits;
    for (const StepRequest& step : workload.rig.steps) {
      for (const BlockCopy& copy : step.copies) {
        ++(copy.to >= workload.first_swapped     ? swapped_out
           : copy.from >= workload.first_swapped ? swapped_in
                                                 : copies);
      }
      for (const baton::Run& run : step.runs) drafts += std::ssize(run.drafts);
    }
  }
  for (const int64_t exercised : {preemptions, hits, copies, drafts, swapped_out, swapped_in})
    EXPECT_GT(exercised, 500);
}

// The rig fails a plan that preempts under the guarantee, mixes rows that must not meet, or joins a static
// batch.
TEST(Workloads, EveryPolicyKeepsItsRuleAndChangesNoToken) {
  for (const auto capacity : {CapacityPolicy::kMaxUtilization, CapacityPolicy::kGuaranteedNoEvict}) {
    for (const auto batching : {Batching::kInflightFused, Batching::kInflight, Batching::kStatic}) {
      for (uint32_t seed = 0; seed < 300; ++seed) {
        SCOPED_TRACE(testing::Message()
                     << seed << ' ' << static_cast<int>(capacity) << static_cast<int>(batching));
        Workload workload(seed, capacity, batching);
        ASSERT_NO_THROW(workload.disturb());
        ASSERT_NO_THROW(workload.rig.drain());
        ASSERT_NO_FATAL_FAILURE(workload.expect_each_as_if_alone());
      }
    }
  }
}

// Requests keep arriving, as urgent as the one watched, and it must still have a row in every step.
TEST(Workloads, TheMostUrgentSequenceRunsInEveryStep) {
  for (uint32_t seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    Workload workload(seed);
    Rig& rig = workload.rig;
    workload.disturb();
    const size_t first = rig.steps.size();
    const SequenceId urgent = workload.add(workload.random_job(-1));
    for (int turns = 0; !rig.outcomes.at(urgent).ended; ++turns) {
      ASSERT_LT(turns, 100);
      if (turns % 4 == 0) workload.add(workload.random_job(-1));
      rig.turn();
    }
    // The last step may have been planned after the sequence's last run.
    for (size_t i = first; i == first || i + 1 < rig.steps.size(); ++i) {
      ASSERT_EQ(std::ranges::count(rig.steps[i].runs, urgent, &baton::Run::id), 1) << "step " << i;
    }
  }
}

TEST(Workloads, EqualCallsGiveEqualPlans) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    Workload first(seed), second(seed);
    for (Workload* workload : {&first, &second}) {
      workload->disturb();
      workload->rig.drain();
    }
    ASSERT_TRUE(first.rig.steps == second.rig.steps) << seed;
  }
}

}  // namespace
}  // namespace baton::test
