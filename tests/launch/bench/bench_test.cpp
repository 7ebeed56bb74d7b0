#include <gmock/gmock.h>

#include <iterator>
#include <set>
#include <sstream>

#include "launch/bench/profile.h"
#include "launch/bench/report.h"
#include "launch/command_line.h"
#include "tests/support/rejects.h"

namespace baton::bench {
namespace {

using testing::HasSubstr;

// From its config.json: 32 layers, a hidden size of 960, 15 and 5 heads of 64, 2,560 inner and 49,152 ids.
Footprint smollm2_360m() {
  return {.layer_weights = int64_t{32} * 960 * (2 * 960 + 2 * 320 + 3 * 2560),
          .head_weights = int64_t{49152} * 960,
          .query_width = 960,
          .windows = std::vector(32, 0),
          .weight_bytes = 723'642'240,
          .position_bytes = int64_t{2} * 320 * 2};
}

double limit_of(const char* workload, Rates rates) {
  const std::vector<CallTimes> calls{{.ended = 1}};
  return *figures_of(Workload::parse(workload), calls, Machine{smollm2_360m(), rates}).front().limit;
}

TEST(Limits, AgreeWithThoseWorkedOutByHandForTwoZen3Cores) {
  EXPECT_NEAR(step_cost(smollm2_360m(), 1, {0, 512}).operations / 512, 661e6, 0.5e6);
  const Rates rates{31e9, 204e9};
  EXPECT_NEAR(limit_of("prefill", rates), 309, 0.5);
  EXPECT_NEAR(limit_of("decode", rates), 43, 0.5);
  EXPECT_NEAR(limit_of("serve", rates), 100, 3);
}

TEST(Limits, CountTheExpertsThatTheRowsChoose) {
  const Footprint model{.expert_share = 0.25, .weight_bytes = 100 + 400, .expert_bytes = 1600};
  EXPECT_DOUBLE_EQ(step_cost(model, 1, {0, 1}).bytes, 500);
  EXPECT_DOUBLE_EQ(step_cost(model, 2, {0, 1}).bytes, 500 + 300);  // a quarter of the rest
  EXPECT_DOUBLE_EQ(step_cost(model, 1, {0, 500}).bytes, 100 + 1600);
}

TEST(Limits, CountTheKvThatALongContextReads) {
  EXPECT_EQ(step_cost(smollm2_360m(), 2, {4095, 4096}).bytes, 723'642'240 + 2 * 4096 * 40960);
}

TEST(Limits, EqualACountOfEveryRowAndPosition) {
  std::mt19937 random(1);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  for (int trial = 0; trial < 300; ++trial) {
    const int window = below(8), sequences = 1 + below(3), begin = below(2) * below(12);
    const int end = begin + 1 + below(12), shared = below(begin > 0 ? begin : end);
    std::set<std::pair<int, int>> rows, read;
    int pairs = 0;
    for (int sequence = 0; sequence < sequences; ++sequence) {
      const auto place = [&](int position) { return std::pair(position < shared ? 0 : sequence, position); };
      for (int row = begin; row < end; ++row) {
        if (!rows.insert(place(row)).second) continue;
        for (int seen = row; seen >= 0 && (window == 0 || seen > row - window); --seen, ++pairs)
          read.insert(place(seen));
      }
    }
    const Footprint model{.layer_weights = 1000,
                          .head_weights = 70,
                          .query_width = 3,
                          .windows = {window},
                          .weight_bytes = 5000,
                          .position_bytes = 11};
    const Cost cost = step_cost(model, sequences, {begin, end}, shared);
    ASSERT_EQ(cost.bytes, 5000 + 11 * read.size()) << trial;
    ASSERT_EQ(cost.operations, 2000 * std::ssize(rows) + int64_t{140} * sequences + int64_t{12} * pairs)
        << trial;
  }
}

TEST(Calls, ShareOnlyThePrefixThatTheyShould) {
  std::mt19937_64 ids(1);
  for (const auto& [name, shared] : {std::pair{"serve", 0}, {"prefix", 896}}) {
    const std::vector<Call> calls = make_calls(Workload::parse(name), 50000, ids, 1, 0);
    ASSERT_EQ(calls.size(), 16U);
    const std::vector<Token>& first = calls.front().prompt;
    EXPECT_EQ(std::ranges::mismatch(first, calls.back().prompt).in1 - first.begin(), shared);
    EXPECT_EQ(calls.back().due, 0);
  }
}

TEST(Calls, ArriveAtTheRateOnOneScheduleWithFreshIds) {
  std::mt19937_64 ids(1);
  const Workload workload = Workload::parse("poisson:1000x2+2");
  const auto first = make_calls(workload, 50000, ids, 20, 7),
             second = make_calls(workload, 50000, ids, 20, 7);
  EXPECT_NEAR(first.back().due, 50, 5);
  EXPECT_EQ(first.back().due, second.back().due);
  EXPECT_NE(first.back().prompt, second.back().prompt);
}

TEST(Figures, TimeALongPromptAndItsOutputApart) {
  const std::vector<CallTimes> calls{{.ended = 2.5, .events = {2, 2.25, 2.5}}};
  const auto figures = figures_of(Workload::parse("long:1x100+3"), calls, {});
  EXPECT_EQ(figures.at(0).value, 50);
  EXPECT_EQ(figures.at(1).value, 4);
  EXPECT_FALSE(figures[0].share());
}

TEST(Figures, CountLatencyFromWhenACallWasDue) {
  const std::vector<CallTimes> calls{{.due = 0, .events = {1, 1.5}}, {.due = 4, .events = {7, 7.25}}};
  const auto figures =
      figures_of(Workload::parse("poisson:2x8+2"), calls, Machine{smollm2_360m(), {1e9, 1e15}});
  const std::vector<double> expected{2000, 2800, 2980, 375, 475, 497.5};  // numpy.percentile's
  ASSERT_EQ(figures.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(figures[i].value, expected[i], 1e-6);
  EXPECT_NEAR(*figures[0].share(), 724.0 / 2000, 1e-3);
}

TEST(Results, JudgeEachRoundByItsOwnLimit) {
  Results results({"a"});
  for (const auto& [value, limit] : {std::pair{10.0, 20.0}, {30.0, 40.0}, {20.0, 100.0}})
    results.add(0, {.name = "decode", .value = value, .limit = limit});
  EXPECT_EQ(results.to_json().as_array().at(0)["servers"]["a"],
            Json::parse(R"({"median": 20.0, "limit": 40.0, "share": 0.5, "rounds": [10.0, 30.0, 20.0]})"));
}

TEST(Profiles, KeepKindsOfStepApartAndLeaveOutTheWaitBeforeTheFirst) {
  Profile profile;
  profile.add(Json::parse(R"([
    {"rows": 8, "sequences": 2, "parts": {"between steps": [900000, 0, 0], "norm": [5000, 0, 0]}},
    {"rows": 2, "sequences": 2, "parts": {"between steps": [1000, 0, 0], "lm_head": [2000, 9000, 0]}},
    {"rows": 1, "sequences": 1, "parts": {"between steps": [1000, 0, 0], "lm_head": [4000, 9000, 0]}}])")
                  .as_array());
  const std::string text = format_profile("serve", profile.to_json());
  EXPECT_THAT(text, HasSubstr("| norm |      5.00 | 100.0 |"));
  EXPECT_THAT(text, HasSubstr("serve: 2 decode steps, of 1.5 rows"));
  EXPECT_THAT(text, HasSubstr("| lm_head       |      3.00 | 75.0 | 3.00 |"));
}

BenchCommand parse(const std::string& arguments) {
  std::istringstream words("bench " + arguments);
  return std::get<BenchCommand>(parse_command_line({std::istream_iterator<std::string>(words), {}}));
}

TEST(BenchFlags, TakeLabelledUrlsAndTheServersFlags) {
  const BenchCommand command =
      parse("--url a=b=http://[::1]:1/v1/ m -tp 2 --url=https://localhost/x=y --profile");
  ASSERT_EQ(command.options.others.size(), 2U);
  EXPECT_EQ(command.options.others[0].label, "a=b");
  EXPECT_EQ(command.options.others[0].url, "http://[::1]:1");
  EXPECT_EQ(command.options.others[1].label, "localhost/x=y");
  EXPECT_EQ(command.server.config.parallel.tensor_parallel_size, 2);
  EXPECT_TRUE(command.server.config.device.profile_steps);
  EXPECT_EQ(command.server.http.port, 0);
}

TEST(BenchFlags, AreRefusedWithTheReason) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "nothing to measure"},
      {"m --workloads fast", "'fast'; expected prefill, decode"},
      {"m --workloads serve,serve", "twice"},
      {"m --workloads serve:", "as in serve:16x128+64"},
      {"m --workloads serve:4x8", "REQUESTSxPROMPT+NEW"},
      {"m --workloads serve:4x8+2k", "REQUESTSxPROMPT+NEW"},
      {"m --workloads serve:-4x8+2", "REQUESTSxPROMPT+NEW"},
      {"m --workloads serve:1x99999999999+2", "REQUESTSxPROMPT+NEW"},
      {"m --workloads serve:5000x8+2", "at most 1000 requests"},
      {"m --workloads poisson:4x8+1", "two new tokens"},
      {"m --workloads long:2x8+2", "one request"},
      {"m --rounds 0", "--rounds is 0"},
      {"m --request-rate 0", "--request-rate is 0"},
      {"m --timeout -1", "--timeout is -1"},
      {"m --bandwidth 30", "go together"},
      {"m --bandwidth 30 --peak 0", "--peak is 0"},
      {"m --block-size 0", "--block-size"},
      {"m -dp 2", "give its --url"},
      {"m --url baton=http://localhost", "two servers are called 'baton'"},
      {"--url localhost:8000", "expected [LABEL=]URL"},
      {"--url ftp://localhost", "expected [LABEL=]URL"},
      {"--url =http://localhost", "expected [LABEL=]URL"},
      {"--url http://localhost --profile", "--profile needs a MODEL"},
      {"--url http://localhost --bandwidth 1 --peak 1", "need a MODEL"},
  };
  for (const auto& refused : cases)
    EXPECT_THAT(test::rejection([&] { parse(refused.first); }), HasSubstr(refused.second)) << refused.first;
}

}  // namespace
}  // namespace baton::bench
