// Rewrites a regex into the part of the language that xgrammar reads rightly, or refuses it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace baton {

/// In characters.
struct LengthRange {
  static constexpr int64_t kEndless = int64_t{1} << 30;

  int64_t least = 0, most = kEndless;
};

/// For a regex that must match a whole text. The result is in printable ASCII, and has no anchors. Throws
/// InputError naming the construct.
std::string enforceable_regex(std::string_view regex);

/// The same for a schema's `pattern`, with its minLength and maxLength. Text may stand at the open end of one
/// that is anchored at the other. Throws too if the lengths cannot be worked into it.
std::string enforceable_pattern(std::string_view pattern, LengthRange lengths);

}  // namespace baton
