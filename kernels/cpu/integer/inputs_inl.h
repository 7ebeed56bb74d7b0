// Turns a row of x into 8-bit levels of x' (kernels/quantized.h), with one scale.
#pragma once

#include "kernels/cpu/integer/spills_inl.h"

namespace baton::cpu::integer {

template <class B>
void quantize_input(const Matmul& op, int row, const Inputs& to, float* scratch) {
  using Block = HadamardBlock<B::kFloats>;
  using Ints = Lanes<int32_t, B::kFloats>;
  const int inputs = op.weights.inputs, padded = padded_inputs(op.weights);
  const auto *x = op.x.row<float>(row), *balance = reinterpret_cast<const float*>(op.weights.data);

  Ints most{};  // as integers, magnitudes keep their order, and NaN is the largest
  for (int i = 0; i < padded; i += kStepInputs) {
    const float* from = x + i;
    if (i + kStepInputs > inputs) {
      std::fill(std::copy(from, x + inputs, scratch + i), scratch + padded, 0);
      from = scratch + i;
    }
    Block block;
    if (op.weights.grouping.coarse_inputs) {  // a checkpoint's own levels have no balance and no transform
      std::memcpy(&block, from, sizeof block);
    } else {
      block.load(from, balance + i);
      block.transform();
    }
    block.store(scratch + i);
    BATON_UNROLL
    for (const auto& part : block.parts) {
      const Ints magnitude = reinterpret_cast<Ints>(part) & 0x7FFFFFFF;
      most = most > magnitude ? most : magnitude;
    }
  }
  int32_t top = 0;
  for (int lane = 0; lane < B::kFloats; ++lane) top = std::max<int32_t>(top, +most[lane]);
  const auto largest = std::bit_cast<float>(top);
  const float inverse = largest > 0x1p-100F ? 127 / largest : 0;

  typename B::Sums sums = B::Sums::zero();
  int8_t* levels = to.row(row);
  [[maybe_unused]] Spill* spills = to.spills_of(row);
  const int64_t stride = to.step_stride();
  for (int i = 0; i < padded; i += kStepInputs, levels += stride) {
    B line = B::rounded(scratch + i, inverse);
    if constexpr (B::kOffset != 0) sums.add_levels(line);
    if constexpr (B::kSpills) spills = spill(line, i / kStepInputs, to.height, spills);
    line.store(levels);
  }
  if constexpr (B::kSpills) to.spill_counts[row] = spills - to.spills_of(row);
  int32_t lanes[kPanelOutputs];
  sums.store(lanes);
  to.sums[row] = 0;
  for (const int32_t lane : lanes) to.sums[row] += lane;
  to.scales[row] = std::isfinite(largest) ? largest / 127 : std::numeric_limits<float>::quiet_NaN();
}

}  // namespace baton::cpu::integer
