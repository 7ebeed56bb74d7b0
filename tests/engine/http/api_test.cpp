// The API over a real engine whose workers follow a script.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "engine/engine.h"
#include "engine/http/anthropic/messages.h"
#include "engine/http/api_server.h"
#include "engine/http/openai/logprobs.h"
#include "engine/http/responses/responses.h"
#include "tests/engine/http/client.h"
#include "tests/engine/scripted_executor.h"
#include "tests/support/paths.h"

namespace baton {
namespace {

using test::Client;
using test::get_text;
using test::post_text;
using test::Response;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr Token kEos = 2;
constexpr std::string_view kMixed = "é€😀";
constexpr const char* kCompletions = "/v1/completions";
constexpr const char* kChat = "/v1/chat/completions";

std::string spell(const Tokenizer& tokenizer, std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    Token id = 0;
    while (tokenizer.bytes(id) != std::string_view(&byte, 1)) ++id;
    spelling += tokenizer.spelling(id);
  }
  return spelling;
}

/// The tiny Llama's tokenizer, with a token for each piece that the tests say.
Tokenizer make_tokenizer() {
  Json file = Json::parse_file(test::fixture("models/llama/tokenizer.json"));
  const Tokenizer plain = Tokenizer::from_json(file, {});
  std::vector<std::string_view> pieces{"go E", "Ds on"};
  for (size_t start = 0; start < kMixed.size(); ++start) {
    for (size_t size = 2; start + size <= kMixed.size(); ++size) pieces.push_back(kMixed.substr(start, size));
  }
  Json model = file["model"], vocabulary = model["vocab"];
  for (Token id = plain.size(); const std::string_view piece : pieces)
    vocabulary.set(spell(plain, piece), id++);
  model.set("vocab", vocabulary);
  file.set("model", model);
  return Tokenizer::from_json(file, {});
}

Json first_choice(const Json& reply) { return reply["choices"].as_array().at(0); }

std::string text_of(const Json& choice) {
  if (choice.find("text")) return choice["text"].as_string();
  return choice[choice.find("delta") ? "delta" : "message"]["content"].as_string();
}

std::vector<std::string> texts_of(const std::vector<Json>& events) {
  std::vector<std::string> texts;
  texts.reserve(events.size());
  for (const Json& event : events) texts.push_back(text_of(first_choice(event)));
  return texts;
}

std::string joined(const std::vector<Json>& events) {
  std::string text;
  for (const std::string& piece : texts_of(events)) text += piece;
  return text;
}

/// Insists on the exact framing that load generators rely on. Json::parse refuses invalid UTF-8.
std::vector<Json> parse_events(std::string_view body) {
  std::vector<Json> events;
  while (body != "data: [DONE]\n\n") {
    const size_t end = body.find('\n');
    if (!body.starts_with("data: ") || body.substr(end, 2) != "\n\n")
      throw std::runtime_error("not an event");
    events.push_back(Json::parse(body.substr(6, end - 6)));
    body.remove_prefix(end + 2);
  }
  return events;
}

std::vector<Json> read_events(Client& client) {
  std::string body;
  while (const auto chunk = client.read_chunk()) body += *chunk;
  return parse_events(body);
}

/// The workers say the tokens that come after the prompt's first, and then EOS.
std::optional<Token> recite(const test::ScriptedSequence& sequence) {
  const size_t next = sequence.output().size() + 1;
  return next < sequence.prompt().size() ? sequence.prompt()[next] : kEos;
}

class Api : public testing::Test {
 protected:
  void SetUp() override {
    auto model = std::make_shared<ServedModel>(
        ServedModel{.names = {"tiny", "alias"},
                    .spec = {.vocab_size = tokenizer_.size()},
                    .max_model_len = 16000,
                    .tokenizer = tokenizer_,
                    .eos_tokens = {kEos},
                    .defaults = {.temperature = 0.5, .top_p = 0.75, .top_k = 7}});
    auto executor = std::make_unique<test::ScriptedExecutor>(recite);
    workers_ = executor.get();
    engine_.emplace(Config{}, std::move(model), std::move(executor));
    server_.start(*engine_, Config{});
    port_ = std::stoi(server_.url().substr(server_.url().rfind(':') + 1));
  }

