// Other APIs' requests are rewritten as a chat completion's body, so that one reader checks them all.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/http/openai/requests.h"
#include "engine/http/spellings.h"

namespace baton {

/// Gathers chat messages. What the assistant thinks, says and calls in one turn becomes one message.
class Transcript {
 public:
  /// `role` is system, user or assistant.
  void add_text(std::string_view role, std::string_view text);
  void add_reasoning(std::string_view text);
  void add_call(const std::string& id, const std::string& name, const Json& arguments);
  void add_result(const std::string& id, std::string text);

  Json messages() const;

 private:
  struct Turn {
    std::string role, text, reasoning;
    Json::Array calls;
    std::string call_id;  // of a result
  };

  Turn& turn_of(std::string_view role);

  std::vector<Turn> turns_;
  std::map<std::string, std::string> called_;  // names by id
};

class Translation {
 public:
  /// Takes over the fields that are the same in every API, such as `model`, `temperature` and `seed`.
  explicit Translation(Fields& given);

  /// Sets a chat field. Errors in it will name `given_name`, which must outlive this.
  void set(const std::string& name, Json value, std::string_view given_name);

  /// Both throw InputError, or http::Error 404 for an unknown model.
  Call read_call(const openai::CallContext& context, const openai::ChatWording& wording) const;
  int64_t count_tokens(const Engine& engine) const;

 private:
  Json body_ = Json::Object{};
  Spellings spellings_;
};

/// An item of chat's `tools`, from one that has its name, description and `strict` at the top.
Json chat_tool(const Json& flat, const Json& schema);

/// Throws InputError if the field asks for anything.
void refuse_field(Fields& fields, std::string_view name, std::string_view reason);

}  // namespace baton
