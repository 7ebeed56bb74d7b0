// Through the public headers alone. tests/e2e/test_library.py compares the numbers with the server's.
#include "baton/gpt_manager.h"

#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <mutex>
#include <utility>

#include "common/json.h"
#include "tests/launch/library/setting.h"

namespace baton::test {
namespace {

using namespace std::chrono_literals;
using namespace tensor_names;
using testing::ElementsAre;
using testing::HasSubstr;
using Tensors = std::map<std::string, HostTensor>;

InferenceRequest request(uint64_t id, int new_tokens, Tensors more = {}, bool streaming = false) {
  more.emplace(kInputIds, HostTensor::of({std::ssize(kPrompt)}, kPrompt));
  more.emplace(kMaxNewTokens, HostTensor::of<int32_t>({1, 1}, {new_tokens}));
  return {.request_id = id, .tensors = std::move(more), .is_streaming = streaming};
}

struct Answer {
  Tensors tensors;
  bool is_final = false;
  std::string error;

  Ids ids() const {
    const auto values = tensors.at(kOutputIds).values<int32_t>();
    return {values.begin(), values.end()};
  }
  Ids output() const {
    const Ids all = ids();
    return {all.begin() + std::ssize(kPrompt), all.end()};
  }
  HostTensor::Shape shape(const char* name) const { return tensors.at(name).shape(); }
};

Ids joined(const std::vector<Answer>& stream) {
  Ids all;
  for (const Answer& answer : stream) std::ranges::copy(answer.ids(), std::back_inserter(all));
  return all;
}

/// A program with a queue of requests, which keeps all that it is told. Set the hooks before `start`.
class Manager : public testing::Test {
 protected:
  void TearDown() override {
    manager.reset();
    EXPECT_THAT(children(), testing::IsEmpty());
  }

  void start(TrtGptModelType type = TrtGptModelType::kInflightFusedBatching) {
    const auto fetch = [this](int max_num) {
      if (on_fetch) on_fetch(max_num);
      const std::lock_guard lock(mutex_);
      return std::exchange(waiting_, {});
    };
    const auto respond = [this](uint64_t id, const std::vector<NamedTensor>& tensors, bool is_final,
                                const std::string& error) {
      Answer answer{.is_final = is_final, .error = error};
      for (const auto& [tensor, name] : tensors) answer.tensors[name] = tensor;
      if (on_response) on_response(id, answer);
      const std::lock_guard lock(mutex_);
      answers_[id].push_back(answer);
    };
    const auto report = [this](const std::string& json) {
      if (on_stats) on_stats();
      const std::lock_guard lock(mutex_);
      stats_.push_back(Json::parse(json));
    };
    manager = std::make_unique<GptManager>(
        tiny_llama(), type, GptManager::Callbacks{fetch, respond, poll, report}, params, terminate_id);
  }

  void send(std::vector<InferenceRequest> requests) {
    const std::lock_guard lock(mutex_);
    std::ranges::move(requests, std::back_inserter(waiting_));
  }

  std::vector<Answer> so_far(uint64_t id) {
    const std::lock_guard lock(mutex_);
    return answers_[id];
  }

  /// Takes the responses to `id`, once so many of them are final.
  std::vector<Answer> await(uint64_t id, int finals = 1) {
    EXPECT_TRUE(
        eventually([&] { return std::ranges::count(so_far(id), true, &Answer::is_final) == finals; }));
    const std::lock_guard lock(mutex_);
    return std::exchange(answers_[id], {});
  }

  Answer run(const InferenceRequest& one) {
    send({one});
    return await(one.request_id).back();
  }

  /// Of the whole run.
  std::vector<Json> stats() {
    manager->shutdown();
    return stats_;
  }

  /// A stream that takes 10 s, on any machine, and has begun.
  void start_slow_stream(uint64_t id) {
    InferenceRequest slow = request(id, 1000, {}, true);
    slow.logits_post_processor = [](auto&&...) { std::this_thread::sleep_for(10ms); };
    send({slow});
    ASSERT_TRUE(eventually([&] { return !so_far(id).empty(); }));
  }

  TrtGptModelOptionalParams params{.flags = light_flags()};
  std::optional<uint64_t> terminate_id;
  std::function<void(int)> on_fetch;
  std::function<void(uint64_t, const Answer&)> on_response;
  std::function<std::unordered_set<uint64_t>()> poll;
  std::function<void()> on_stats;
  std::unique_ptr<GptManager> manager;

