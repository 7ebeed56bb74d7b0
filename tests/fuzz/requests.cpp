// An input is {"route", "server", "body", "says"}. The body is read as by a server of that kind, and the call
// is answered as if the model said that text.
#include "engine/http/openai/requests.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "common/cluster_key.h"
#include "engine/engine.h"
#include "engine/guidance/guide_maker.h"
#include "engine/http/anthropic/messages.h"
#include "engine/http/handover.h"
#include "engine/http/openai/embeddings.h"
#include "engine/http/openai/model_routes.h"
#include "engine/http/responses/responses.h"
#include "engine/http/transport/handover_wire.h"
#include "engine/reply.h"
#include "engine/request_check.h"
#include "engine/text/chat_messages.h"
#include "tests/fuzz/target.h"
#include "tests/support/paths.h"

namespace baton {
namespace {

constexpr int kContext = 2048, kVocabulary = 320, kEmbeddingSize = 4;

RequestLimits limits_of(const ServedModel& model) {
  return {kContext, kVocabulary, 20, model.pooling ? kEmbeddingSize : 0};
}

}  // namespace

// These take the place of the real ones at link time: no thread runs, and no grammar is compiled. A member
// that the readers call and that is missing here shows as a symbol that is defined twice, or not at all.

class GuideMaker::Parts {};
GuideMaker::GuideMaker(const OutputFormConfig&, const ServedModel&, std::string) {}  // NOLINT(performance-*)
GuideMaker::~GuideMaker() = default;
std::shared_ptr<const Guide> GuideMaker::make(const std::optional<Constraint>&,
                                              const std::optional<ReasoningBlock>&) {
  return nullptr;
}

class Engine::Loop {
 public:
  std::shared_ptr<const ServedModel> model;
  GuideMaker guides{{}, *model, ""};
};
Engine::Engine(const Config&, std::shared_ptr<const ServedModel> model, std::unique_ptr<Executor>,
               std::function<void(const WorkerFailure&)>, const std::string&)  // NOLINT(performance-*)
    : loop_(new Loop{std::move(model)}) {}
Engine::~Engine() = default;
const ServedModel& Engine::model() const { return *loop_->model; }
std::string Engine::numerics_id() const { return "numerics"; }
int Engine::max_model_len() const { return kContext; }
int Engine::peer_port() const { return 1; }
WeightSeat* Engine::weight_seat() const { return nullptr; }
GuideMaker& Engine::guides() const { return loop_->guides; }
uint64_t Engine::fresh_seed() { return 1; }
void Engine::check(const Request& request) const { check_request(request, limits_of(model())); }
bool Engine::running() const { return true; }

}  // namespace baton

namespace baton::fuzz {
namespace {

constexpr Token kEos = 2;
constexpr int kMostChoicesAnswered = 8;

struct Server {
  Server(const char* role, const char* reasoning, const char* calls, std::optional<Pooling> pooling = {})
      : splitwise{.role = role}, engine({}, make_model(reasoning, calls, pooling), nullptr) {}

  static std::shared_ptr<ServedModel> make_model(const char* reasoning, const char* calls,
                                                 std::optional<Pooling> pooling) {
    const std::filesystem::path folder = test::fixture("models/llama");
    const Tokenizer tokenizer = Tokenizer::from_folder(folder);
    return std::make_shared<ServedModel>(
        ServedModel{.names = {"tiny"},
                    .spec = {.vocab_size = kVocabulary},
                    .max_model_len = kContext,
                    .tokenizer = tokenizer,
                    .chat = ChatTemplates::from_folder(folder, "", tokenizer.special_tokens()),
                    .eos_tokens = {kEos},
                    .pooling = pooling,
                    .reasoning_parser = reasoning,
                    .tool_call_parser = calls});
  }

