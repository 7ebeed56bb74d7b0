// A message and its events.
#include <utility>

#include "common/errors.h"
#include "engine/http/anthropic/messages.h"
#include "engine/http/block_reply.h"
#include "engine/http/transport/dialect.h"
#include "engine/text/output/json_scanner.h"

namespace baton::anthropic {
namespace {

/// `input` must be an object, so arguments that are not all there are also given as the text that they are.
void set_input(const std::string& arguments, Json& block) {
  const std::string closed = close_json(arguments);
  try {
    block.set("input", Json::parse(closed));
    if (closed == arguments) return;
  } catch (const InputError&) {  // a lone surrogate, or a number beyond a double
    block.set("input", Json::Object{});
  }
  block.set("partial_json", arguments);
}

class Reply final : public BlockReply {
 public:
  using BlockReply::BlockReply;

  std::string failure_events(const http::Error& error) override {
    return http::failure_events(error, http::Dialect::kAnthropic);
  }

 private:
  using Kind = Block::Kind;

  void on_start() override { send("message_start", {{"message", snapshot()}}); }

  void on_open() override {
    send("content_block_start",
         {{"index", blocks().size() - 1}, {"content_block", content(blocks().size() - 1)}});
  }

  void on_growth(const std::string& more) override {
    switch (blocks().back().kind) {
      case Kind::kReasoning: return send_delta("thinking_delta", "thinking", more);
      case Kind::kText: return send_delta("text_delta", "text", more);
      case Kind::kCall: return send_delta("input_json_delta", "partial_json", more);
    }
  }

  void on_close() override {
    const size_t index = blocks().size() - 1;
    if (blocks().back().kind == Kind::kReasoning)
      send_delta("signature_delta", "signature", signature(index));
    send("content_block_stop", {{"index", index}});
  }

  void on_end() override {
    const Json delta = Json::Object{{"stop_reason", stop_reason()}, {"stop_sequence", stop_sequence()}};
    send("message_delta", {{"delta", delta}, {"usage", usage_object()}});
    send("message_stop", {});
  }

  Json snapshot() const override {
    Json::Array all;
    for (size_t index = 0; index < blocks().size(); ++index) all.push_back(content(index));
    Json message = Json::Object{{"id", options().id},           {"type", "message"},
                                {"role", "assistant"},          {"model", options().model},
                                {"stop_reason", stop_reason()}, {"stop_sequence", stop_sequence()},
                                {"usage", usage_object()}};
    message.set("content", std::move(all));
    stamp(message);
    return message;
  }

  void send_delta(const char* type, const char* key, const std::string& text) {
    send("content_block_delta",
         {{"index", blocks().size() - 1}, {"delta", Json::Object{{"type", type}, {key, text}}}});
  }

  // Nothing checks it, but some clients drop a block that has none.
  std::string signature(size_t index) const { return id_of("", index); }

  Json content(size_t index) const {
    const Block& block = blocks()[index];
    const bool is_open = block.state == Block::State::kOpen;
    if (block.kind == Kind::kText) return Json::Object{{"type", "text"}, {"text", block.text}};
    if (block.kind == Kind::kReasoning) {
      return Json::Object{
          {"type", "thinking"}, {"thinking", block.text}, {"signature", is_open ? "" : signature(index)}};
    }
    Json call = Json::Object{{"type", "tool_use"}, {"id", id_of("toolu_", index)}, {"name", block.name}};
    set_input(is_open ? "{}" : block.text, call);
    return call;
  }

  // A paused turn is one that the client may send back to have it continued.
  Json stop_reason() const {
    if (!finish()) return {};
    if (finish() != FinishReason::kStop)
      return finish() == FinishReason::kLength ? "max_tokens" : "pause_turn";
    return has_whole_call() ? "tool_use" : stop_string() ? "stop_sequence" : "end_turn";
  }

  Json stop_sequence() const { return stop_reason() == "stop_sequence" ? Json(stop_string()) : Json(); }

  Json usage_object() const {
    const Usage tokens = usage();
    return Json::Object{{"input_tokens", tokens.prompt - tokens.cached},
                        {"cache_creation_input_tokens", 0},
                        {"cache_read_input_tokens", tokens.cached},
                        {"output_tokens", tokens.output}};
  }
};

}  // namespace

std::unique_ptr<ReplyFormat> make_reply_format(openai::ReplyOptions options, Tokenizer tokenizer) {
  return std::make_unique<Reply>(std::move(options), std::move(tokenizer));
}

}  // namespace baton::anthropic
