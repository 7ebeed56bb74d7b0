// What a fuzzing target is. Its body is a plain function, which needs neither libFuzzer nor clang.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/errors.h"
#include "common/utf8.h"

namespace baton::fuzz {

struct Target {
  /// Returns whether the parser took the input. A broken property stops the process, and any exception that
  /// leaves is a finding too.
  bool (*run)(std::string_view input);
  /// Inputs to start from, most of which the parser takes.
  std::vector<std::string> (*seeds)();
};

extern const Target kJinja, kPeer, kRequests, kSafetensors, kTokenizer;

/// False if `parse` throws InputError, which is the only way in which a parser may refuse.
template <class Parse>
bool takes(const Parse& parse) {
  try {
    parse();
    return true;
  } catch (const InputError& error) {
    BATON_CHECK(*error.what() != '\0');
    return false;
  }
}

inline bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const auto [status, length] = utf8_prefix(bytes);
    if (status != Utf8Prefix::kValid) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

}  // namespace baton::fuzz
