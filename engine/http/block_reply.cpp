#include "engine/http/block_reply.h"

#include <fmt/core.h>

#include <utility>

namespace baton {

BlockReply::BlockReply(openai::ReplyOptions options, Tokenizer tokenizer)
    : options_(std::move(options)), tokenizer_(std::move(tokenizer)), parser_(options_.form) {}

std::string BlockReply::events(size_t, RequestUpdate update) {
  take(update);
  return std::exchange(events_, {});
}

std::string BlockReply::closing_events() {
  if (!std::exchange(started_, true)) on_start();
  finish_ = finish_.value_or(FinishReason::kStop);  // a call may have no request at all
  on_end();
  return std::exchange(events_, {});
}

std::string BlockReply::body(std::vector<RequestUpdate> joined) {
  streams_ = false;
  for (const RequestUpdate& update : joined) take(update);
  finish_ = finish_.value_or(FinishReason::kStop);
  Json reply = snapshot();
  if (!options_.kv_transfer_params.is_null()) reply.set("kv_transfer_params", options_.kv_transfer_params);
  return reply.dump();
}

std::string BlockReply::event(std::string_view type, Json::Object members) {
  members.emplace(members.begin(), "type", type);
  return fmt::format("event: {}\ndata: {}\n\n", type, Json(std::move(members)).dump());
}

void BlockReply::stamp(Json& object) const {
  object.set("system_fingerprint", options_.fingerprint);
  versions_.stamp(object);
}

BlockReply::Usage BlockReply::usage() const {
  return {.prompt = options_.prompts.empty() ? 0 : options_.prompts.front().tokens.size(),
          .cached = options_.cached_tokens ? cached_tokens_ : 0,
          .output = output_tokens_,
          .reasoning = parser_.reasoning_tokens()};
}

void BlockReply::take(const RequestUpdate& update) {
  versions_.add(0, update.versions);
  for (const ChoiceUpdate& choice : update.choices) {
    cached_tokens_ = update.cached_tokens;
    if (!std::exchange(started_, true) && streams_) on_start();
    output_tokens_ += choice.tokens.size();
    parser_.count(choice.tokens, tokenizer_);
    for (const OutputPiece& piece : parser_.push(choice.text, choice.finish.has_value())) add(piece);
    if (!choice.finish) continue;
    if (blocks_.empty()) open(Block::Kind::kText);
    close(choice.finish != FinishReason::kStop);
    finish_ = choice.finish;
    if (const auto* stop = std::get_if<std::string>(&choice.stop_reason)) stop_string_ = *stop;
  }
}

void BlockReply::add(const OutputPiece& piece) {
  using enum OutputPiece::Kind;
  if (piece.kind == kCall) return open(Block::Kind::kCall, piece.text);
  if (piece.kind == kCallEnd) return set_closed(Block::State::kWhole);
  if (piece.kind != kArguments) {
    const Block::Kind kind = piece.kind == kReasoning ? Block::Kind::kReasoning : Block::Kind::kText;
    if (!has_open_block() || blocks_.back().kind != kind) open(kind);
  }
  blocks_.back().text += piece.text;
  if (streams_) on_growth(piece.text);
}

void BlockReply::open(Block::Kind kind, const std::string& name) {
  close();
  blocks_.push_back({.kind = kind, .name = name});
  if (streams_) on_open();
}

// A call that is still open has not had its end.
void BlockReply::close(bool cut_short) {
  if (!has_open_block()) return;
  set_closed(cut_short || blocks_.back().kind == Block::Kind::kCall ? Block::State::kBroken
                                                                    : Block::State::kWhole);
}

void BlockReply::set_closed(Block::State state) {
  blocks_.back().state = state;
  if (streams_) on_close();
}

}  // namespace baton
