#include "launch/bench/table.h"

#include <fmt/core.h>

#include <algorithm>

namespace baton::bench {

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    text += fmt::format("| {:<{}} |", row[0], widths[0]);
    for (size_t i = 1; i < row.size(); ++i) text += fmt::format(" {:>{}} |", row[i], widths[i]);
    if (&row == rows.data()) {
      text += "\n|";
      for (const size_t width : widths) text += std::string(width + 2, '-') + '|';
    }
    text += '\n';
  }
  return text;
}

std::string format_number(double value) {
  return fmt::format("{:.{}f}", value, value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);
}

}  // namespace baton::bench
