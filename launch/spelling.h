// Which known name a misspelt one was meant to be.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

/// How many letters must be added, dropped, changed, or swapped with the next, to make `b` of `a`.
inline size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> before_last, last, row(b.size() + 1);
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        row[j] = i + j;
        continue;
      }
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] != b[j - 1] ? 1 : 0)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
    before_last = last;
    last = row;
  }
  return row.back();
}

/// The nearest name that is a slip or two from `typed`, or else the nearest that begins with it or begins it.
inline std::optional<std::string> nearest_name(std::string_view typed,
                                               const std::vector<std::string>& names) {
  constexpr size_t kShortestStem = 4;
  std::optional<std::string> best;
  size_t least = 0;
  for (const std::string& name : names) {
    const size_t distance = edit_distance(typed, name);
    const bool slip = distance <= std::clamp<size_t>(typed.size() / 4, 1, 3);
    const bool stem = std::min(typed.size(), name.size()) >= kShortestStem &&
                      (name.starts_with(typed) || typed.starts_with(name));
    if ((!slip && !stem) || (best && distance >= least)) continue;
    best = name;
    least = distance;
  }
  return best;
}

}  // namespace baton