  void TearDown() override {
    server_.stop();
    workers_->resume();
  }

  /// A body, for either route, whose reply is `pieces`. `more` is further members, as JSON.
  std::string saying(const std::vector<std::string_view>& pieces, std::string_view more = "") const {
    Json::Array ids{1};
    for (const std::string_view piece : pieces) ids.emplace_back(*tokenizer_.find(spell(tokenizer_, piece)));
    return fmt::format(R"({{"prompt_token_ids": {}{}{}}})", Json(ids).dump(), more.empty() ? "" : ",", more);
  }

  Response post(std::string_view path, const std::string& body, std::string_view headers = "") const {
    return Client(port_).ask(post_text(path, body, headers));
  }

  std::vector<Json> stream(std::string_view path, const std::string& body) const {
    Json fields = Json::parse(body);
    fields.set("stream", true);
    return parse_events(post(path, fields.dump()).body);
  }

  SamplingParams sampling_for(const std::string& body) {
    const Response response = post(kCompletions, body);
    EXPECT_EQ(response.status, 200) << response.body;
    SamplingParams last;
    for (const StepRequest& step : workers_->steps()) {
      if (!step.admitted.empty()) last = step.admitted.back().sampling;
    }
    return last;
  }

  /// Returns once a long request is running and the workers have paused.
  void send_endless(Client& client, bool stream) {
    const size_t before = workers_->steps().size();
    workers_->pause_after(3);
    client.send(
        post_text(kCompletions,
                  saying({"a"}, fmt::format(R"("max_tokens":10000,"ignore_eos":true,"stream":{})", stream))));
    ASSERT_TRUE(workers_->wait_until_submitted(before + 4));
  }