 private:
  std::mutex mutex_;
  std::vector<InferenceRequest> waiting_;
  std::map<uint64_t, std::vector<Answer>> answers_;
  std::vector<Json> stats_;
};

TEST_F(Manager, AStreamIsTheWholeResponseOneTokenAtATime) {
  start();
  send({request(1, 6), request(2, 6, {}, true)});
  const std::vector<Answer> whole = await(1), stream = await(2);
  ASSERT_EQ(whole.size(), 1);
  EXPECT_THAT(whole[0].shape(kOutputIds), ElementsAre(1, 1, 11));
  EXPECT_TRUE(std::ranges::equal(whole[0].tensors.at(kOutputIds).values<int32_t>().first(5), kPrompt));
  EXPECT_THAT(whole[0].tensors.at(kSequenceLength).values<int32_t>(), ElementsAre(11));
  EXPECT_THAT(whole[0].shape(kContextLogits), ElementsAre(1, 1, 1));
  EXPECT_THAT(whole[0].shape(kGenerationLogits), ElementsAre(1, 1, 1, 1));
  ASSERT_EQ(stream.size(), 6);
  for (const Answer& answer : stream)
    EXPECT_THAT(answer.tensors.at(kSequenceLength).values<int32_t>(), ElementsAre(1));
  EXPECT_TRUE(stream.back().is_final);
  EXPECT_EQ(joined(stream), whole[0].output());
}

TEST_F(Manager, WordsAndTheEndIdShapeTheOutput) {
  start();
  const auto output = [this](Tensors more) {
    more.insert({{kRuntimeTopP, HostTensor::scalar(1.0F)}, {kTemperature, HostTensor::scalar(5.0F)}});
    return run(request(1, 8, more)).output();
  };
  const Ids plain = output({});
  ASSERT_EQ(std::ranges::count(plain, plain[2]), 1);
  const HostTensor words = HostTensor::of<int32_t>({1, 2, 3}, {319, plain[2], plain[3], 1, 3, -1});
  EXPECT_EQ(output({{kStopWordsList, words}}), Ids(plain.begin(), plain.begin() + 4));
  const Ids censored = output({{kBadWordsList, words}});
  EXPECT_EQ(std::ranges::mismatch(censored, plain).in1 - censored.begin(), 3);
  EXPECT_EQ(output({{kEndId, HostTensor::scalar(plain[2])}}), Ids(plain.begin(), plain.begin() + 2));
  EXPECT_GT(output({{kEndId, HostTensor::scalar(plain[2])}, {kMinLength, HostTensor::scalar(4)}}).size(), 3);
  EXPECT_EQ(
      output({{kEndId, HostTensor::scalar(-1)}, {kDraftInputIds, HostTensor::of<int32_t>({2}, {1, 2})}}),
      plain);
}

TEST_F(Manager, DraftsThatAreRightComeInOneStepAndChangeNothing) {
  start();
  const auto stream = [this](uint64_t id, const Ids& drafts) {
    send({request(id, 8,
                  {{kRuntimeTopP, HostTensor::scalar(1.0F)},
                   {kTemperature, HostTensor::scalar(5.0F)},
                   {kDraftInputIds, HostTensor::of<int32_t>({std::ssize(drafts)}, drafts)}},
                  true)});
    return await(id);
  };
  const Ids plain = joined(stream(1, {}));
  ASSERT_EQ(plain.size(), 8);
  const std::vector<Answer> partly = stream(2, {plain[0], plain[1], plain[2] ^ 1, plain[3]});
  EXPECT_EQ(joined(partly), plain);
  EXPECT_EQ(partly.size(), 6);
  const std::vector<Answer> wholly = stream(3, plain);
  EXPECT_EQ(joined(wholly), plain);
  EXPECT_EQ(wholly.size(), 1);
  EXPECT_THAT(stream(4, {100000}).back().error, testing::HasSubstr("draft_input_ids"));
}

TEST_F(Manager, LogitsAgreeWithTokensAndTheirLogProbs) {
  start();
  const HostTensor yes = HostTensor::scalar(true);
  const Answer answer = run(
      request(1, 3, {{kReturnLogProbs, yes}, {kReturnContextLogits, yes}, {kReturnGenerationLogits, yes}}));
  ASSERT_THAT(answer.shape(kContextLogits), ElementsAre(1, 5, kVocabulary));
  ASSERT_THAT(answer.shape(kGenerationLogits), ElementsAre(1, 1, 3, kVocabulary));
  const auto logits = answer.tensors.at(kGenerationLogits).values<float>();
  EXPECT_TRUE(std::ranges::equal(answer.tensors.at(kContextLogits).values<float>().last(kVocabulary),
                                 logits.first(kVocabulary)));
  double total = 0;
  for (size_t at = 0; at < 3; ++at) {
    const auto row = logits.subspan(at * kVocabulary, kVocabulary);
    EXPECT_EQ(std::ranges::max_element(row) - row.begin(), answer.output()[at]);
    double sum = 0;
    for (const float logit : row) sum += std::exp(logit);
    const double expected = std::ranges::max(row) - std::log(sum);
    EXPECT_NEAR(answer.tensors.at(kOutputLogProbs).values<float>()[at], expected, 1e-4);
    total += expected;
  }
  EXPECT_NEAR(answer.tensors.at(kCumLogProbs).values<float>()[0], total, 1e-3);
}

TEST_F(Manager, APostProcessorSeesTheTokensSoFarAndDecidesTheNext) {
  start();
  InferenceRequest counting = request(7, 4);
  counting.logits_post_processor = [](uint64_t id, HostTensor& logits, const std::vector<Ids>& tokens) {
    EXPECT_EQ(id, 7);
    EXPECT_THAT(logits.shape(), ElementsAre(1, 1, kVocabulary));
    logits.values<float>()[tokens.at(0).back() + 1] = 1000;
  };
  EXPECT_THAT(run(counting).output(), ElementsAre(10, 11, 12, 13));
}

TEST_F(Manager, ShorterBeamsArePadded) {
  params.max_beam_width = 3;
  start();
  Tensors beams{{kBeamWidth, HostTensor::scalar(3)}, {kPadId, HostTensor::scalar(-7)}};
  beams[kEndId] = HostTensor::scalar(run(request(1, 1)).output()[0]);
  const Answer answer = run(request(1, 6, beams));
  const auto lengths = answer.tensors.at(kSequenceLength).values<int32_t>();
  const int longest = std::ranges::max(lengths);
  ASSERT_THAT(answer.shape(kOutputIds), ElementsAre(1, 3, longest));
  ASSERT_EQ(lengths[0], 5);
  ASSERT_GT(longest, 5);
  EXPECT_EQ(answer.ids()[longest - 1], -7);
}

TEST_F(Manager, EachBadRequestIsToldWhyAndTheOthersFinish) {
  start();
  const Ids expected = run(request(100, 40)).output();
  const auto with = [](const char* name, const HostTensor& tensor) {
    return request(0, 4, {{name, tensor}});
  };
  const auto without = [](const char* name) {
    InferenceRequest lacking = request(0, 4);
    lacking.tensors.erase(name);
    return lacking;
  };
  const auto processed = [](LogitsPostProcessor edit) {
    InferenceRequest edited = request(0, 4);
    edited.logits_post_processor = std::move(edit);
    return edited;
  };
  std::vector<std::pair<InferenceRequest, std::string>> cases{
      {without(kInputIds), "input_ids is missing"},
      {without(kMaxNewTokens), "request_output_len (max_new_tokens) is missing"},
      {with(kInputIds, HostTensor::of<float>({1, 2}, {1, 2})), "input_ids is float32 [1, 2]; expected int32"},
      {with(kInputIds, HostTensor::of<int32_t>({2, 1}, {1, 2})), "input_ids is int32 [2, 1]"},
      {with(kInputIds, HostTensor::of<int32_t>({0}, {})), "input_ids must not be empty"},
      {with(kInputIds, HostTensor::scalar(320)), "input_ids has the token id 320"},
      {with(kMaxNewTokens, HostTensor::scalar(0)), "request_output_len must be 1 or more"},
      {with(kMaxNewTokens, HostTensor::scalar(5000)), "request_output_len is 5000"},
      {with(kTemperature, HostTensor::scalar(1)), "temperature is int32 [1]; expected float32"},
      {with(kRuntimeTopK, HostTensor::scalar(2.5F)), "runtime_top_k is 2.5"},
      {with(kRuntimeTopP, HostTensor::scalar(1.5F)), "runtime_top_p must be"},
      {with(kEndId, HostTensor::scalar(320)), "end_id is 320"},
      {with(kBeamWidth, HostTensor::scalar(2)), "max_beam_width, which is 1"},
      {with(kStopWordsList, HostTensor::of<int32_t>({2, 2}, {1, 2, 3, -1})),
       "stop_words_list has a word that ends at 3"},
      {with(kBadWordsList, HostTensor::of<int32_t>({2}, {1, 1})), "bad_words_list is int32 [2]"},
      {with(kBadWordsList, HostTensor::of<int32_t>({2, 1}, {999, 1})), "bad_words_list has the token id 999"},
      {with(kEmbeddingBias, HostTensor(DataType::kFloat32, {1, 3})), "expected float32 [1, 320]"},
      {with(kLoraTaskId, HostTensor::scalar<uint64_t>(1)), "LoRA is not supported"},
      {with(kPromptEmbeddingTable, HostTensor(DataType::kFloat16, {1, 2, 144})), "tables are not supported"},
      {with("top_k", HostTensor::scalar(1)), "no input tensor is named 'top_k'"},
      {processed([](auto&&...) { throw std::logic_error("oops"); }), "post-processor threw: oops"},
      {processed([](uint64_t, HostTensor& logits, auto&&) { logits = {}; }), "left float32 [0] in place of"}};
  std::vector<InferenceRequest> all{request(100, 40), request(100, 2)};
  for (uint64_t id = 0; auto& [bad, error] : cases) {
    bad.request_id = id++;
    all.push_back(bad);
  }
  send(all);
  for (const auto& [bad, error] : cases) EXPECT_THAT(await(bad.request_id).at(0).error, HasSubstr(error));
  const std::vector<Answer> both = await(100, 2);
  EXPECT_THAT(both.at(0).error, HasSubstr("id 100 is a duplicate"));
  EXPECT_EQ(both.at(1).output(), expected);
}

TEST_F(Manager, CallbacksThatThrowAreLoggedAndEndOnlyTheirOwnRequest) {
  on_fetch = [calls = 0](int) mutable {
    if (++calls % 2 == 1) throw std::runtime_error("no fetch");
  };
  on_response = [](uint64_t id, const Answer& answer) {
    if (id == 1 && !answer.is_final) throw std::runtime_error("no room");
  };
  poll = []() -> std::unordered_set<uint64_t> { throw 7; };
  on_stats = [] { throw std::runtime_error("no stats"); };
  testing::internal::CaptureStderr();
  start();
  send({request(1, 20, {}, true), request(2, 20, {}, true)});
  const std::vector<Answer> failed = await(1), unharmed = await(2);
  manager->shutdown();
  const std::string log = testing::internal::GetCapturedStderr();
  ASSERT_EQ(failed.size(), 1);
  EXPECT_THAT(failed[0].error, HasSubstr("send_response threw: no room"));
  EXPECT_EQ(joined(unharmed).size(), 20);
  EXPECT_THAT(log, testing::AllOf(HasSubstr("get_inference_requests threw: no fetch"),
                                  HasSubstr("poll_stop_signal threw"),
                                  HasSubstr("return_batch_manager_stats threw: no stats")));
  EXPECT_EQ(std::ranges::count(log, '\n'), 4);
}

TEST_F(Manager, TheEngineWaitsForSlowCallbacksSoANewRequestIsNotFarBehind) {
  int streamed = 0;
  std::atomic<int> streamed_at_answer = 0;
  on_response = [&](uint64_t id, const Answer&) {
    if (id == 2) streamed_at_answer = streamed;
    if (id != 1 || ++streamed > 1) return;
    std::this_thread::sleep_for(500ms);  // enough for hundreds of steps
    send({request(2, 1)});
  };
  start();
  send({request(1, 1000, {}, true)});
  await(2);
  manager->shutdown(0ms);
  EXPECT_LE(streamed_at_answer, 24);
}

TEST_F(Manager, AShutdownReleasesAnEngineThatWaitsForTheCallbacks) {
  on_response = [this](uint64_t, const Answer&) {
    std::this_thread::sleep_for(100ms);
    manager->shutdown(0ms);
  };
  start();
  send({request(1, 1000, {}, true)});
  EXPECT_THAT(await(1).back().error, HasSubstr("shut down"));
}

TEST_F(Manager, AStoppedRequestHasItsTokensSoFarAndFreesItsIdAndBlocks) {
  int streamed = 0;
  on_response = [&](uint64_t id, const Answer&) { streamed += id == 1 ? 1 : 0; };
  poll = [&] {
    std::this_thread::sleep_for(streamed == 2 ? 50ms : 0ms);  // the engine gets ahead
    return streamed == 3 ? std::unordered_set<uint64_t>{1, 2, 99} : std::unordered_set<uint64_t>();
  };
  start();
  send({request(1, 1000, {}, true), request(2, 1000)});
  const std::vector<Answer> stream = await(1), whole = await(2);
  EXPECT_EQ(stream.back().error + whole.back().error, "");
  EXPECT_EQ(joined(stream).size(), 3);
  EXPECT_EQ(whole.back().output(), joined(stream));
  EXPECT_EQ(run(request(1, 3)).output(), joined(stream));
  EXPECT_EQ(stats().back()["Used KV cache blocks"], Json(0));
}

std::vector<std::string> keys_of(const Json& object) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : object.as_object()) keys.push_back(key);
  return keys;
}

