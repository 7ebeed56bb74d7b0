// A checkpoint's chat templates, rendered as transformers renders them.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "common/json.h"

namespace baton {

struct ChatInput {
  Json messages;   // an array of objects, as the request gave them; content may be a list of text parts
  Json tools;      // an array, or null
  Json documents;  // an array, or null
  Json variables;  // an object (chat_template_kwargs), or null; it overrides the special tokens
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  std::optional<std::string> chat_template;  // the request's own, or the name of one of the checkpoint's
};

/// Immutable, cheap to copy, and safe to use from any number of threads.
class ChatTemplates {
 public:
  /// No template: render throws unless the input brings one.
  ChatTemplates();

  /// `preferred` is --chat-template: a template, its file, or empty. `special_tokens` is an object of
  /// strings. Throws InputError, with the file and line, if `preferred` cannot be parsed. A checkpoint's own
  /// template that cannot be parsed is logged, and render then throws that error.
  static ChatTemplates from_folder(const std::filesystem::path& folder, const std::string& preferred,
                                   const Json& special_tokens);

  /// The prompt, to be encoded without special tokens. Throws InputError, with the field, when there is no
  /// template, it cannot be parsed, it raises, or it passes its limits of work and size.
  std::string render(const ChatInput& input) const;

  /// The default template's text, if there is one.
  std::optional<std::string> source() const;
  /// The text of the template that would render `input`; empty if there is none.
  std::string source_for(const ChatInput& input) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace baton
