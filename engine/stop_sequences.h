// Request::stop_sequences, for a reply and for a beam search alike.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "common/ids.h"

namespace baton {

/// Whether `output`, followed by `token`, ends with one of `sequences`. None of those is empty.
inline bool completes_any(std::span<const std::vector<Token>> sequences, std::span<const Token> output,
                          Token token) {
  return std::ranges::any_of(sequences, [&](std::span<const Token> sequence) {
    const size_t before = sequence.size() - 1;
    return sequence.back() == token && before <= output.size() &&
           std::ranges::equal(sequence.first(before), output.last(before));
  });
}

}  // namespace baton
