// Seeded workloads of beam searches, edits and logits on tiny pools, under every policy, on the test's own
// thread.
#include <gtest/gtest.h>

#include <array>
#include <map>
#include <random>

#include "engine/open_requests.h"
#include "engine/request_check.h"
#include "engine/scheduler/capacity.h"
#include "tests/engine/scripted_engine.h"

namespace baton::test {
namespace {

constexpr int kTokens = 5;  // few, so that beams end, and meet in the prefix cache

/// A function of what the caller is shown, as an edit must be for replies to repeat.
std::vector<float> edited(LogitsToEdit question) {
  for (size_t row = 0; row < question.tokens.size(); ++row) {
    const std::vector<Token>& tokens = question.tokens[row];
    question.logits[row * kTokens + (tokens.back() + tokens.size()) % kTokens] = -HUGE_VALF;
  }
  return question.logits;
}

/// An engine's parts, without its thread.
class Bench {
 public:
  explicit Bench(const SchedulerLimits& limits) : limits_(limits) {}

  RequestHandle add(Request request) {
    const RequestLimits limits{.max_model_len = 1000, .vocabulary = kTokens, .max_logprobs = 2};
    const Lengths lengths = check_request(request, limits);
    normalise_request(request, limits);
    const RequestHandle handle{added_++};
    replies.emplace(handle, Joined(request.choices));
    Reply reply(request, lengths, tiny_tokenizer());
    requests.add(
        {.handle = handle, .request = std::move(request), .lengths = lengths, .reply = std::move(reply)});
    return handle;
  }

  bool plan() {
    if (in_flight_ == Executor::kMaxStepsInFlight) return false;
    const int64_t preemptions = scheduler.stats().counters.preemptions;
    const std::optional<StepRequest> step = requests.plan({});
    EXPECT_EQ(scheduler.audit(), "");
    EXPECT_LE(scheduler.stats().running, limits_.seats());
    EXPECT_TRUE(limits_.capacity == CapacityPolicy::kMaxUtilization ||
                scheduler.stats().counters.preemptions == preemptions);
    if (!step) return false;
    int logit_rows = 0;
    for (const baton::Run& run : step->runs)
      logit_rows += run.logits_rows + (run.given_logits.empty() ? 0 : 1);
    EXPECT_LE(logit_rows, limits_.max_logit_rows);
    workers_->submit(*step);
    ++in_flight_;
    return true;
  }

  bool collect() {
    if (in_flight_ == 0) return false;
    --in_flight_;
    auto result = workers_->collect();
    if (const auto* failure = std::get_if<WorkerFailure>(&result)) throw std::runtime_error(failure->message);
    requests.advance(scheduler.commit(std::get<ModelRunnerOutput>(std::move(result))), {});
    deliver();
    return true;
  }

  bool answer() {
    if (questions_.empty()) return false;
    auto question = questions_.extract(questions_.begin());
    requests.resume(question.key(), edited(std::move(question.mapped())), {});
    deliver();
    return true;
  }

  void lose_workers() {
    scheduler.reset(Scheduler::Workers::kReplaced);
    workers_ = start_workers();
    in_flight_ = 0;
  }

  void drain() {
    for (int turns = 0; plan() || collect() || answer(); ++turns) ASSERT_LT(turns, 100'000);
    deliver();
    for (const auto& [handle, reply] : replies)
      ASSERT_TRUE(reply.ended) << "work is left, and none is planned";
    ASSERT_EQ(scheduler.stats().held_blocks + scheduler.stats().waiting + workers_->sequences_held(), 0);
  }

 private:
  std::unique_ptr<ScriptedExecutor> start_workers() const {
    return std::make_unique<ScriptedExecutor>(babble(kTokens),
                                              ScriptedPool{.blocks = limits_.pool.blocks,
                                                           .block_size = limits_.pool.block_size,
                                                           .swap_blocks = limits_.swap_blocks,
                                                           .vocabulary = kTokens});
  }

  void deliver() {
    for (Delivery& delivery : requests.take_deliveries({})) {
      replies.at(delivery.handle).add(delivery.update);
      if (delivery.update.to_edit) questions_.emplace(delivery.handle, std::move(*delivery.update.to_edit));
    }
  }

  SchedulerLimits limits_;
  EngineMetrics metrics_{"tiny", limits_, 100};
  std::unique_ptr<ScriptedExecutor> workers_ = start_workers();
  std::map<RequestHandle, LogitsToEdit> questions_;
  int in_flight_ = 0;
  uint64_t added_ = 0;

 public:
  Scheduler scheduler{limits_};
  OpenRequests requests{scheduler, metrics_, kTokens, kTokens};
  std::map<RequestHandle, Joined> replies;
};

class Dice {
 public:
  explicit Dice(uint32_t seed) : random_(seed) {}

  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool one_in(int cases) { return between(1, cases) == 1; }

