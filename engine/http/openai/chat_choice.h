// The message of one choice of a chat completion: its reasoning, content and tool calls.
#pragma once

#include <string_view>

#include "engine/http/openai/reply.h"

namespace baton::openai {

/// Use `message` once, for all the updates joined, or else `delta` for each. `echo` comes before the content.
class ChatChoice {
 public:
  /// Both must outlive this.
  ChatChoice(const ReplyOptions& options, const Tokenizer& tokenizer)
      : options_(options), tokenizer_(tokenizer), parser_(options.form) {}

  Json message(std::string_view echo, const ChoiceUpdate& update);
  Json delta(std::string_view echo, const ChoiceUpdate& update);

  /// The finish_reason, if the choice has ended by itself.
  Json stop_word() const;
  size_t reasoning_tokens() const { return parser_.reasoning_tokens(); }

 private:
  struct Parts;

  Parts parse(std::string_view echo, const ChoiceUpdate& update);
  void add_calls(const Parts& parts, int choice, bool with_index, Json& message) const;

  const ReplyOptions& options_;
  const Tokenizer& tokenizer_;
  OutputParser parser_;
  size_t calls_ = 0;
};

}  // namespace baton::openai