TEST_F(Manager, ReportsEachStepOfABatchInFlight) {
  params.kv_cache_config.max_tokens = 160;
  params.flags.emplace_back("--max_num_seqs=5");
  int least_room = 99;
  on_fetch = [&](int max_num) { least_room = std::min(least_room, max_num); };
  start();
  send({request(1, 2), request(2, 3)});
  await(2);
  const std::vector<Json> steps = stats();
  EXPECT_EQ(least_room, 3);
  ASSERT_EQ(steps.size(), 3);
  Json first = steps[0];
  EXPECT_THAT(first["Timestamp"].as_string(), testing::MatchesRegex("..-..-.... ..:..:.."));
  first.set("Timestamp", "");
  EXPECT_EQ(first.dump(), Json::parse(R"({"Timestamp": "", "Iteration Counter": 0, "Active Request Count": 2,
      "Max Request Count": 5, "Max KV cache blocks": 10, "Free KV cache blocks": 8, "Used KV cache blocks": 2,
      "Tokens per KV cache block": 16, "Scheduled Requests": 2, "Context Requests": 2, "Generation Requests": 0,
      "Paused Requests": 0, "Total Context Tokens": 10, "MicroBatch ID": 0})")
                              .dump());
  EXPECT_EQ(steps[2]["Generation Requests"], Json(1));
  EXPECT_EQ(steps[2]["Iteration Counter"], Json(2));
}

