// Exact sums from an instruction that adds in 16 bits, which is all that AVX2 has.
//
// With their offset the weights are at most 255. So a sum of products fits 16 bits, whatever the weights, if
// its positive inputs add up to 128 at most, and its negative ones too. The kernel adds four products before
// it widens them: two of an even line and two of the next. Most such fours of x' are small enough, because
// only a row's largest value is 127. From the others, levels are *spilled*: they are moved to a list, and
// multiplied apart. That is about one line in ten, and the row's quantisation pays for finding them.
//
// A few rows, which wait for memory, widen each two products instead. They spill about one line in fifty.
#pragma once

#include "kernels/cpu/integer/pair_inl.h"

namespace baton::cpu::integer {

/// Takes what does not fit out of a step of x', and returns the new end of the row's list.
template <class B>
BATON_INLINE Spill* spill(B& levels, int step, int rows, Spill* end) {
  const B from_pairs = levels.take_from_large_pairs();
  const B from_fours = rows > Abreast::kMostRows ? levels.take_from_large_fours() : B{};
  alignas(kLineBytes) int8_t taken[2 * kStepLines][4];
  from_pairs.store(taken);
  from_fours.store(taken + kStepLines);
  uint32_t lines = from_pairs.nonzero_lanes() | from_fours.nonzero_lanes() << kStepLines;
  for (; lines != 0; lines &= lines - 1, ++end) {
    const int index = std::countr_zero(lines);
    end->line = 2 * kStepLines * step + index % kStepLines;
    std::memcpy(end->levels, taken[index], sizeof end->levels);
  }
  return end;
}

/// As levels_of, for a line that is known only at run time.
template <class B, WeightFormat kFormat>
BATON_INLINE B any_levels_of(const std::byte* steps, size_t line) {
  if constexpr (kFormat == WeightFormat::kInt8) {
    return B::load(steps + line * kLineBytes);
  } else {
    const std::byte* step = steps + line / kStepLines * step_bytes(kFormat);
    const B nibbles = B::load(step + line % kStepLines / 2 * kLineBytes).shifted_right(line % 2 * 4);
    const B levels = nibbles.template look_up<0>(kNibbleLevels<kFormat, B::kOffset>.data());
    if constexpr (kFormat == WeightFormat::kInt4) return levels;
    return levels.negated_where(B::load(step + (8 + line % kStepLines / 8) * kLineBytes), line % 8);
  }
}

/// Adds the products of a row's spills to its sums with a pair of panels.
template <class B, WeightFormat kFormat>
BATON_INLINE void add_spills(const Inputs& x, int row, const std::byte* steps, int32_t* sums) {
  typename B::Sums panels[] = {B::Sums::load(sums), B::Sums::load(sums + kPanelOutputs)};
  for (const Spill& spill : std::span(x.spills_of(row), x.spill_counts[row])) {
    BATON_UNROLL
    for (int p = 0; p < 2; ++p)
      panels[p].add_products(spill.levels,
                             any_levels_of<B, kFormat>(steps + p * step_bytes(kFormat), spill.line));
  }
  panels[0].store(sums);
  panels[1].store(sums + kPanelOutputs);
}

}  // namespace baton::cpu::integer
