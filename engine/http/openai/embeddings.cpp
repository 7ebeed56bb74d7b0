#include "engine/http/openai/embeddings.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <bit>

#include "common/errors.h"
#include "engine/engine.h"
#include "engine/http/openai/prompts.h"
#include "engine/http/openai/sampling_fields.h"
#include "engine/http/reply_versions.h"
#include "engine/request_check.h"
#include "engine/text/tokenizer/unicode.h"

namespace baton::openai {
namespace {

std::string base64_of(const std::vector<float>& values) {
  static_assert(std::endian::native == std::endian::little);
  const int bytes = static_cast<int>(values.size() * sizeof(float));
  // The call also writes the string's own NUL.
  std::string text(static_cast<size_t>(bytes + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(values.data()), bytes);
  return text;
}

struct Wording {
  Json head;  // the reply's members but for `usage` and `data`
  size_t prompt_tokens = 0;
  bool base64 = false;
  bool cached_tokens = false;
};

/// It is never streamed.
class EmbeddingsReply final : public ReplyFormat {
 public:
  explicit EmbeddingsReply(Wording wording) : wording_(std::move(wording)) {}

  std::string events(size_t, RequestUpdate) override { return {}; }
  std::string closing_events() override { return {}; }
  std::string failure_events(const http::Error&) override { return {}; }
  bool holds_tokens_back() const override { return false; }

  // Written a vector at a time, since a tree of them all would be many times the size of its text.
  std::string body(std::vector<RequestUpdate> joined) override {
    ReplyVersions versions;
    for (size_t index = 0; index < joined.size(); ++index) versions.add(index, joined[index].versions);
    Json reply = wording_.head;
    versions.stamp(reply);
    reply.set("usage", usage(joined));
    std::string text = reply.dump();
    text.back() = ',';
    text += "\"data\":[";
    for (size_t index = 0; index < joined.size(); ++index) {
      const std::vector<float>& values = joined[index].embedding;
      if (values.empty()) throw http::Error(500, "the request was aborted");
      Json item = Json::Object{{"index", index}, {"object", "embedding"}};
      versions.stamp(item, index, 0);
      item.set("embedding",
               wording_.base64 ? Json(base64_of(values)) : Json::Array(values.begin(), values.end()));
      text.append(index == 0 ? "" : ",").append(item.dump());
    }
    return std::move(text) + "]}";
  }

 private:
  Json usage(const std::vector<RequestUpdate>& joined) const {
    const size_t tokens = wording_.prompt_tokens;
    Json usage = Json::Object{{"prompt_tokens", tokens}, {"completion_tokens", 0}, {"total_tokens", tokens}};
    int64_t cached = 0;
    for (const RequestUpdate& update : joined) cached += update.cached_tokens;
    if (wording_.cached_tokens) usage.set("prompt_tokens_details", Json::Object{{"cached_tokens", cached}});
    return usage;
  }

  Wording wording_;
};

/// The first of `choices` is the default.
std::string read_choice(Fields& fields, std::string_view name,
                        std::initializer_list<std::string_view> choices) {
  std::string value = fields.string(name).value_or(std::string(*choices.begin()));
  if (std::ranges::find(choices, value) == choices.end())
    reject_field(name, "{} must be {}, not {}", name, fmt::join(choices, " or "), excerpt(value));
  return value;
}

Request read_shared(Fields& fields, Pooling pooling) {
  if (fields.boolean("stream", false))
    reject_field("stream", "stream must be false: an embedding comes whole");
  fields.string("user");
  pooling.normalize = fields.boolean("use_activation", fields.boolean("normalize", pooling.normalize));
  if (const std::optional<int> dimensions = fields.integer("dimensions")) pooling.dimensions = dimensions;
  Request request = read_scheduling_fields(fields);
  request.pooling = pooling;
  return request;
}

/// A text is cut inside its special tokens, since the one that closes it may be the one that is pooled.
std::vector<Prompt> read_inputs(Fields& fields, const Engine& engine) {
  const ServedModel& model = engine.model();
  const Truncation truncation = Truncation::read(fields, "right", engine.max_model_len(), 0);
  const bool chat = fields.has("messages");
  if (chat && fields.has("input")) reject_field("input", "input and messages cannot both be given");
  const bool framed = fields.boolean("add_special_tokens", !chat);
  const size_t frame = framed ? model.tokenizer.framed({}).size() : 0;
  const auto encode = [&](const std::string& text) {
    std::vector<Token> tokens =
        model.tokenizer.encode(model.lower_case ? tok::to_lowercase(text) : text, false);
    truncation.apply(tokens, frame);
    return framed ? model.tokenizer.framed(std::move(tokens)) : tokens;
  };
  std::vector<Prompt> prompts = chat ? std::vector{read_chat_prompt(fields, model, false).prompt}
                                     : read_prompts(fields, "input", encode);
  if (const std::optional<std::string>& rendered = prompts.front().text; chat && rendered)
    prompts.front().tokens = encode(*rendered);
  for (Prompt& prompt : prompts) truncation.apply(prompt.tokens);
  return prompts;
}

/// `name` is what the client would call the request's prompt.
void check(const Engine& engine, const Request& request, const std::string& name) {
  try {
    engine.check(request);
  } catch (const InputError& error) {
    if (error.field() != "prompt") throw;
    const bool too_long = std::ssize(request.prompt) > engine.max_model_len();
    reject_field(name, "{}{}{}", name, std::string_view(error.what()).substr(error.field().size()),
                 too_long ? "; truncate_prompt_tokens cuts it short" : "");
  }
}

}  // namespace

Call read_embeddings(Fields& fields, const CallContext& context) {
  const Engine& engine = context.engine;
  const ServedModel& model = engine.model();
  check_model_name(fields, model);
  check_runner(true, model.pooling.has_value());
  read_choice(fields, "embed_dtype", {"float32"});
  read_choice(fields, "endianness", {"native", "little"});
  const std::string id = "embd-" + context.origin.request_id;
  Wording wording{.head = Json::Object{{"id", id},
                                       {"object", "list"},
                                       {"created", context.origin.created},
                                       {"model", model.names.front()},
                                       {"system_fingerprint", engine.numerics_id()}},
                  .base64 = read_choice(fields, "encoding_format", {"float", "base64"}) == "base64",
                  .cached_tokens = context.cached_tokens};
  const Request shared = read_shared(fields, model.pooling.value());
  std::vector<Prompt> prompts = read_inputs(fields, engine);
  check_copies(shared, prompts.size(), "input");

  const std::string field = fields.has("messages") ? "messages" : "input";
  std::vector<Request> requests;
  for (Prompt& prompt : prompts) {
    Request request = shared;
    request.id = id;
    request.created = context.origin.created;
    request.prompt = std::move(prompt.tokens);
    check(engine, request, prompts.size() > 1 ? fmt::format("{}[{}]", field, requests.size()) : field);
    wording.prompt_tokens += request.prompt.size();
    requests.push_back(std::move(request));
  }
  return {.requests = std::move(requests), .format = std::make_unique<EmbeddingsReply>(std::move(wording))};
}

}  // namespace baton::openai
