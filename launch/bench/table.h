// Rows of text in columns.
#pragma once

#include <string>
#include <vector>

namespace baton::bench {

/// As Markdown, which also reads well as it is. The first row is the heading.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

/// Three digits or more, and no exponent.
std::string format_number(double value);

}  // namespace baton::bench
