#include "engine/text/chat_template.h"

#include <algorithm>
#include <map>

#include "common/errors.h"
#include "common/files.h"
#include "common/log.h"
#include "engine/text/chat_messages.h"
#include "engine/text/jinja/template.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

struct ChatTemplate {
  /// `origin` names it in errors.
  ChatTemplate(std::string text, std::string origin) : source(std::move(text)), origin(std::move(origin)) {
    try {
      parsed.emplace(source);
      loops_over_content = parsed->loops_over("content");
    } catch (const InputError& cause) {
      error = fmt::format("{} cannot be parsed: {}", this->origin, cause.what());
    }
  }

  std::string source, origin;
  std::optional<jinja::Template> parsed;
  std::string error;  // if it is not parsed
  bool loops_over_content = false;
};

using ByName = std::map<std::string, ChatTemplate, std::less<>>;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

ByName read_template_files(const fs::path& folder) {
  ByName found;
  const auto add = [&](const std::string& name, const fs::path& file) {
    if (is_file(file))
      found.try_emplace(name, read_text_file(file), file.lexically_relative(folder).string());
  };
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder / "additional_chat_templates", absent)) {
    if (entry.path().extension() == ".jinja") add(entry.path().stem().string(), entry.path());
  }
  add("default", folder / "chat_template.jinja");
  return found;
}

/// The key `chat_template` holds one template, a list of {name, template}, or an object of them by name.
ByName read_template_key(const fs::path& file) {
  if (!is_file(file)) return {};
  const Json key = Json::parse_file(file)["chat_template"];
  const std::string where = fmt::format("chat_template in {}", file.filename().string());
  ByName found;
  const auto add = [&](const std::string& name, const Json& text) {
    const std::string origin = key.is_string() ? where : fmt::format("the '{}' {}", name, where);
    found.insert_or_assign(name, ChatTemplate(text.as_string(origin), origin));
  };
  if (key.is_array()) {
    for (const Json& entry : key.as_array())
      add(entry["name"].as_string("each name of " + where), entry["template"]);
  } else if (key.is_object()) {
    for (const auto& [name, text] : key.as_object()) add(name, text);
  } else if (!key.is_null()) {
    add("default", key);
  }
  return found;
}

ByName read_checkpoint(const fs::path& folder) {
  ByName found = read_template_files(folder);
  if (found.empty()) found = read_template_key(folder / "tokenizer_config.json");
  if (found.empty()) found = read_template_key(folder / "chat_template.json");
  return found;
}

bool has_jinja_syntax(std::string_view text) { return text.find_first_of("{}\n") != std::string_view::npos; }

ChatTemplate read_preferred(const std::string& preferred, const ByName& checkpoint) {
  if (is_file(preferred)) {
    const std::string text = read_text_file(preferred);
    if (text.find_first_not_of(" \t\r\n") == std::string::npos)
      reject("--chat-template: {} is empty", preferred);
    return {text, "--chat-template " + preferred};
  }
  if (const auto named = checkpoint.find(preferred); named != checkpoint.end()) return named->second;
  if (!has_jinja_syntax(preferred))
    reject("--chat-template: '{}' is neither a file nor a template", preferred);
  return {preferred, "--chat-template"};
}

Json objects_or_null(const Json& list, std::string_view field) {
  if (list.is_null()) return list;
  size_t i = 0;
  for (const Json& item : list.as_array(field)) item.as_object(fmt::format("{}[{}]", field, i++));
  return list;
}

/// About the memory that a value takes.
size_t weight(const Json& json) {
  size_t bytes = 32;
  if (json.is_string()) return bytes + json.as_string().size();
  if (json.is_array()) {
    for (const Json& item : json.as_array()) bytes += weight(item);
  } else if (json.is_object()) {
    for (const auto& [key, member] : json.as_object()) bytes += key.size() + weight(member);
  }
  return bytes;
}

// Limits grow with the input. The server's own templates get more steps: some published ones look through
// all the messages once for each message.
jinja::Limits limits_for(const Json::Object& variables, bool from_request) {
  size_t input = 0;
  for (const auto& [name, value] : variables) input += weight(value);
  jinja::Limits limits;
  limits.steps = limits.steps * (from_request ? 1 : 50) + static_cast<int64_t>(8 * input);
  limits.bytes += 4 * input;
  return limits;
}

}  // namespace

