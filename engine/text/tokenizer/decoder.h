// What a token's spelling stands for. The state of a text in progress is the Detokenizer's.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"

namespace baton::tok {

/// A chain of decoders, in the shape that can run a token at a time: steps that see one spelling, then the
/// reading of bytes, then a strip at the start of the whole text.
struct Decoder {
  /// `is_first` is true for the first token of a text.
  using Step = std::function<std::string(std::string_view spelling, bool is_first)>;

  std::vector<Step> steps;
  bool byte_fallback = false;       // <0xNN> is a byte, and a run of those is valid or invalid as a whole
  std::string stripped;             // the character that is taken off the start of the text,
  int strip_count = 0;              // at most this many times
  bool replaces_each_byte = false;  // of a broken character by U+FFFD, and not all of them by one

  /// From tokenizer.json's `decoder`. Throws InputError, also for an order that does not have the shape.
  static Decoder from_json(const Json& json);

  struct Meaning {
    std::string bytes;
    bool is_fallback_byte;
  };
  Meaning meaning(std::string_view spelling, bool is_first) const;
};

/// Takes up to `count` repeats of `character` off the start of `text`, and returns how many are left to take.
int strip_start(std::string_view& text, std::string_view character, int count);

}  // namespace baton::tok
