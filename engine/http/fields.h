// Reads the members of a request's JSON object, and keeps track of those that nothing has read.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/ids.h"
#include "common/json.h"

namespace baton {

/// Null counts as absent. A value of the wrong type throws InputError naming the field.
class Fields {
 public:
  /// `body` must outlive this. Throws InputError unless it is an object.
  explicit Fields(const Json& body);

  const Json& get(std::string_view name);
  bool has(std::string_view name) { return !get(name).is_null(); }

  bool boolean(std::string_view name, bool otherwise);
  double number(std::string_view name, double otherwise);
  std::optional<int> integer(std::string_view name);
  std::optional<int64_t> integer64(std::string_view name);
  std::optional<std::string> string(std::string_view name);
  /// The value, which is an array or null.
  const Json& array(std::string_view name);
  /// The value, which is an object or null.
  const Json& object(std::string_view name);
  std::vector<Token> tokens(std::string_view name);
  std::vector<std::string> strings(std::string_view name);

  /// The names of the members that were never read, each after a space, as far as a message has room.
  std::string unread() const;
  void log_unread() const;

 private:
  const Json::Object& members_;
  std::vector<bool> read_;
};

/// An array of integers that fit a Token. Whether the vocabulary has them is not checked.
std::vector<Token> as_tokens(const Json& array, std::string_view field);

/// A client's text, in quotes and cut short, for a message.
std::string excerpt(std::string_view text);

}  // namespace baton
