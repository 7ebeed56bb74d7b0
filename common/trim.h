// Text without the spaces and tabs at its ends.
#pragma once

#include <algorithm>
#include <string_view>

namespace baton {

inline std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

}  // namespace baton