  const Tokenizer tokenizer_ = make_tokenizer();
  test::ScriptedExecutor* workers_ = nullptr;
  std::optional<Engine> engine_;
  ApiServer server_{{.port = 0}};
  int port_ = 0;
};

TEST_F(Api, S01SplitCharactersArriveWhole) {
  for (unsigned cuts = 0; cuts < 1U << (kMixed.size() - 1); ++cuts) {
    std::vector<std::string_view> pieces;
    for (size_t start = 0, end = 1; end <= kMixed.size(); ++end) {
      if (end < kMixed.size() && (cuts >> (end - 1) & 1) == 0) continue;
      pieces.push_back(kMixed.substr(start, end - start));
      start = end;
    }
    ASSERT_EQ(joined(stream(kCompletions, saying(pieces))), kMixed) << cuts;
    const std::vector<Json> chat = stream(kChat, saying(pieces, R"("logprobs":true)"));
    ASSERT_EQ(joined(chat), kMixed) << cuts;
    ASSERT_THAT(Json(chat).dump(), Not(HasSubstr("\uFFFD")));
  }
}

TEST_F(Api, S02AStopStringAcrossTokensNeverShows) {
  for (const char* path : {kCompletions, kChat}) {
    const std::string stopped = saying({"go E", "N", "Ds on"}, R"("stop":"END")");
    const std::vector<Json> events = stream(path, stopped);
    EXPECT_EQ(joined(events), "go ");
    for (const Json& choice : {first_choice(events.back()), first_choice(post(path, stopped).json())}) {
      EXPECT_EQ(choice["finish_reason"].as_string(), "stop");
      EXPECT_EQ(choice["stop_reason"].as_string(), "END");
    }
    EXPECT_EQ(text_of(first_choice(post(path, stopped).json())), "go ");

    const std::string cut = saying({"go E", "N", "Ds on"}, R"("stop":["END"],"max_tokens":2)");
    EXPECT_EQ(joined(stream(path, cut)), "go EN");
    const Json whole = first_choice(post(path, cut).json());
    EXPECT_EQ(text_of(whole), "go EN");
    EXPECT_EQ(whole["finish_reason"].as_string(), "length");
  }
}

TEST_F(Api, AChatStreamIsTheRoleThenAChunkForEachTokenThenTheUsage) {
  std::vector<Json> events = stream(kChat, saying({"a", "b"}, R"("stream_options":{})"));
  for (const Json& event : events) {
    EXPECT_EQ(event["id"], events[0]["id"]);
    EXPECT_EQ(event["object"].as_string(), "chat.completion.chunk");
    EXPECT_EQ(event["model"].as_string(), "tiny");
    EXPECT_EQ(event["system_fingerprint"].as_string(), "scripted");
  }
  EXPECT_EQ(events.back()["choices"].dump(), "[]");
  EXPECT_EQ(events.back()["usage"].dump(), R"({"prompt_tokens":3,"completion_tokens":3,"total_tokens":6})");
  events.pop_back();
  EXPECT_EQ(first_choice(events[0])["delta"].dump(), R"({"role":"assistant","content":""})");
  EXPECT_THAT(texts_of(events), ElementsAre("", "a", "b", ""));
  EXPECT_TRUE(first_choice(events[2])["finish_reason"].is_null());
  EXPECT_EQ(first_choice(events[3])["finish_reason"].as_string(), "stop");
}

TEST_F(Api, NoEventComesBeforeTheFirstToken) {
  workers_->pause_after(0);
  Client client(port_);
  client.send(post_text(kChat, saying({"a"}, R"("stream":true)")));
  EXPECT_EQ(client.read_head().headers["Content-Type"], "text/event-stream; charset=utf-8");
  EXPECT_EQ(Client(port_).ask(get_text("/health")).status, 200);
  EXPECT_FALSE(client.has_input());
  workers_->resume();
  EXPECT_THAT(*client.read_chunk(), HasSubstr(R"("role":"assistant")"));
}

TEST_F(Api, ChunksMayGatherSeveralTokens) {
  EXPECT_THAT(
      texts_of(stream(kCompletions, saying({"a", "b", "c", "d"}, R"("max_streaming_response_tokens":3)"))),
      ElementsAre("abc", "d"));
}

TEST_F(Api, AStopIdIsTheStopReasonAndEosIsNot) {
  const Token b = *tokenizer_.find("b");
  const Json choice =
      first_choice(post(kCompletions, saying({"a", "b"}, fmt::format(R"("stop_token_ids":[{}])", b))).json());
  EXPECT_EQ(text_of(choice), "a");
  EXPECT_EQ(choice["stop_reason"].as_int(), b);
  EXPECT_TRUE(first_choice(post(kCompletions, saying({"a"})).json())["stop_reason"].is_null());
}

TEST_F(Api, EchoedLogprobsNamePartsOfCharactersAndPointIntoTheText) {
  const std::string body = saying({"\xC3", "\xA9", "a"}, R"("echo":true,"logprobs":0)");
  const Json choice = first_choice(post(kCompletions, body).json());
  EXPECT_EQ(text_of(choice), "<|im_start|>éaéa");
  EXPECT_EQ(choice["logprobs"]["tokens"], Json::parse(R"(["<|im_start|>", "bytes:\\xc3", "bytes:\\xa9", "a",
                            "bytes:\\xc3", "bytes:\\xa9", "a", "<|im_end|>"])"));
  EXPECT_EQ(choice["logprobs"]["text_offset"].dump(), "[0,12,12,13,14,14,15,16]");
}

TEST_F(Api, NeighbouringFloatsPrintDifferentlyAndInfinityIsFloored) {
  const float value = -0.1F, next = std::nextafter(value, 0.F);
  const ScoredToken scored{
      .token = 5, .logprob = -std::numeric_limits<float>::infinity(), .top = {{6, next}, {7, value}}};
  const Json written = Json::parse(openai::LogprobWriter(tokenizer_, false).chat({&scored, 1}, 2).dump());
  const Json& entry = written["content"].as_array().at(0);
  EXPECT_EQ(entry["logprob"].as_number(), -9999);
  EXPECT_EQ(entry["top_logprobs"].as_array().at(0)["logprob"].as_number(), double{next});
  EXPECT_EQ(entry["top_logprobs"].as_array().at(1)["logprob"].as_number(), double{value});
}

TEST_F(Api, UnsetFieldsTakeTheModelsDefaultsAndAFreshSeed) {
  SamplingParams first = sampling_for(saying({}, R"("temperature":null,"seed":-1)"));
  EXPECT_NE(first.seed, sampling_for(saying({}, R"("seed":-1)")).seed);
  first.seed = 0;
  EXPECT_EQ(first, (SamplingParams{.temperature = 0.5, .top_p = 0.75, .top_k = 7, .stop_tokens = {kEos}}));
}

TEST_F(Api, EverySamplingFieldReachesTheWorkers) {
  const auto id = [&](std::string_view bytes) { return *tokenizer_.find(spell(tokenizer_, bytes)); };
  const SamplingParams expected{
      .seed = 42,
      .temperature = 2,
      .top_p = 0.25,
      .top_k = 0,
      .min_p = 0.125,
      .repetition_penalty = 1.5,
      .presence_penalty = -1,
      .frequency_penalty = 0.5,
      .logit_bias = {{3, -100.F}, {9, 100.F}},
      .allowed_tokens = {2, 3},
      // " the" is one token, as "the" is. " q" is longer than "q", which already covers it.
      .bad_words = {{id("the")}, {id(" the")}, {id("q")}, {11}},
      .stop_tokens = {8},
      .min_tokens = 1,
      .logprobs = 3,
      .prompt_logprobs = 4,
      .temp_scaled_logprobs = true,
      .top_p_normalized_logprobs = true};
  EXPECT_EQ(sampling_for(saying({"a"}, R"("seed":42, "temperature":2, "top_p":0.25, "top_k":-1, "min_p":0.125,
      "repetition_penalty":1.5, "presence_penalty":-1, "frequency_penalty":0.5, "max_tokens":2,
      "logit_bias":{"9":1,"3":-101,"09":1e300}, "allowed_token_ids":[2,3], "bad_words":["  the","q"],
      "bad_words_token_ids":[11], "stop_token_ids":[8], "ignore_eos":true, "min_tokens":1, "logprobs":3,
      "prompt_logprobs":4, "temp_scaled_logprobs":true, "top_p_normalized_logprobs":true)")),
            expected);
}

TEST_F(Api, OneBadPromptKeepsTheWholeListFromRunning) {
  const Response response = post(kCompletions, R"({"prompt":[[5,6],[5,99999]],"stream":true})");
  EXPECT_EQ(response.status, 400);
  EXPECT_EQ(response.json()["error"]["param"].as_string(), "prompt");
  post(kCompletions, saying({}));
  size_t admitted = 0;
  for (const StepRequest& step : workers_->steps()) admitted += step.admitted.size();
  EXPECT_EQ(admitted, 1);
}

TEST_F(Api, AFullQueueGets429) {
  workers_->pause_after(0);
  Client filler(port_);
  const Json::Array prompts(Engine::kMaxOpenChoices / 1024, Json::Array{5});
  filler.send(
      post_text(kCompletions, Json(Json::Object{{"prompt", prompts}, {"n", 1024}, {"stream", true}}).dump()));
  ASSERT_EQ(filler.read_head().status, 200);
  const Response refusal = post(kCompletions, saying({}, R"("stream":true)"));
  EXPECT_EQ(refusal.status, 429);
  EXPECT_EQ(refusal.headers.at("Retry-After"), "1");
}

TEST_F(Api, TheRequestIdComesFromTheHeaderOrTheBodyOrIsMade) {
  const std::string named = saying({}, R"("request_id":"from\nbody")");
  Response response = post(kChat, named, "x-request-id: from-header\r\n");
  EXPECT_EQ(response.json()["id"].as_string(), "chatcmpl-from-header");
  EXPECT_EQ(response.headers["X-Request-Id"], "from-header");
  response = post(kCompletions, named);
  EXPECT_EQ(response.json()["id"].as_string(), "cmpl-from\nbody");
  EXPECT_EQ(response.headers["X-Request-Id"], "from%0Abody");
  response = post(kCompletions, saying({}));
  EXPECT_EQ(response.json()["id"].as_string(), "cmpl-" + response.headers["X-Request-Id"]);
  EXPECT_NE(response.json()["id"], post(kCompletions, saying({})).json()["id"]);
}

TEST_F(Api, S31AHangUpAbortsTheRequestAtTheNextStep) {
  for (const bool stream : {false, true}) {
    const size_t before = workers_->steps().size();
    Client client(port_);
    send_endless(client, stream);
    client.finish_sending();
    client.read_to_end();
    // The I/O thread aborts as it closes, so it has done so by the time that it answers again.
    Client(port_).ask(get_text("/health"));
    workers_->resume();
    ASSERT_TRUE(workers_->wait_until_all_released());
    EXPECT_LT(workers_->steps().size(), before + 10);
  }
  EXPECT_EQ(joined(stream(kCompletions, saying({"o", "k"}))), "ok");
}

TEST_F(Api, ALongRequestIsReadWhileOthersAreAnswered) {
  // It is short to send, and keeps a thread busy up to the limit of a template's steps.
  const std::string slow = R"({"messages": [{"role": "user", "content": ""}], "chat_template":
      "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}"})";
  bool overtaken = false;
  for (int attempt = 0; attempt < 20 && !overtaken; ++attempt) {  // a busy machine may delay the others too
    Client client(port_);
    client.send(post_text(kChat, slow));
    for (int i = 0; i < 3; ++i) EXPECT_EQ(joined(stream(kCompletions, saying({"o", "k"}))), "ok");
    overtaken = !client.has_input();
    EXPECT_EQ(client.read_response().json()["error"]["param"].as_string(), "chat_template");
  }
  EXPECT_TRUE(overtaken);
}

