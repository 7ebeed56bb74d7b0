// Logits, edits and beams on worker processes with a real model. It is built once for each device.
#include <gmock/gmock.h>

#include <cmath>
#include <csignal>
#include <fstream>

#include "common/json.h"
#include "engine/executor/process_executor.h"
#include "engine/recovery/replaceable_executor.h"
#include "tests/engine/scripted_engine.h"
#include "tests/support/paths.h"

namespace baton::test {
namespace {

constexpr bool kOnCpu = std::string_view(BATON_TEST_DEVICE) == "cpu";

std::unique_ptr<Engine> start_engine(Config config,
                                     const std::filesystem::path& folder = fixture("models/llama")) {
  config.model.model = folder;
  config.device.device = BATON_TEST_DEVICE;
  config.device.threads = config.parallel.tensor_parallel_size;
  if (!kOnCpu) config.device.device_ids.assign(config.parallel.tensor_parallel_size, 0);
  config.log_level = "warning";
  auto model = std::make_shared<ServedModel>(read_served_model(config, folder, fixture("models/llama")));
  config.model.max_model_len = model->max_model_len;
  const StartWorkers start = [model](const Config& now, const std::stop_token& stop) {
    return start_process_executor(
        {.config = now,
         .folder = model->folder,
         .spec = model->spec,
         .sampled_vocabulary = model->sampled_vocabulary(),
         .program = std::filesystem::canonical("/proc/self/exe").parent_path() / BATON_TEST_PROGRAM},
        stop);
  };
  return std::make_unique<Engine>(config, model, start_replaceable_executor(config, start));
}

void kill_a_worker() {
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    if (pid_t child = 0; std::ifstream(thread.path() / "children") >> child) {
      ASSERT_EQ(kill(child, SIGKILL), 0);
      return;
    }
  }
  FAIL() << "this process has no child";
}

double metric(const Engine& engine, const std::string& name) {
  const std::string text = engine.metrics();
  return std::stod(text.substr(text.find(' ', text.find('\n' + name))));
}

Request sampled(Token first) {
  Request request = counting_request(9, kOnCpu ? 30 : 5, first);
  request.sampling = {.seed = 3,
                      .temperature = 0.9,
                      .top_p = 0.95,
                      .repetition_penalty = 1.2,
                      .logprobs = 2,
                      .prompt_logprobs = 0};
  request.prompt_logits = request.output_logits = true;
  return request;
}

Request searching(Token first) {
  Request request = sampled(first);
  request.choices = 2;
  request.beams = {.width = 3};
  return request;
}

Request editing(Request request) {
  request.edit_logits = true;
  return request;
}

bool leave_alone(LogitsToEdit& /*question*/) { return true; }

/// The kernels' logprobs, which other tests compare with transformers', must follow from the logits.
void expect_logits_give(const std::vector<float>& logits, const std::vector<ScoredToken>& tokens) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::span row = std::span(logits).subspan(i * kVocabulary, kVocabulary);
    double sum = 0;
    for (const double logit : row) sum += std::exp(logit);
    EXPECT_NEAR(row[tokens[i].token] - std::log(sum), tokens[i].logprob, 1e-5);
  }
}

TEST(RealWorkers, LogitsEditsAndBeamsKeepThePromiseOverRanksPreemptionAndKills) {
  auto engine = start_engine({});
  const std::vector<Request> requests{sampled(10), searching(30), sampled(50)};
  std::vector<Joined> plain;
  for (const Request& request : requests) {
    const Joined& reply = plain.emplace_back(start_on(*engine, request).wait());
    ASSERT_EQ(reply.prompt_logits.size(), 9 * kVocabulary) << reply.error;
    expect_logits_give(reply.prompt_logits, reply.prompt_logprobs);
    for (const ChoiceUpdate& choice : reply.choices) {
      ASSERT_EQ(choice.logits.size(), *request.max_tokens * kVocabulary);
      expect_logits_give(choice.logits, choice.tokens);
    }
  }
  Request bare = requests[0];
  bare.prompt_logits = bare.output_logits = false;
  EXPECT_EQ(start_on(*engine, bare).wait().choices[0].tokens, plain[0].choices[0].tokens);

  const Joined forced = start_on(*engine, editing(requests[0]), [](LogitsToEdit& question) {
                          std::ranges::fill(question.logits, -HUGE_VALF);
                          question.logits[100 + question.tokens[0].size()] =
                              question.tokens[0].size() % 2 == 0 ? 0 : HUGE_VALF;
                          return true;
                        }).wait();
  ASSERT_EQ(forced.error, "");
  for (int i = 0; i < *requests[0].max_tokens; ++i) EXPECT_EQ(forced.ids().at(i), 109 + i);
  EXPECT_EQ(forced.choices[0].logits[0], plain[0].choices[0].logits[0]);

  engine.reset();
  engine = start_engine({.cache = {.block_size = 4, .num_blocks_override = kOnCpu ? 24 : 14},
                         .scheduler = {.max_num_batched_tokens = 7},
                         .parallel = {.tensor_parallel_size = kOnCpu ? 3 : 2}});
  int edits = 0;
  const Edit kill_once = [&](LogitsToEdit&) {
    if (++edits == 3) kill_a_worker();
    return true;
  };
  std::vector<Pending> all;
  engine->submit_together([&] {
    for (size_t i = 0; i < requests.size(); ++i) {
      Request request = i < 2 ? editing(requests[i]) : requests[i];
      request.priority = -static_cast<int>(i);
      all.push_back(start_on(*engine, request, kill_once));
    }
  });
  for (size_t i = 0; i < all.size(); ++i) EXPECT_TRUE(all[i].wait().same_reply(plain[i])) << i;
  EXPECT_EQ(metric(*engine, "baton:worker_replacements_total"), 1);
  EXPECT_GT(metric(*engine, "vllm:num_preemptions_total"), 0);
}

TEST(RealWorkers, ARowOfLogitsMayBeLargerThanTheQueues) {
  if (!kOnCpu) GTEST_SKIP() << "the queues are the same on every device";
  constexpr int kWide = 300'000;
  Json json = Json::parse_file(fixture("models/llama/config.json"));
  json.set("vocab_size", kWide);
  json.set("hidden_size", 16);
  const ScratchFolder folder;
  folder.write("config.json", json.dump());
  const auto engine = start_engine(
      {.load = {.load_format = "dummy"}, .parallel = {.tensor_parallel_size = 2}}, folder.path());
  Request request = sampled(10);
  request.prompt = counting_request(60, 1).prompt;  // more logits than one step returns
  request.max_tokens = 4;
  Pending first = start_on(*engine, editing(request), leave_alone), second = start_on(*engine, request);
  const Joined edited = first.wait();
  EXPECT_EQ(edited.prompt_logits.size(), 60 * kWide) << edited.error;
  EXPECT_TRUE(edited.same_reply(second.wait()));
}

}  // namespace
}  // namespace baton::test
