// The turns of a chat, and the streamed request that adds one.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launch/client/transfer.h"

namespace baton::chat {

struct Turn {
  std::string message, reply;
};

/// How a reply went.
struct Outcome {
  enum class End { kWhole, kCutShort, kStopped };

  End end = End::kWhole;
  int64_t prompt_tokens = 0, reply_tokens = 0;  // 0 if the server did not say
  double first_seconds = 0, seconds = 0;        // until its first piece, and its last
};

/// Hears of a reply as it comes.
struct Listener {
  std::function<void(std::string_view)> text, reasoning;
  std::function<void(size_t turns)> forgotten;  // so many of the oldest, before any text
  std::function<bool()> wants_to_stop;          // asked several times a second
};

class Conversation {
 public:
  /// `context` is the model's length in tokens, or 0 if that is not known.
  Conversation(client::Endpoint endpoint, std::string model, int64_t context)
      : endpoint_(std::move(endpoint)), model_(std::move(model)), context_(context) {}

  /// Adds a turn, with as much of the reply as was heard. Old turns make way when the context is full. Throws
  /// std::runtime_error, and is then as it was before.
  Outcome ask(const std::string& message, const Listener& listener);

  std::string system_prompt;
  Json fields = Json::Object{};  // of each request, beside the messages
  std::vector<Turn> turns;

 private:
  std::string request_body(std::span<const Turn> past, const std::string& message) const;
  /// Nothing if the server says that the prompt is too long, and more turns than `dropped` could go.
  std::optional<Outcome> stream(std::string body, size_t dropped, const Listener& listener,
                                std::string& reply);

  client::Endpoint endpoint_;
  std::string model_;
  int64_t context_;
  size_t crowded_turns_ = 0;  // the count of turns, if the last reply left little room
  int64_t asked_ = 0;
  client::Connections connections_;
};

}  // namespace baton::chat
