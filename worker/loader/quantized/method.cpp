#include "worker/loader/quantized/method.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "common/errors.h"

namespace baton {

int read_group_size(const Json& value, std::string_view key, bool may_be_whole) {
  if (may_be_whole && (value.is_null() || value.as_int(key) == -1)) return 0;
  const int64_t size = value.as_int(key);
  if (size < 1 || size > kMostExtent)
    reject("{} is {}; expected 1 to {}{}", key, size, kMostExtent, may_be_whole ? ", or -1" : "");
  return static_cast<int>(size);
}

Block read_block(const Json& value, std::string_view key) {
  if (value.as_array(key).size() != 2) reject("{} is {}; expected two sizes", key, value.dump());
  return {read_group_size(value.as_array()[0], key, false), read_group_size(value.as_array()[1], key, false)};
}

std::string read_choice(const Json& value, std::string_view key,
                        std::initializer_list<std::string_view> choices, std::string_view otherwise) {
  std::string text = value.is_null() ? std::string(otherwise) : value.as_string(key);
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (std::ranges::find(choices, text) == choices.end())
    reject("{} is {}; baton supports {}", key, value.dump(), fmt::join(choices, ", "));
  return text;
}

WeightFormat read_integer_format(const Json& bits, std::string_view key) {
  const int64_t count = bits.as_int(key);
  if (count != 4 && count != 8) reject("{} is {}; baton supports 4, 8", key, count);
  return count == 4 ? WeightFormat::kGroupInt4 : WeightFormat::kGroupInt8;
}

RowCoding scattered(RowCoding coding) {
  std::vector<int32_t> groups;
  for (const int first : {0, 1}) {
    for (int input = first; input < coding.inputs; input += 2) groups.push_back(coding.group_of(input));
  }
  coding.scatter = std::move(groups);
  return coding;
}

}  // namespace baton
