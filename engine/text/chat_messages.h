// A request's messages, made into what chat templates expect.
#pragma once

#include <string>

#include "common/json.h"

namespace baton {

/// Drops null members, gives an assistant's message content, and parses the arguments of tool calls. Text
/// parts are joined with newlines unless `keep_parts`. Throws InputError naming the field within
/// messages[index].
Json prepare_message(const Json& message, size_t index, bool keep_parts);
Json::Array prepare_messages(const Json& messages, bool keep_parts);

/// A string, or text parts joined with newlines. Throws InputError naming `field`.
std::string text_of_content(const Json& content, const std::string& field);
/// A tool call's arguments, parsed if they are a string. Of an object that breaks off, as a reply's may, the
/// complete values are kept. Throws InputError naming `field`.
Json parse_arguments(const Json& arguments, const std::string& field);

/// For continue_final_message: marks the end of the last message, to cut the prompt there.
class Continuation {
 public:
  /// Throws InputError if the last message has no text.
  explicit Continuation(Json::Array& prepared_messages);

  /// Throws InputError if the template left the message out.
  std::string cut(std::string prompt) const;

 private:
  std::string final_text_;
};

}  // namespace baton
