// Through the public headers alone.
#include "baton/executor.h"

#include <algorithm>
#include <array>
#include <future>

#include "common/json.h"
#include "tests/launch/library/setting.h"
#include "tests/support/paths.h"

namespace baton::executor {
namespace {

using namespace std::chrono_literals;
using test::kPrompt;
using test::throws;
using testing::ElementsAre;
using testing::HasSubstr;

class Enqueued : public testing::Test {
 protected:
  void TearDown() override {
    model.reset();
    EXPECT_THAT(test::children(), testing::IsEmpty());
  }

  void start(const StartOptions& options = {}) {
    config.logits_post_processor_map["slow"] = [](auto&&...) { std::this_thread::sleep_for(10ms); };
    model.emplace(test::tiny_llama(), ModelType::kDecoderOnly, config, options);
  }

  std::vector<Response> await_all(uint64_t id) {
    std::vector<Response> all;
    while (all.empty() || !all.back().result.is_final)
      std::ranges::move(model->await_responses(id), std::back_inserter(all));
    return all;
  }

  Result run(const Request& request) { return await_all(model->enqueue_request(request)).back().result; }

  /// It takes 10 s on any machine.
  static Request slow(bool streaming) {
    return {.input_token_ids = kPrompt,
            .max_new_tokens = 1000,
            .streaming = streaming,
            .logits_post_processor_name = "slow"};
  }