TEST_F(Api, StoppingAbortsOpenRequestsWithAnError) {
  Client whole(port_), streamed(port_);
  send_endless(whole, false);
  streamed.send(post_text(kChat, saying({"a"}, R"("stream":true,"max_tokens":10000,"ignore_eos":true)")));
  ASSERT_EQ(streamed.read_head().status, 200);
  server_.stop();

  const Response response = whole.read_response();
  EXPECT_EQ(response.status, 503);
  EXPECT_THAT(response.json()["error"]["message"].as_string(), HasSubstr("shutting down"));
  EXPECT_THAT(read_events(streamed), ElementsAre(response.json()));
  workers_->resume();
  ASSERT_TRUE(workers_->wait_until_all_released());
  EXPECT_LT(workers_->steps().size(), 10);
}

TEST_F(Api, AFailedWorkerEndsAStreamWithAnErrorEventAndTheRestWithAStatus) {
  Client whole(port_), streamed(port_);
  send_endless(whole, false);
  streamed.send(post_text(kChat, saying({"a"}, R"("stream":true)")));
  ASSERT_EQ(streamed.read_head().status, 200);
  workers_->fail("rank 1 died");

  const Response response = whole.read_response();
  EXPECT_EQ(response.status, 500);
  EXPECT_THAT(response.json()["error"]["message"].as_string(), HasSubstr("rank 1 died"));
  EXPECT_THAT(read_events(streamed), ElementsAre(response.json()));
  EXPECT_EQ(whole.ask(get_text("/health")).status, 503);
  EXPECT_EQ(post(kCompletions, saying({}, R"("stream":true)")).status, 503);
}

