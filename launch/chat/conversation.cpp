#include "launch/chat/conversation.h"

#include "common/errors.h"
#include "common/futex.h"

namespace baton::chat {
namespace {

using client::Transfer;

/// baton, vLLM and OpenAI speak of the "context length", and llama.cpp of the "context size".
bool is_too_long(const Transfer& transfer) {
  return transfer.status() == 400 &&
         client::error_message(transfer.reply()).find("context") != std::string::npos;
}

std::string_view text_of(const Json& value) {
  return value.is_string() ? value.as_string() : std::string_view();
}

/// Passes an event's text on, and notes its usage. Returns its finish_reason.
std::string take_event(const Json& event, const Listener& listener, std::string& reply, Outcome& outcome) {
  if (const Json& usage = event["usage"];
      usage["prompt_tokens"].is_int() && usage["completion_tokens"].is_int()) {
    outcome.prompt_tokens = usage["prompt_tokens"].as_int();
    outcome.reply_tokens = usage["completion_tokens"].as_int();
  }
  if (!event["choices"].is_array() || event["choices"].as_array().empty()) return "";
  const Json& choice = event["choices"].as_array().front();
  const Json& delta = choice["delta"];
  const std::string_view thought =
      text_of(delta[delta["reasoning"].is_string() ? "reasoning" : "reasoning_content"]);
  if (!thought.empty()) listener.reasoning(thought);
  if (const std::string_view text = text_of(delta["content"]); !text.empty()) {
    reply += text;
    listener.text(text);
  }
  return std::string(text_of(choice["finish_reason"]));
}

}  // namespace

// Half of the turns go at a time, so that the rest stay in the server's prefix cache for many turns more.
Outcome Conversation::ask(const std::string& message, const Listener& listener) {
  for (size_t dropped = crowded_turns_ == turns.size() ? turns.size() / 2 : 0;;) {
    const std::span<const Turn> past = std::span(turns).subspan(dropped);
    std::string reply;
    const std::optional<Outcome> outcome = stream(request_body(past, message), dropped, listener, reply);
    if (!outcome) {
      dropped += (past.size() + 1) / 2;
      continue;
    }
    ++asked_;
    if (outcome->end == Outcome::End::kStopped && reply.empty()) return *outcome;
    turns.erase(turns.begin(), turns.begin() + static_cast<ptrdiff_t>(dropped));
    turns.push_back({message, std::move(reply)});
    const bool crowded = context_ > 0 && outcome->prompt_tokens > context_ / 4 * 3 - outcome->reply_tokens;
    crowded_turns_ = crowded ? turns.size() : 0;
    return *outcome;
  }
}

std::string Conversation::request_body(std::span<const Turn> past, const std::string& message) const {
  Json::Array messages;
  const auto add = [&messages](const char* role, const std::string& content) {
    messages.emplace_back(Json::Object{{"role", role}, {"content", content}});
  };
  if (!system_prompt.empty()) add("system", system_prompt);
  for (const Turn& turn : past) {
    add("user", turn.message);
    add("assistant", turn.reply);
  }
  add("user", message);
  Json body = fields;
  // So that a seeded conversation repeats as a whole, and yet a second try gives another reply.
  if (fields["seed"].is_int() && fields["seed"] != -1)
    body.set("seed", static_cast<uint64_t>(fields["seed"].as_int()) + asked_);
  body.set("model", model_);
  body.set("messages", std::move(messages));
  body.set("stream", true);
  body.set("stream_options", Json::Object{{"include_usage", true}});
  return body.dump();
}

std::optional<Outcome> Conversation::stream(std::string body, size_t dropped, const Listener& listener,
                                            std::string& reply) {
  const Clock::time_point began = Clock::now();
  Transfer transfer(endpoint_, "/v1/chat/completions", std::move(body));
  transfer.begin(connections_);
  Outcome outcome;
  std::string finish;
  for (size_t read = 0;; connections_.wait(0.1)) {
    if (listener.wants_to_stop()) return Outcome{.end = Outcome::End::kStopped};
    connections_.work();
    while (const auto data =
               transfer.status() == 200 ? client::next_event(transfer.reply(), read) : std::nullopt) {
      const Json event = transfer.parse(*data);
      if (!event["error"].is_null())
        throw std::runtime_error(transfer.say("failed in mid-reply: " + client::error_message(*data)));
      outcome.seconds = std::chrono::duration<double>(Clock::now() - began).count();
      if (outcome.first_seconds == 0) {
        outcome.first_seconds = outcome.seconds;
        if (dropped > 0) listener.forgotten(dropped);
      }
      finish += take_event(event, listener, reply, outcome);
    }
    if (transfer.state() != Transfer::State::kOpen) break;
  }
  if (dropped < turns.size() && is_too_long(transfer)) return std::nullopt;
  if (transfer.status() == 400) throw std::runtime_error(client::error_message(transfer.reply()));
  if (const std::string failure = transfer.failure(); !failure.empty()) throw std::runtime_error(failure);
  if (finish.empty()) throw std::runtime_error(transfer.say("did not finish its reply"));
  if (finish == "length") outcome.end = Outcome::End::kCutShort;
  return outcome;
}

}  // namespace baton::chat