  ExecutorConfig config{.flags = test::light_flags()};
  std::optional<Executor> model;
};

TEST_F(Enqueued, AStreamAddsUpToTheWholeResult) {
  start();
  Request request{.input_token_ids = kPrompt,
                  .max_new_tokens = 5,
                  .sampling_config = {.top_k = 50, .random_seed = 3},
                  .output_config = {.return_log_probs = true, .return_context_logits = true}};
  const Result whole = run(request);
  EXPECT_THAT(whole.finish_reasons, ElementsAre(FinishReason::kLength));
  request.streaming = true;
  const std::vector<Response> stream = await_all(model->enqueue_request(request));
  Tokens tokens = kPrompt;
  std::vector<float> log_probs;
  for (const Response& response : stream) {
    tokens.push_back(response.result.output_token_ids.at(0).at(0));
    log_probs.push_back(response.result.log_probs->at(0).back());
    EXPECT_THAT(*response.result.log_probs, ElementsAre(log_probs));
    EXPECT_TRUE(
        std::ranges::equal(response.result.context_logits.value().bytes(), whole.context_logits->bytes()));
  }
  EXPECT_THAT(whole.output_token_ids, ElementsAre(tokens));
  EXPECT_THAT(*whole.log_probs, ElementsAre(log_probs));
  EXPECT_EQ(stream.back().result.cum_log_probs, whole.cum_log_probs);

  request.streaming = false;
  request.output_config = {.exclude_input_from_output = true};
  request.end_id = tokens[5];
  const Result ended = run(request);
  EXPECT_THAT(ended.output_token_ids, ElementsAre(Tokens()));
  EXPECT_THAT(ended.finish_reasons, ElementsAre(FinishReason::kEndId));
  EXPECT_FALSE(ended.log_probs || ended.context_logits || ended.generation_logits);
}

TEST_F(Enqueued, ThreadsGetTheirOwnResponsesAndBadRequestsTheirErrors) {
  start();
  const Request good{.input_token_ids = kPrompt, .max_new_tokens = 30};
  const Result alone = run(good);
  std::array<std::future<Result>, 4> others;
  for (auto& other : others) other = std::async(std::launch::async, [&] { return run(good); });
  std::vector<Request> bad(4, good);
  bad[0].input_token_ids = {-1};
  bad[1].max_new_tokens = 0;
  bad[2].sampling_config.top_p_decay = 0.5;
  bad[3].logits_post_processor_name = "absent";
  std::vector<std::string> errors;
  for (const auto& responses : model->await_responses(model->enqueue_requests(bad)))
    errors.push_back(responses.at(0).error_msg);
  EXPECT_THAT(errors, ElementsAre(HasSubstr("input_token_ids has the token id -1"),
                                  HasSubstr("max_new_tokens must be"), HasSubstr("top_p_decay"),
                                  HasSubstr("no entry 'absent'")));
  for (auto& other : others) EXPECT_EQ(other.get().output_token_ids, alone.output_token_ids);
}

TEST_F(Enqueued, AWaitEndsAtItsTimeoutOrHookAndACancelKeepsTheTokens) {
  start();
  EXPECT_TRUE(model->await_responses(1ms).empty());
  EXPECT_THAT([&] { model->await_responses(uint64_t{9}); },
              throws<std::invalid_argument>("no request has the id 9"));
  const std::vector<uint64_t> ids = model->enqueue_requests({slow(false), slow(true)});
  ASSERT_TRUE(test::eventually([&] { return model->get_num_responses_ready(ids[1]) >= 2; }));
  EXPECT_THROW(model->await_responses(ids, {}, [] { throw 2; }), int);
  EXPECT_GE(model->get_num_responses_ready(), 2);
  model->cancel_request(ids[0]);
  const Response cancelled = await_all(ids[0]).at(0);
  EXPECT_FALSE(cancelled.has_error());
  EXPECT_THAT(cancelled.result.finish_reasons, ElementsAre(FinishReason::kCancelled));
  EXPECT_GT(cancelled.result.output_token_ids.at(0).size(), kPrompt.size());
  EXPECT_THAT([&] { model->await_responses(ids[0]); }, throws<std::invalid_argument>("taken already"));
  EXPECT_THAT(model->await_responses(ids), ElementsAre(testing::IsEmpty(), testing::SizeIs(testing::Ge(2))));
}

TEST_F(Enqueued, CancelledBeamsAreTheBestSoFar) {
  config.max_beam_width = 2;
  config.logits_post_processor_map["cancel"] = [this](uint64_t id, HostTensor& logits,
                                                      const std::vector<Tokens>& tokens) {
    EXPECT_THAT(logits.shape(), ElementsAre(1, tokens.size(), test::kVocabulary));
    EXPECT_THROW(model->await_responses(), std::runtime_error);
    if (tokens[0].size() == kPrompt.size() + 3) model->cancel_request(id);
  };
  start();
  const Result result = run({.input_token_ids = kPrompt,
                             .max_new_tokens = 1000,
                             .sampling_config = {.beam_width = 2},
                             .output_config = {.return_log_probs = true},
                             .logits_post_processor_name = "cancel"});
  EXPECT_THAT(result.finish_reasons, ElementsAre(FinishReason::kCancelled, FinishReason::kCancelled));
  EXPECT_THAT(result.output_token_ids, testing::Each(testing::SizeIs(testing::Ge(kPrompt.size() + 3))));
  EXPECT_GE(result.cum_log_probs->at(0), result.cum_log_probs->at(1));
}

TEST_F(Enqueued, OnlyTheLatestStatisticsAreKept) {
  config.iter_stats_max_iterations = 2;
  config.request_stats_max_iterations = 1;
  start();
  run({.input_token_ids = kPrompt, .max_new_tokens = 5});
  const std::vector<IterationStats> steps = model->get_latest_iteration_stats();
  ASSERT_EQ(steps.size(), 2);
  const Json last = Json::parse(steps[1].to_json_str());
  EXPECT_EQ(last["iter"], Json(4));
  EXPECT_EQ(last["inflightBatchingStats"]["numGenRequests"], Json(1));
  EXPECT_EQ(model->get_latest_request_stats().at(0).to_json_str(),
            R"({"iter":4,"requestStats":[{"id":1,"stage":"GENERATION_COMPLETE","numGeneratedTokens":5}]})");
  EXPECT_TRUE(model->get_latest_iteration_stats().empty());
}

TEST_F(Enqueued, AShutdownReleasesThoseWhoWait) {
  start();
  EXPECT_THAT([&] { model->enqueue_requests(std::vector<Request>(16385)); },
              throws<std::runtime_error>("the limit is 16384"));
  auto waiter =
      std::async(std::launch::async, [&, id = model->enqueue_request(slow(false))] { return await_all(id); });
  model->shutdown();
  EXPECT_THAT(waiter.get().at(0).error_msg, HasSubstr("shut down"));
  EXPECT_THAT(test::children(), testing::IsEmpty());
  EXPECT_FALSE(model->can_enqueue_requests());
  EXPECT_TRUE(model->await_responses().empty());
  EXPECT_THAT([&] { model->enqueue_request({}); }, throws<std::runtime_error>("has been shut down"));
}

TEST_F(Enqueued, AStartCanBeInterruptedAndLeavesNoWorker) {
  const test::ScratchFolder folder;
  const std::filesystem::path silent = folder.write("baton", "#!/bin/sh\nexec sleep 100\n");
  permissions(silent, std::filesystem::perms::owner_all);
  const auto once_it_runs = [] {
    if (!test::children().empty()) throw 2;
  };
  EXPECT_THROW(start({.worker_program = silent, .while_waiting = once_it_runs}), int);
  EXPECT_TRUE(test::eventually([] { return test::children().empty(); }));
  EXPECT_THAT([&] { start({.worker_program = folder.path() / "absent"}); },
              throws<std::invalid_argument>("absent, which is no file"));
}

}  // namespace
}  // namespace baton::executor
