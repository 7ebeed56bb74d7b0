// What the router reads and writes: bodies, events, challenges and metrics.
#include <gmock/gmock.h>

#include <random>

#include "engine/http/transport/dialect.h"
#include "launch/router/challenges.h"
#include "launch/router/event_stream.h"
#include "launch/router/request_body.h"
#include "launch/router/router_metrics.h"

namespace baton::router {
namespace {

using Verdict = Challenges::Verdict;

std::string cleaned(const std::string& text) { return without_internal_fields(text, *parse_object(text)); }

std::vector<uint64_t> chunks(const Json::Object& body) {
  return read_prompt_key("/v1/any", body, 1).value().chunks;
}

bool begins_with(const std::vector<uint64_t>& whole, const std::vector<uint64_t>& start) {
  return !start.empty() && whole.size() > start.size() &&
         std::equal(start.begin(), start.end(), whole.begin());
}

TEST(RequestBody, InternalFieldsGoAndAllElseStaysByteForByte) {
  const std::vector<std::string> names = {R"("a")", R"("\"},")", R"("\\")", R"("disaggregate_info2")"};
  const std::vector<std::string> banned = {R"("disaggregate_info")", R"("kv\u005ftransfer_params")"};
  const std::vector<std::string> values = {"1.0",     " 18446744073709551615 ",
                                           R"("\\")", R"("}\",{")",
                                           "[[],{}]", R"({"disaggregate_info":[1e2,"]"]})"};
  std::mt19937 random(1);
  const auto any = [&](const std::vector<std::string>& list) { return list[random() % list.size()]; };
  for (int round = 0; round < 500; ++round) {
    std::string sent, kept;
    for (unsigned left = random() % 5; left > 0; --left) {
      const bool goes = random() % 3 == 0;
      const std::string member = any(goes ? banned : names) + " :" + any(values);
      sent += (sent.empty() ? "" : ",") + member;
      if (!goes) kept += (kept.empty() ? "" : ",") + member;
    }
    ASSERT_EQ(cleaned('{' + sent + '}'), '{' + kept + '}') << sent;
  }
}

TEST(RequestBody, AMemberIsAddedAtTheEnd) {
  EXPECT_EQ(with_member(" {\"a\": {\"b\":1.50} }\n", "c", "2"), " {\"a\": {\"b\":1.50} ,\"c\":2}");
}

TEST(RequestBody, ALongerPromptsKeyBeginsWithAShorterOnes) {
  const std::string text(200, 'x');
  EXPECT_TRUE(begins_with(chunks({{"prompt", text + text}}), chunks({{"prompt", text}})));
  EXPECT_TRUE(begins_with(chunks({{"prompt", Json::Array(40, 7)}}),
                          chunks({{"prompt", ""}, {"prompt_token_ids", Json::Array(20, 7)}})));
  const Json first = Json::Object{{"role", "user"}, {"content", text}};
  const Json again = Json::Object{{"content", text}, {"name", nullptr}, {"role", "user"}};
  EXPECT_TRUE(begins_with(chunks({{"messages", Json::Array{again, first}}}),
                          chunks({{"messages", Json::Array(1, first)}})));
  EXPECT_NE(chunks({{"prompt", text}, {"cache_salt", "s"}}), chunks({{"prompt", text}}));
}

TEST(RequestBody, AKeyBeginsWithTheInstructionsAndIgnoresMarksForCaching) {
  const std::string text(200, 'x');
  const Json plain = Json::Object{{"type", "text"}, {"text", text}};
  Json marked = plain;
  marked.set("cache_control", Json::Object{{"type", "ephemeral"}});
  const Json turn = Json::Object{{"role", "user"}, {"content", text}};
  EXPECT_TRUE(begins_with(chunks({{"messages", Json::Array(1, turn)}, {"system", Json::Array(1, plain)}}),
                          chunks({{"messages", Json::Array{}}, {"system", Json::Array(1, marked)}})));
  EXPECT_TRUE(begins_with(chunks({{"input", text}, {"instructions", text}}),
                          chunks({{"input", ""}, {"instructions", text}})));
}

TEST(RequestBody, OnlyARequestThatRunsTheModelHasAKey) {
  EXPECT_FALSE(read_prompt_key("/tokenize", Json::Object{{"prompt", "a"}}, 1));
  EXPECT_FALSE(read_prompt_key("/v1/messages/count_tokens", Json::Object{{"messages", Json::Array{}}}, 1));
  EXPECT_FALSE(read_prompt_key("/v1/pause", Json::Object{}, 1));
  EXPECT_TRUE(read_prompt_key("/v1/embeddings", Json::Object{{"input", "a"}}, 1));
}

TEST(EventStream, OnlyWholeEventsCount) {
  EXPECT_EQ(whole_events("a\n\nb\n\nc\n", 0), 6);
  EXPECT_EQ(whole_events("a\r\n\r\nb", 4), 5);
  EXPECT_EQ(whole_events("a\nb\n", 0), 0);
  EXPECT_EQ(opening_error_status(failure_events(http::Error::shutting_down(), http::Dialect::kOpenAi)), 503);
  EXPECT_EQ(opening_error_status("data: {\"error\"\n\n"), 0);
}

TEST(Challenges, AProofServesOnceForOneRequestAndNotForLong) {
  Challenges challenges("key");
  const Clock::time_point now = Clock::now();
  const std::string challenge = challenges.issue(now), proof = prove_request("key", challenge, "/a", "body");
  EXPECT_EQ(challenges.redeem(challenge, proof, "/b", "body", now), Verdict::kWrongKey);
  EXPECT_EQ(challenges.redeem(challenge, proof, "/a", "other", now), Verdict::kWrongKey);
  EXPECT_EQ(challenges.redeem(challenge, prove_request("", challenge, "/a", "body"), "/a", "body", now),
            Verdict::kWrongKey);
  EXPECT_EQ(Challenges("key").redeem(challenge, proof, "/a", "body", now), Verdict::kStale);
  EXPECT_EQ(challenges.redeem(challenge, proof, "/a", "body", now), Verdict::kProven);
  for (const int seconds : {0, 29, 30, 31, 1000}) {
    EXPECT_EQ(challenges.redeem(challenge, proof, "/a", "body", now + std::chrono::seconds(seconds)),
              Verdict::kStale);
  }
}

TEST(MergedMetrics, AMetricHasOneHeadAndASampleForEachEngine) {
  const std::string text =
      "# HELP a A\n# TYPE a gauge\na{m=\",engine=\\\"0\\\"\",engine=\"0\"} 1\n# HELP b B\n# TYPE b gauge\nb "
      "2\n";
  EXPECT_EQ(merge_engine_metrics(std::vector{text, text}),
            "# HELP a A\n# TYPE a gauge\n"
            "a{m=\",engine=\\\"0\\\"\",engine=\"0\"} 1\na{m=\",engine=\\\"0\\\"\",engine=\"1\"} 1\n"
            "# HELP b B\n# TYPE b gauge\nb{engine=\"0\"} 2\nb{engine=\"1\"} 2\n");
}

}  // namespace
}  // namespace baton::router