TEST_F(Manager, AStaticBatchCountsItsEmptySlotsAndTakesNoPostProcessor) {
  start(TrtGptModelType::kV1);
  InferenceRequest edited = request(3, 2);
  edited.logits_post_processor = [](auto&&...) {};
  send({request(1, 2), request(2, 4), edited});
  EXPECT_THAT(await(3).at(0).error, HasSubstr("static batches"));
  await(2);
  const Json last = stats().back();
  EXPECT_THAT(keys_of(last),
              testing::IsSupersetOf({"Scheduled Requests", "Context Requests", "Total Context Tokens"}));
  EXPECT_EQ(last["Total Generation Tokens"], Json(1));
  EXPECT_EQ(last["Empty Generation Slots"], Json(1));
}

TEST_F(Manager, AfterTheTerminatingIdActiveRequestsOutlastTheGrace) {
  terminate_id = 0;
  start();
  InferenceRequest slow = request(1, 20, {}, true);
  slow.logits_post_processor = [](auto&&...) { std::this_thread::sleep_for(5ms); };
  send({slow, {.request_id = 0}});
  ASSERT_TRUE(eventually([&] { return !so_far(1).empty(); }));
  send({request(2, 1)});
  manager->shutdown(1ms);
  EXPECT_FALSE(manager->running());
  EXPECT_EQ(joined(so_far(1)).size(), 20);
  EXPECT_TRUE(so_far(0).empty() && so_far(2).empty());
}