TEST_F(Api, ResponsesAndMessagesTellOfAFailureOrAnAbortInTheirOwnWords) {
  const openai::ReplyOptions options{.prompts = {{.tokens = {1}}}};
  const auto response = responses::make_reply_format(options, tokenizer_, Json::Object{});
  const auto message = anthropic::make_reply_format(options, tokenizer_);
  for (ReplyFormat* format : {response.get(), message.get()}) format->events(0, {.choices = {{.text = "a"}}});
  const http::Error error(500, "rank 1 died");
  EXPECT_THAT(response->failure_events(error),
              testing::MatchesRegex(R"(event: error.*"sequence_number":5.*rank 1 died.*)"
                                    R"(event: response.failed.*"sequence_number":6.*"status":"failed".*)"));
  EXPECT_EQ(message->failure_events(error),
            "event: error\ndata: "
            R"({"type":"error","error":{"type":"api_error","message":"rank 1 died"}})"
            "\n\n");

  for (ReplyFormat* format : {response.get(), message.get()})
    format->events(0, {.choices = {{.finish = FinishReason::kAbort}}});
  EXPECT_THAT(response->closing_events(), testing::StartsWith("event: response.incomplete\n"));
  EXPECT_THAT(message->closing_events(), HasSubstr(R"("stop_reason":"pause_turn")"));
}

}  // namespace
}  // namespace baton
