#include "worker/loader/quantized/columns.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include "kernels/quantized.h"

namespace baton {
namespace {

/// The matrix's inputs in each of a part's groups that has any.
using Members = std::vector<std::vector<int32_t>>;

Members members_of(const CodedPart& part) {
  Members members(part.coding->groups);
  for (int i = 0; i < part.inputs.size(); ++i)
    members[part.coding->group_of(part.inputs.begin + i)].push_back(i);
  std::erase_if(members, [](const auto& inputs) { return inputs.empty(); });
  return members;
}

// What all the places divide by where a part's group changes; 0 if it never does.
int common_edge(const CodedPart& part) {
  const RowCoding& coding = *part.coding;
  const int step = coding.scatter.empty() ? coding.group_size : 1;
  int edge = 0;
  for (int input = round_up(part.inputs.begin + 1, step); input < part.inputs.end && edge != 1;
       input += step) {
    if (coding.group_of(input) != coding.group_of(input - 1))
      edge = std::gcd(edge, input - part.inputs.begin);
  }
  return edge;
}

// Each group's inputs lie together, padded to whole groups of `size`. Parts that group their inputs otherwise
// cannot share columns, so each kind gets a section of its own.
Columns sort_columns(std::span<const CodedPart> parts, int size) {
  Columns columns;
  std::vector<std::pair<Members, Range>> kinds;
  for (const CodedPart& part : parts) {
    Members members = members_of(part);
    auto kind = std::ranges::find(kinds, members, &std::pair<Members, Range>::first);
    if (kind == kinds.end()) {
      std::vector<int32_t>& order = columns.order;
      const int begin = round_up<int>(order.size(), size);
      for (const std::vector<int32_t>& inputs : members) {
        order.resize(round_up<size_t>(order.size(), size), -1);
        order.insert(order.end(), inputs.begin(), inputs.end());
      }
      kind = kinds.emplace(kinds.end(), std::move(members), Range{begin, static_cast<int>(order.size())});
    }
    columns.sections.push_back(kind->second);
  }
  columns.count = round_up<int>(columns.order.size(), kGroupUnit);
  return columns;
}

Grouping sorted_grouping(std::span<const std::vector<CodedPart>> matrices, WeightFormat format) {
  constexpr int kGroupBits = 40;  // a scale and a zero
  const int code_bits = format == WeightFormat::kGroupInt4 ? 4 : 8;
  const auto bits = [&](const Grouping& grouping) {
    return int64_t{grouping.columns} * code_bits + int64_t{group_count(grouping)} * kGroupBits;
  };
  std::optional<Grouping> best;
  const int own_size = round_up(matrices[0][0].coding->group_size, kGroupUnit);
  for (const int size : std::set{own_size, 4 * kGroupUnit, 2 * kGroupUnit, kGroupUnit}) {
    Grouping grouping{.size = size, .ordered = true};
    for (const auto& parts : matrices)
      grouping.columns = std::max(grouping.columns, sort_columns(parts, size).count);
    if (size <= grouping.columns && (!best || bits(grouping) < bits(*best))) best = grouping;
  }
  return *best;
}

bool holds(WeightFormat format, const RowCoding& coding) {
  return format == coding.format ||
         (format == WeightFormat::kGroupInt8 && coding.format == WeightFormat::kGroupInt4);
}

}  // namespace

std::optional<std::pair<WeightFormat, Grouping>> choose_format(
    std::span<const std::vector<CodedPart>> matrices) {
  const int inputs = matrices[0][0].inputs.size();
  WeightFormat format = matrices[0][0].coding->format;
  int edge = 0;
  bool coarse = inputs <= kMaxQuantizedInputs;
  for (const auto& parts : matrices) {
    for (const CodedPart& part : parts) {
      if (!holds(format, *part.coding)) {
        if (format != WeightFormat::kGroupInt4 || part.coding->format != WeightFormat::kGroupInt8)
          return std::nullopt;
        format = WeightFormat::kGroupInt8;
      }
      edge = std::gcd(edge, common_edge(part));
      coarse = coarse && part.coding->coarse_inputs;
    }
  }
  if (edge % kGroupUnit != 0) return std::pair(format, sorted_grouping(matrices, format));
  const int columns = round_up(inputs, kGroupUnit);
  return std::pair(format,
                   Grouping{columns, edge != 0 ? edge : std::max(columns, kGroupUnit), false, coarse});
}

std::optional<Columns> place_parts(std::span<const CodedPart> parts, WeightFormat format,
                                   const Grouping& grouping) {
  for (const CodedPart& part : parts) {
    if (!holds(format, *part.coding) || (grouping.coarse_inputs && !part.coding->coarse_inputs))
      return std::nullopt;
    if (!grouping.ordered && common_edge(part) % grouping.size != 0) return std::nullopt;
  }
  if (!grouping.ordered)
    return Columns{{}, std::vector(parts.size(), Range{0, parts[0].inputs.size()}), grouping.columns};
  Columns columns = sort_columns(parts, grouping.size);
  if (columns.count > grouping.columns) return std::nullopt;
  columns.order.resize(grouping.columns, -1);
  return columns;
}

PackRows Regrouper::operator()(PackRows op, const CodedPart& part, const Columns& columns, Range section) {
  const Grouping& grouping = op.matrix.grouping;
  const size_t groups = group_count(grouping), width = grouping.columns;
  scales_.assign(op.count * groups, 0);
  zeros_.assign(op.count * groups, 0);
  codes_.assign(op.count * width, 0);
  const int32_t* order = grouping.ordered ? columns.order.data() : nullptr;
  for (int i = 0; i < op.count; ++i) {
    const CodedRow row = part.coding->row(const_cast<std::byte*>(op.rows), i);
    for (int first = section.begin; first < section.end; first += grouping.size) {
      const int group = part.coding->group_of(part.inputs.begin + (order != nullptr ? order[first] : first));
      scales_[i * groups + first / grouping.size] = row.scales[group];
      zeros_[i * groups + first / grouping.size] = row.zeros[group];
    }
    const uint8_t* from = row.codes + part.inputs.begin;
    uint8_t* to = codes_.data() + i * width;
    if (order == nullptr) {
      std::copy_n(from, section.size(), to);
    } else {
      for (int column = section.begin; column < section.end; ++column)
        to[column] = from[std::max(0, order[column])];
    }
  }
  op.rows = reinterpret_cast<const std::byte*>(codes_.data());
  op.scales = scales_.data();
  op.zeros = zeros_.data();
  return op;
}

void restore_rows(const RowCoding& coding, const std::byte* rows, int count, float* out) {
  for (int i = 0; i < count; ++i) {
    const CodedRow row = coding.row(const_cast<std::byte*>(rows), i);
    for (int input = 0; input < coding.inputs; ++input) {
      const int group = coding.group_of(input);
      *out++ = grouped_level(coding.format, row.codes[input], row.zeros[group]) * row.scales[group];
    }
  }
}

}  // namespace baton