  SplitwiseConfig splitwise;
  Engine engine;
};

Server& server_of(const Json& number) {
  static Server servers[] = {{"mixed", "qwen3", "hermes"},
                             {"decode", "ernie45", "llama3_json"},
                             {"prefill", "", "generic"},
                             {"mixed", "", "", Pooling{}}};
  return servers[static_cast<uint64_t>(number.is_int() ? number.as_int() : 0) % std::size(servers)];
}

bool is_json(std::string_view text) {
  return takes([&] { Json::parse(text); });
}

/// However the text is cut, the pieces are the same, and a call's arguments can be sent back in a request.
void check_output(const ServedModel& model, std::string_view text) {
  OutputForm form{.reasoning = reasoning_syntax(model.reasoning_parser),
                  .start = static_cast<ReasoningStart>(text.size() % 4)};
  if (const CallSyntax* syntax = call_syntax(model.tool_call_parser)) form.calls = {syntax, {"add", "now"}};
  const OutputPieces whole = OutputParser(form).push(text, true);
  OutputParser parser(form);
  OutputPieces joined;
  for (size_t i = 0; i <= text.size(); ++i) {
    for (const OutputPiece& piece : parser.push(text.substr(i, 1), i == text.size())) {
      const bool is_mark =
          piece.kind == OutputPiece::Kind::kCall || piece.kind == OutputPiece::Kind::kCallEnd;
      is_mark ? joined.push_back(piece) : add_text(joined, piece.kind, piece.text);
    }
  }
  BATON_CHECK(joined == whole);
  for (const OutputPiece& piece : whole) {
    BATON_CHECK(is_utf8(piece.text));
    if (piece.kind == OutputPiece::Kind::kArguments)
      BATON_CHECK(parse_arguments(piece.text, "a call").is_object());
  }
}

ScoredToken scored(Token token, std::optional<int> alternatives) {
  return {token, -1, 1, std::vector<TokenLogprob>(std::min(alternatives.value_or(0), 2), {token, -1})};
}

/// What the engine would send. Throws InputError where Engine::submit does.
std::vector<RequestUpdate> updates_of(Request request, const ServedModel& model,
                                      std::span<const Token> says) {
  const Lengths lengths = check_request(request, limits_of(model));
  normalise_request(request, limits_of(model));
  Reply reply(request, lengths, model.tokenizer);
  if (request.pooling) reply.add_pooled(std::vector<float>(kEmbeddingSize, 1));
  for (size_t i = 1; reply.awaits_scores(); ++i)
    reply.add_scores({scored(request.prompt[i], request.sampling.prompt_logprobs)});
  std::vector<RequestUpdate> updates;
  for (size_t i = 0; updates.empty() || !updates.back().last; ++i) {
    if (i > says.size()) reply.abort();
    const ScoredToken next = scored(i < says.size() ? says[i] : kEos, request.sampling.logprobs);
    for (int choice = 0; choice < request.choices; ++choice) reply.add_tokens(choice, {next});
    if (i % 3 != 0) continue;
    if (std::optional<RequestUpdate> update = reply.take_update()) updates.push_back(std::move(*update));
  }
  return updates;
}

std::string word(Call& call, std::vector<std::vector<RequestUpdate>> updates) {
  std::string events;
  std::vector<RequestUpdate> joined(updates.size());
  for (size_t i = 0; i < updates.size(); ++i) {
    for (RequestUpdate& update : updates[i]) {
      call.stream ? void(events += call.format->events(i, std::move(update)))
                  : join(joined[i], std::move(update));
    }
  }
  return call.stream ? events + call.format->closing_events() : call.format->body(std::move(joined));
}

/// Returns what a router would pass on to the client.
std::string without_frames(std::string_view frames) {
  std::string reply;
  while (!frames.empty()) {
    const size_t head = frames.find('\n') + 1;
    size_t status = 0, notes = 0, bytes = 0;
    BATON_CHECK(head > 0 &&
                std::istringstream(std::string(frames.substr(0, head))) >> status >> notes >> bytes);
    BATON_CHECK(is_json(fmt::format("[{}]", frames.substr(head, notes))));
    reply += frames.substr(head + notes, bytes);
    frames = frames.substr(head + notes + bytes);
  }
  return reply;
}

void check_events(const std::string& events) {
  BATON_CHECK(events.ends_with("\n\n"));
  std::istringstream lines(events);
  for (std::string line; std::getline(lines, line);) {
    if (line.empty() || line.starts_with("event: ") || line == "data: [DONE]") continue;
    BATON_CHECK(line.starts_with("data: {") && is_json(line.substr(line.find('{'))));
  }
}

/// A refusal blames the client, and is well formed in the route's dialect.
template <class Read>
bool admits(const std::string& route, const Read& read) {
  try {
    read();
    return true;
  } catch (const std::exception& failure) {
    const http::Error error = http::Error::from(failure);
    BATON_CHECK(error.status() == 400 || error.status() == 404);
    BATON_CHECK(is_json(http::error_body(error, http::dialect_of(route))));
    check_events(http::failure_events(error, http::dialect_of(route)));
    return false;
  }
}

using Reader = Call (*)(Fields&, const openai::CallContext&);

/// A call that has been admitted gets a well-formed reply, whatever the model says.
bool run_call(Reader read, const Json& input, Server& server) {
  static const std::string proof = prove_key("key", http::handover::kPurpose, {});
  const ServedModel& model = server.engine.model();
  const bool handed_over = !input["body"][http::handover::kMember].is_null();
  http::Message message{.path = input["route"].as_string()};
  if (handed_over) message.headers[http::handover::kHeader] = proof;
  Origin origin{.request_id = "id"};
  Call call;
  bool streams = false;
  const auto admit = [&] {
    Fields fields(input["body"]);
    const std::optional<Handover> handover = Handover::read(message, fields, "key");
    if (handover) handover->settle(origin);
    call = read(fields, {server.engine, server.splitwise, "127.0.0.1", origin, true});
    fields.unread();
    streams = call.stream;
    if (handover) call = handover->continue_call(std::move(call), origin, server.engine);
  };
  if (!admits(message.path, admit)) return false;

  int choices = 0;
  for (const Request& request : call.requests) choices += request.choices;
  if (choices > kMostChoicesAnswered) return true;
  const std::vector<Token> says = model.tokenizer.encode(input["says"].as_string(), false);
  std::vector<std::vector<RequestUpdate>> updates;
  for (const Request& request : call.requests) {
    const bool submitted = takes([&] { updates.push_back(updates_of(request, model, says)); });
    BATON_CHECK(submitted || handed_over);
    if (!submitted) return false;
  }
  std::string reply = word(call, std::move(updates));
  if (handed_over) reply = without_frames(reply);
  streams ? check_events(reply) : BATON_CHECK(is_json(reply));
  return true;
}

bool run(std::string_view text) {
  static const std::map<std::string, Reader> calls{{"/v1/completions", openai::read_completion},
                                                   {"/v1/chat/completions", openai::read_chat_completion},
                                                   {"/v1/embeddings", openai::read_embeddings},
                                                   {"/v1/responses", responses::read_response},
                                                   {"/v1/messages", anthropic::read_message}};
  static const std::map<std::string, Json (*)(Fields&, const Engine&)> queries{
      {"/tokenize", openai::tokenize},
      {"/detokenize", openai::detokenize},
      {"/v1/responses/input_tokens", responses::count_input_tokens},
      {"/v1/messages/count_tokens", anthropic::count_tokens}};
  Json input;
  if (!takes([&] { input = Json::parse(text); })) return false;
  const std::string written = input.dump();
  BATON_CHECK(Json::parse(written).dump() == written);
  if (!input["route"].is_string() || !input["says"].is_string()) return false;

  Server& server = server_of(input["server"]);
  check_output(server.engine.model(), input["says"].as_string());
  const std::string& route = input["route"].as_string();
  if (calls.contains(route)) return run_call(calls.at(route), input, server);
  return queries.contains(route) && admits(route, [&] {
           Fields fields(input["body"]);
           queries.at(route)(fields, server.engine);
         });
}

/// Those that are marked `vary` also come streamed, and with a router's first handover.
std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  const Json table = Json::parse_file(test::fixture("requests.json"));
  for (Json input : table.as_array()) {
    inputs.push_back(input.dump());
    Json body = input["body"];
    if (!input["vary"].is_bool()) continue;
    for (const auto& [key, value] : Json::Object{
             {"stream", true}, {"baton_handover", Json::parse(R"({"seed": 1, "age": 0.5, "notes": []})")}}) {
      body.set(key, value);
      input.set("body", body);
      inputs.push_back(input.dump());
    }
  }
  return inputs;
}

}  // namespace

const Target kRequests{run, seeds};

}  // namespace baton::fuzz