TEST_F(Manager, AShutdownInMidRequestEndsItAndFreesEverything) {
  start();  // the first start opens what a process keeps, such as a sanitizer's thread
  manager.reset();
  const auto held = [] {
    return std::pair(count_entries("/proc/self/fd"), count_entries("/proc/self/task"));
  };
  const auto before = held();
  start();
  start_slow_stream(1);
  EXPECT_EQ(manager->num_active_requests(), 1);
  manager->shutdown(20ms);
  EXPECT_THAT(so_far(1).back().error, HasSubstr("shut down before the request had ended"));
  EXPECT_EQ(manager->num_active_requests(), 0);
  EXPECT_THAT(children(), testing::IsEmpty());
  EXPECT_TRUE(eventually([&] { return held() <= before; }));
}

TEST_F(Manager, AnInterruptedShutdownEndsTheRequestsAtOnce) {
  start();
  start_slow_stream(1);
  EXPECT_THROW(manager->shutdown(1h, [] { throw 2; }), int);
  manager->wait_until_terminate();
  EXPECT_THAT(so_far(1).back().error, HasSubstr("shut down"));
}

TEST_F(Manager, ACallbackMayCallItsManagerAndDestroyIt) {
  const auto token = std::make_shared<int>();
  poll = [token] { return std::unordered_set<uint64_t>(); };
  on_response = [this](uint64_t, const Answer&) {
    if (!manager) return;
    EXPECT_EQ(manager->num_active_requests(), 1);
    EXPECT_THROW(manager->wait_until_terminate(), std::runtime_error);
    manager->shutdown(1h);
    manager.reset();
  };
  start();
  poll = {};
  send({request(1, 3, {}, true)});
  EXPECT_TRUE(await(1).back().is_final);
  EXPECT_TRUE(eventually([&] { return token.use_count() == 1; }));
}

