// A response and its events. Each block is an output item.
#include <utility>

#include "engine/http/block_reply.h"
#include "engine/http/responses/responses.h"
#include "engine/http/transport/dialect.h"

namespace baton::responses {
namespace {

class Reply final : public BlockReply {
 public:
  Reply(openai::ReplyOptions options, Tokenizer tokenizer, Json settings)
      : BlockReply(std::move(options), std::move(tokenizer)), settings_(std::move(settings)) {}

  // Before the start, these events may be kept for a later moment.
  std::string failure_events(const http::Error& error) override {
    if (!started()) return http::failure_events(error, http::Dialect::kResponses);
    Json response = snapshot();
    response.set("status", "failed");
    response.set("error", Json::Object{{"code", "server_error"}, {"message", error.what()}});
    return http::failure_events(error, http::Dialect::kResponses, sent_) +
           event("response.failed", {{"sequence_number", sent_ + 1}, {"response", response}});
  }

 private:
  using Kind = Block::Kind;

  void on_start() override {
    send_next("response.created", {{"response", snapshot()}});
    send_next("response.in_progress", {{"response", snapshot()}});
  }

  void on_open() override {
    const size_t index = blocks().size() - 1;
    item_id_ = item_id(index);
    Json added = item(index);
    if (last().kind != Kind::kCall) added.set("content", Json::Array{});
    send_next("response.output_item.added", {{"output_index", index}, {"item", added}});
    if (last().kind != Kind::kCall) send_about_item("response.content_part.added", {{"part", part(last())}});
  }

  void on_growth(const std::string& more) override { send_text("delta", "delta", more); }

  void on_close() override {
    const size_t index = blocks().size() - 1;
    send_text("done", last().kind == Kind::kCall ? "arguments" : "text", last().text);
    if (last().kind != Kind::kCall) send_about_item("response.content_part.done", {{"part", part(last())}});
    send_next("response.output_item.done", {{"output_index", index}, {"item", item(index)}});
  }

  void on_end() override { send_next("response." + status(), {{"response", snapshot()}}); }

  Json snapshot() const override {
    Json::Array output;
    for (size_t index = 0; index < blocks().size(); ++index) output.push_back(item(index));
    Json response = Json::Object{{"id", options().id},
                                 {"object", "response"},
                                 {"created_at", options().created},
                                 {"model", options().model},
                                 {"status", status()},
                                 {"error", nullptr},
                                 {"incomplete_details", incomplete_details()},
                                 {"usage", finish() ? usage_object() : Json()}};
    response.set("output", std::move(output));
    for (const auto& [name, value] : settings_.as_object()) response.set(name, value);
    stamp(response);
    return response;
  }

  std::string status() const {
    return !finish() ? "in_progress" : finish() == FinishReason::kStop ? "completed" : "incomplete";
  }

  // The API has no word for an abort.
  Json incomplete_details() const {
    if (status() != "incomplete") return {};
    return Json::Object{{"reason", finish() == FinishReason::kLength ? Json("max_output_tokens") : Json()}};
  }

  Json usage_object() const {
    const Usage tokens = usage();
    return Json::Object{
        {"input_tokens", tokens.prompt},
        {"input_tokens_details", Json::Object{{"cached_tokens", tokens.cached}, {"cache_write_tokens", 0}}},
        {"output_tokens", tokens.output},
        {"output_tokens_details", Json::Object{{"reasoning_tokens", tokens.reasoning}}},
        {"total_tokens", tokens.prompt + tokens.output}};
  }

  const Block& last() const { return blocks().back(); }

  std::string item_id(size_t index) const {
    const Kind kind = blocks()[index].kind;
    return id_of(kind == Kind::kReasoning ? "rs_" : kind == Kind::kText ? "msg_" : "fc_", index);
  }

  static Json part(const Block& block) {
    if (block.kind == Kind::kReasoning) return Json::Object{{"type", "reasoning_text"}, {"text", block.text}};
    return Json::Object{{"type", "output_text"},
                        {"text", block.text},
                        {"annotations", Json::Array{}},
                        {"logprobs", Json::Array{}}};
  }

  Json item(size_t index) const {
    const Block& block = blocks()[index];
    Json item = Json::Object{{"id", item_id(index)},
                             {"status", block.state == Block::State::kOpen    ? "in_progress"
                                        : block.state == Block::State::kWhole ? "completed"
                                                                              : "incomplete"}};
    if (block.kind == Kind::kCall) {
      item.set("type", "function_call");
      item.set("call_id", id_of("call_", index));
      item.set("name", block.name);
      item.set("arguments", block.text);
      return item;
    }
    item.set("type", block.kind == Kind::kText ? "message" : "reasoning");
    block.kind == Kind::kText ? item.set("role", "assistant") : item.set("summary", Json::Array{});
    item.set("content", Json::Array(1, part(block)));
    return item;
  }

  void send_text(const std::string& stage, const char* key, const std::string& text) {
    Json::Object members{{key, text}};
    if (last().kind == Kind::kText) members.emplace_back("logprobs", Json::Array{});
    if (last().kind == Kind::kCall && stage == "done") members.emplace_back("name", last().name);
    const char* subject = last().kind == Kind::kReasoning ? "response.reasoning_text."
                          : last().kind == Kind::kText    ? "response.output_text."
                                                          : "response.function_call_arguments.";
    send_about_item(subject + stage, std::move(members));
  }

  void send_about_item(std::string_view type, Json::Object members) {
    members.emplace_back("item_id", item_id_);
    members.emplace_back("output_index", blocks().size() - 1);
    if (last().kind != Kind::kCall) members.emplace_back("content_index", 0);
    send_next(type, std::move(members));
  }

  void send_next(std::string_view type, Json::Object members) {
    members.emplace(members.begin(), "sequence_number", sent_++);
    send(type, std::move(members));
  }

  const Json settings_;
  std::string item_id_;  // of the last block
  int64_t sent_ = 0;     // events
};

}  // namespace

std::unique_ptr<ReplyFormat> make_reply_format(openai::ReplyOptions options, Tokenizer tokenizer,
                                               Json settings) {
  return std::make_unique<Reply>(std::move(options), std::move(tokenizer), std::move(settings));
}

}  // namespace baton::responses