  SchedulerLimits limits() {
    const int block_size = std::array{1, 2, 3, 4, 7, 16}[between(0, 5)];
    return {.pool = {divide_up(between(8, 120), block_size), block_size},
            .prefix_caching = !one_in(3),
            .swap_blocks = one_in(3) ? between(1, 20) : 0,
            .max_sequences = between(1, 12),
            .max_rows = between(1, 30),
            .max_prompt_rows = between(1, 30),
            .capacity = one_in(3) ? CapacityPolicy::kGuaranteedNoEvict : CapacityPolicy::kMaxUtilization,
            .batching = static_cast<Batching>(between(0, 2)),
            .max_logit_rows = between(1, 12)};
  }

  Request request(const SchedulerLimits& limits) {
    const int longest = limits.pool.longest_sequence(32);
    Request request{.prompt = std::vector<Token>(between(1, longest - 1), 1),
                    .priority = between(0, 2),
                    .prompt_logits = one_in(4),
                    .output_logits = one_in(4),
                    .edit_logits = one_in(3)};
    request.prompt.back() = between(0, kTokens - 1);
    const Lengths lengths{static_cast<int>(request.prompt.size()),
                          between(1, longest - std::ssize(request.prompt))};
    request.max_tokens = lengths.max_output;
    if (one_in(2)) request.sampling.logprobs = 2;
    if (one_in(4)) request.sampling.prompt_logprobs = 1;
    if (one_in(3)) request.stop_token_ids = {0};
    if (one_in(3)) request.stop_sequences = {{2, 3}};
    const int width = between(1, 6);
    const bool promised =
        width <= limits.seats() && blocks_at_longest(limits.pool, lengths, width) <= limits.pool.blocks;
    if (!one_in(3) && (promised || limits.capacity == CapacityPolicy::kMaxUtilization)) {
      request.beams = {width, between(-1, 4) / 2.0, static_cast<BeamSearch::Stopping>(between(0, 2))};
    }
    if (request.beams || !request.edit_logits) request.choices = between(1, width);
    return request;
  }

 private:
  std::mt19937 random_;
};

TEST(SteeredWorkloads, EveryRequestEndsAsItWouldAloneAndNothingLeaks) {
  Bench alone(
      {.pool = {64, 32}, .prefix_caching = false, .max_sequences = 8, .max_rows = 64, .max_prompt_rows = 64});
  int64_t preemptions = 0, searches = 0;
  for (uint32_t seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const SchedulerLimits limits = dice.limits();
    Bench bench(limits);
    std::map<RequestHandle, Request> whole;
    for (int events = dice.between(10, 150); events > 0; --events) {
      const int event = dice.between(0, 99);
      if (event < 7) {
        const Request request = dice.request(limits);
        whole.emplace(bench.add(request), request);
      } else if (event < 8) {
        const RequestHandle handle{static_cast<uint64_t>(dice.between(0, 5))};
        bench.requests.abort(handle);
        whole.erase(handle);
      } else if (event < 10) {
        bench.lose_workers();
      } else {
        event < 50 ? bench.plan() : event < 85 ? bench.collect() : bench.answer();
      }
    }
    ASSERT_NO_FATAL_FAILURE(bench.drain());
    preemptions += bench.scheduler.stats().counters.preemptions;
    for (const auto& [handle, request] : whole) {
      const RequestHandle twin = alone.add(request);
      alone.drain();
      const Joined& reply = bench.replies.at(handle);
      ASSERT_EQ(reply.error, "");
      ASSERT_TRUE(reply.same_reply(alone.replies.at(twin)));
      ASSERT_EQ(reply.prompt_logits.size(), request.prompt_logits ? request.prompt.size() * kTokens : 0);
      for (const ChoiceUpdate& choice : reply.choices)
        ASSERT_EQ(choice.logits.size(), request.output_logits ? choice.tokens.size() * kTokens : 0);
      searches += request.beams ? 1 : 0;
      alone.replies.clear();
    }
  }
  EXPECT_GT(preemptions, 500);
  EXPECT_GT(searches, 500);
}

}  // namespace
}  // namespace baton::test