struct ChatTemplates::Parts {
  ByName named;
  std::optional<ChatTemplate> preferred;
  Json::Object special_tokens;

  const ChatTemplate* find(std::string_view name) const {
    const auto found = named.find(name);
    return found == named.end() ? nullptr : &found->second;
  }

  const ChatTemplate* usual(bool with_tools) const {
    if (preferred) return &*preferred;
    return with_tools && find("tool_use") ? find("tool_use") : find("default");
  }

  Json::Object variables_for(const ChatInput& input, Json::Array messages) const {
    Json::Object variables = special_tokens;
    variables.emplace_back("tools", objects_or_null(input.tools, "tools"));
    variables.emplace_back("documents", objects_or_null(input.documents, "documents"));
    variables.emplace_back("add_generation_prompt", input.add_generation_prompt);
    if (!input.variables.is_null()) {
      if (input.variables.find("messages"))
        reject_field("chat_template_kwargs", "chat_template_kwargs cannot set messages");
      for (const auto& variable : input.variables.as_object("chat_template_kwargs"))
        variables.push_back(variable);
    }
    variables.emplace_back("messages", std::move(messages));
    return variables;
  }

  std::string render(const ChatTemplate& chosen, const ChatInput& input, bool from_request) const {
    if (!chosen.parsed) throw InputError(chosen.error, "chat_template");
    Json::Array messages = prepare_messages(input.messages, chosen.loops_over_content);
    std::optional<Continuation> continuation;
    if (input.continue_final_message) continuation.emplace(messages);
    const Json::Object variables = variables_for(input, std::move(messages));
    std::string prompt;
    try {
      prompt = chosen.parsed->render(variables, limits_for(variables, from_request));
    } catch (const InputError& error) {
      reject_field(from_request ? "chat_template" : "messages", "{} cannot render these messages: {}",
                   chosen.origin, error.what());
    }
    if (continuation) return continuation->cut(std::move(prompt));
    return prompt;
  }
};

ChatTemplates::ChatTemplates() : parts_(std::make_shared<Parts>()) {}

ChatTemplates ChatTemplates::from_folder(const fs::path& folder, const std::string& preferred,
                                         const Json& special_tokens) {
  Parts parts{.named = read_checkpoint(folder)};
  if (!special_tokens.is_null()) parts.special_tokens = special_tokens.as_object("special_tokens");
  if (!preferred.empty()) {
    parts.preferred = read_preferred(preferred, parts.named);
    if (!parts.preferred->parsed) throw InputError(parts.preferred->error);
  }
  for (const auto& [name, own] : parts.named) {
    if (!own.parsed) log::warning("{}; chat requests that need it will be refused", own.error);
  }
  ChatTemplates templates;
  templates.parts_ = std::make_shared<Parts>(std::move(parts));
  return templates;
}

std::string ChatTemplates::render(const ChatInput& input) const {
  if (input.continue_final_message && input.add_generation_prompt) {
    reject_field("continue_final_message",
                 "continue_final_message and add_generation_prompt cannot both be true");
  }
  if (input.chat_template) {
    if (const ChatTemplate* named = parts_->find(*input.chat_template))
      return parts_->render(*named, input, false);
    return parts_->render(ChatTemplate(*input.chat_template, "chat_template"), input, true);
  }
  const ChatTemplate* usual = parts_->usual(!input.tools.is_null());
  if (!usual) {
    reject_field("chat_template",
                 "the model has no {}chat template: give chat_template in the request, or start the server "
                 "with --chat-template",
                 parts_->named.empty() ? "" : "default ");
  }
  return parts_->render(*usual, input, false);
}

std::optional<std::string> ChatTemplates::source() const {
  const ChatTemplate* usual = parts_->usual(false);
  return usual ? std::optional(usual->source) : std::nullopt;
}

std::string ChatTemplates::source_for(const ChatInput& input) const {
  const ChatTemplate* own =
      input.chat_template ? parts_->find(*input.chat_template) : parts_->usual(!input.tools.is_null());
  return own ? own->source : input.chat_template.value_or("");
}

}  // namespace baton