std::vector<std::pair<bool, void (*)(int)>> signal_state() {
  sigset_t mask;
  ::pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  std::vector<std::pair<bool, void (*)(int)>> state;
  for (int number = 1; number < SIGSYS; ++number) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    state.emplace_back(sigismember(&mask, number), action.sa_handler);
  }
  return state;
}

class ManagerInAHost : public Manager, public testing::WithParamInterface<void (*)(int)> {};

void reap_all(int) {
  const int saved = errno;
  while (::waitpid(-1, nullptr, WNOHANG) > 0) continue;
  errno = saved;
}

TEST_P(ManagerInAHost, OutlivesItsMakersThreadAndAWorkerAndLeavesSignalsAlone) {
  const auto usual = std::signal(SIGCHLD, GetParam());
  const auto before = signal_state();
  std::thread([&] {
    start();
    EXPECT_EQ(signal_state(), before);
  }).join();
  const Ids expected = run(request(1, 8)).output();
  ASSERT_EQ(children().size(), 1);
  InferenceRequest troubled = request(2, 8);
  troubled.logits_post_processor = [worker = children()[0]](uint64_t, HostTensor&,
                                                            const std::vector<Ids>& tokens) mutable {
    if (tokens[0].size() == 8 && worker != 0) ::kill(std::exchange(worker, 0), SIGKILL);
  };
  EXPECT_EQ(run(troubled).output(), expected);
  manager.reset();
  EXPECT_EQ(signal_state(), before);
  std::signal(SIGCHLD, usual);
}

INSTANTIATE_TEST_SUITE_P(OnSigchld, ManagerInAHost, testing::Values(SIG_DFL, SIG_IGN, &reap_all));

TEST_F(Manager, WhatCannotStartIsRefusedByName) {
  const auto refused = [this](const TrtGptModelOptionalParams& bad) {
    return [this, bad] { params = bad, start(); };
  };
  const auto names = throws<std::invalid_argument>;
  EXPECT_THAT(refused({.flags = {"--no-such-flag"}}), names("unknown flag --no-such-flag"));
  EXPECT_THAT(refused({.flags = {"-dp", "2"}}), names("--data-parallel-size is for 'baton serve'"));
  EXPECT_THAT(refused({.flags = {"--device=cpu", "-tp", "99"}}), names("99"));
  EXPECT_THAT(refused({.max_beam_width = 0}), names("max_beam_width is 0"));
  EXPECT_THAT(refused({.kv_cache_config = {.sink_token_length = 4}}), names("sink_token_length"));
  EXPECT_THAT(refused({.kv_cache_config = {.free_gpu_memory_fraction = 2}}),
              names("free_gpu_memory_fraction"));
  EXPECT_THAT(refused({.kv_cache_config = {.max_attention_window = 8}, .flags = light_flags()}),
              names("max_attention_window is 8"));
  EXPECT_THAT([] { GptManager(tiny_llama(), TrtGptModelType::kV1, {}); }, names("needs the callbacks"));
}

TEST(HostTensor, RefusesAShapeOrTypeThatDoesNotFit) {
  EXPECT_THAT([] { HostTensor::of<int32_t>({2, 2}, {1}); }, throws<std::invalid_argument>("takes 16 bytes"));
  EXPECT_THAT([] { HostTensor(DataType::kInt32, {-1}); }, throws<std::invalid_argument>("[-1]"));
  EXPECT_THAT([] { HostTensor(DataType::kInt32, {INT64_MAX}); }, throws<std::invalid_argument>("no tensor"));
  EXPECT_THAT([] { HostTensor::scalar(1).values<float>(); }, throws<std::invalid_argument>("holds int32"));
  EXPECT_THAT([] { check_input_name(kOutputIds); }, throws<std::invalid_argument>("'output_ids'"));
}

}  // namespace
}  // namespace baton::test
