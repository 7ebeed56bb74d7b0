// Errors name a field as the client spelt it, whatever it is called further in.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/errors.h"

namespace baton {

/// The client's name, by the inner one of a top-level field.
using Spellings = std::map<std::string, std::string_view>;

inline InputError respelt(const InputError& error, const Spellings& spellings) {
  const std::string& field = error.field();
  const auto found = spellings.find(field.substr(0, field.find_first_of(".[")));
  if (found == spellings.end() || found->second == found->first) return error;
  const std::string name(found->second), message = error.what();
  return InputError(name + (message.starts_with(field) ? message.substr(field.size()) : ": " + message),
                    name);
}

}  // namespace baton
