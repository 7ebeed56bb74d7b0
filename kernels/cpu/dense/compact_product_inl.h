// One piece of a product with compact panels, in vector registers.
//
// The first tile of rows restores each step of the weights while it multiplies the step before. Restoring
// needs other units than multiplying does, so it is nearly free there. Other tiles find the weights in the
// cache.
//
// Where two threads share a core, the count of instructions is the limit. So the loops take a unit at a time.
#pragma once

#include "kernels/cpu/dense/compact_inl.h"
#include "kernels/cpu/dense/vector_product_inl.h"

namespace baton::cpu {

template <class V>
using Bf16Tile = Tile<Bf16Input<V>, BFloat16>;

inline constexpr int kUnitInputs = kUnitWeights / kLanes;
/// A full tile leaves too few registers for restoring, and a smaller one waits for its own sums.
inline constexpr int kRestoringRows = kTileRows - 1;

/// Room for so many restored steps of each of some panels.
template <int kPanels, int kCount>
struct Held {
  static constexpr int kSteps = kCount;
  static constexpr int64_t kStride = int64_t{kSteps} * kStepWeights;

  alignas(kLine) BFloat16 weights[kPanels * kStride];
};

/// The steps are no power of two, which would crowd the cache's sets.
template <class V>
using HeldBlock = Held<group_panels<V>(kTileRows), V::kRegisters >= 32 ? 33 : 81>;

template <int kHalf, int64_t kStride, class V, int kRows, int kPanels>
BATON_INLINE void add_half_unit(const Bf16Input<V>* x, int64_t x_stride, const BFloat16* unit,
                                V (&sums)[kRows][kPanels]) {
  BATON_UNROLL
  for (int64_t pair = 2 * kHalf; pair < 2 * kHalf + 2; ++pair)
    add_pair(x + 2 * pair, x_stride, unit + pair * kPairGroup, kStride, sums);
}

/// As multiply_tile, with weights in a HeldBlock, and two prefetches with every unit.
template <class V, int kRows, int kPanels>
[[gnu::noinline]] void multiply_held(const Bf16Tile<V>& tile) {
  constexpr int64_t kStride = HeldBlock<V>::kStride;
  const int64_t x_stride = tile.x_stride, prefetch_stride = tile.prefetch_stride,
                prefetch_step = tile.prefetch_step;
  const Bf16Input<V>* x = tile.x;
  const BFloat16* unit = tile.panels;
  const std::byte* prefetch = tile.prefetch;
  V sums[kRows][kPanels];
  open_sums(tile, sums);
  for (const auto* end = x + tile.inputs / kUnitInputs * kUnitInputs; x != end;
       x += kUnitInputs, unit += kUnitWeights) {
    BATON_UNROLL
    for (int p = 0; p < kPanels; ++p) __builtin_prefetch(prefetch + p * prefetch_stride, 0, 2);
    prefetch += prefetch_step;
    add_half_unit<0, kStride>(x, x_stride, unit, sums);
    BATON_UNROLL
    for (int p = 0; p < kPanels; ++p) __builtin_prefetch(prefetch + p * prefetch_stride, 0, 2);
    prefetch += prefetch_step;
    add_half_unit<1, kStride>(x, x_stride, unit, sums);
  }
  store_sums(sums, tile.sums);
  if (tile.inputs % kUnitInputs == 0) [[likely]]
    return;
  Bf16Tile<V> rest = tile;
  rest.x = x;
  rest.panels = unit;
  rest.inputs %= kUnitInputs;
  rest.resume = true;
  multiply_tile<V, kRows, kPanels>(rest);
}

/// Restores tile.inputs of each reader's panel into `held`, and multiplies them. With a lookahead no other
/// tile follows, so two steps of room take turns.
template <class V, int kRows, int64_t kStride, int kPanels, class Lookahead>
BATON_INLINE void restore_and_multiply(Bf16Tile<V> tile, PanelReader<V> (&readers)[kPanels], BFloat16* held,
                                       Lookahead lookahead) {
  constexpr bool kAlone = !std::is_null_pointer_v<Lookahead>;
  const int64_t x_stride = tile.x_stride;
  const Bf16Input<V>* x = tile.x;
  for (int p = 0; p < kPanels; ++p) readers[p].read(held + p * kStride);
  V sums[kRows][kPanels];
  open_sums(tile, sums);
  BFloat16* step = held;
  for (; tile.inputs > kDepth; tile.inputs -= kDepth) {
    BFloat16* const next = kAlone && step != held ? held : step + kStepWeights;
#pragma GCC unroll 1
    for (int64_t unit = 0; unit < kStepLines; ++unit, x += kUnitInputs) {
      if constexpr (kAlone) lookahead->template fetch<true>(1);
      BATON_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        if constexpr (!kAlone) readers[p].prefetch(unit + 2 * kStepLines);
        readers[p].template expand<0>(unit, next + p * kStride);
      }
      add_half_unit<0, kStride>(x, x_stride, step + unit * kUnitWeights, sums);
      BATON_UNROLL
      for (int p = 0; p < kPanels; ++p) readers[p].template expand<1>(unit, next + p * kStride);
      add_half_unit<1, kStride>(x, x_stride, step + unit * kUnitWeights, sums);
    }
    BATON_UNROLL
    for (int p = 0; p < kPanels; ++p) readers[p].end_step(next + p * kStride);
    step = next;
  }
  store_sums(sums, tile.sums);
  if constexpr (kAlone) lookahead->template fetch<true>(kStepLines);
  tile.x = x;
  tile.panels = step;
  tile.resume = true;
  multiply_tile<V, kRows, kPanels>(tile);
}

/// One tile of rows, for which memory is the limit.
template <class V, int kRows = kTileRows>
[[gnu::noinline]] void stream_compact(const Matmul& op, Range rows, Range panels) {
  if constexpr (kRows > 1) {
    if (rows.size() < kRows) return stream_compact<V, kRows - 1>(op, rows, panels);
  }
  // Two panels are six streams, which read faster than twelve.
  constexpr int kWidth = group_panels<V>(kTileRows), kPanels = std::min(kWidth, tile_panels<V>(kRows)),
                kAhead = 2;
  const Panels weights(op.weights, true);
  Held<kPanels, 2> held;
  alignas(kLine) float sums[kRows * kSumsStride];
  PanelLookahead<V> lookahead(weights, panels.begin, kPanels, {0, weights.steps}, kAhead);
  Bf16Tile<V> tile{.x = op.x.row<Bf16Input<V>>(rows.begin),
                   .x_stride = op.x.stride,
                   .inputs = op.weights.inputs,
                   .prefetch = reinterpret_cast<const std::byte*>(held.weights),
                   .panel_stride = held.kStride,
                   .prefetch_stride = 0};
  for (int first = panels.begin; first < panels.end; first += kWidth) {
    const Range group{first, std::min(panels.end, first + kWidth)};
    for (int done = 0; done < group.size(); done += kPanels) {
      PanelReader<V> readers[kPanels];
      BATON_UNROLL
      for (int p = 0; p < kPanels; ++p) readers[p] = {weights, std::min(first + done + p, group.end - 1), 0};
      tile.sums = sums + int64_t{done} * kLanes;
      restore_and_multiply<V, kRows, held.kStride>(tile, readers, held.weights, &lookahead);
    }
    finish<V>(op, rows, group, sums);
  }
}

/// The first tile of a block, by all the panels held.
template <class V>
[[gnu::noinline]] void restore_block(Bf16Tile<V> tile, PanelReader<V>* readers, BFloat16* held) {
  constexpr int kPanels = tile_panels<V>(kRestoringRows);
  constexpr int64_t kStride = HeldBlock<V>::kStride;
  for (int p = 0; p < group_panels<V>(kTileRows); p += kPanels, tile.sums += int64_t{kPanels} * kLanes) {
    PanelReader<V> own[kPanels];  // which can then stay in registers
    std::copy_n(readers + p, kPanels, own);
    restore_and_multiply<V, kRestoringRows, kStride>(tile, own, held + p * kStride, nullptr);
    std::copy_n(own, kPanels, readers + p);
  }
}

/// A later one.
template <class V, int kRows = kTileRows>
BATON_INLINE void multiply_block(int rows, Bf16Tile<V> tile) {
  if constexpr (kRows > 2) {
    if (rows < kRows) return multiply_block<V, kRows - 1>(rows, tile);
  }
  constexpr int kPanels = tile_panels<V>(kRows);
  for (int p = 0; p < group_panels<V>(kTileRows); p += kPanels) {
    multiply_held<V, kRows, kPanels>(tile);
    tile.panels += kPanels * tile.panel_stride;
    tile.prefetch += kPanels * tile.prefetch_stride;
    tile.sums += int64_t{kPanels} * kLanes;
  }
}

/// Several tiles of rows. Those after the first share the prefetching of the next panels.
template <class V>
void block_compact(const Matmul& op, Range rows, Range panels) {
  constexpr int kWidth = group_panels<V>(kTileRows);
  const Panels weights(op.weights, true);
  HeldBlock<V> held;
  alignas(kLine) float sums[kBandRows * kSumsStride];
  const int others = ceil_div(rows.size() - kRestoringRows, kTileRows);
  // A few wide tiles are best served from the first-level cache, and all others by long runs through x.
  const int slices = ceil_div(weights.steps, kWidth == kMaxTilePanels && others <= 3 ? 4 : held.kSteps);
  Bf16Tile<V> tile{.x_stride = op.x.stride,
                   .panels = held.weights,
                   .prefetch_step = std::min(kLine, ceil_div(3 * kLine / 2, others)),
                   .panel_stride = held.kStride,
                   .prefetch_stride = weights.bytes};
  for (int first = panels.begin; first < panels.end; first += kWidth) {
    const Range group{first, std::min(panels.end, first + kWidth)};
    PanelReader<V> readers[kWidth];
    for (int p = 0; p < kWidth; ++p) readers[p] = {weights, std::min(first + p, group.end - 1), 0};
    tile.prefetch = weights.at<std::byte>(group.end);
    for (int slice = 0; slice < slices; ++slice) {
      const Range inputs = even_share(weights.steps, slices, slice) * kDepth;
      tile.inputs = std::min(inputs.end, op.weights.inputs) - inputs.begin;
      tile.resume = slice > 0;
      tile.x = op.x.row<Bf16Input<V>>(rows.begin) + inputs.begin;
      tile.sums = sums;
      restore_block<V>(tile, readers, held.weights);
      for (int row = rows.begin + kRestoringRows; row < rows.end;) {
        const int taken = next_tile_rows(rows.end - row);
        tile.x = op.x.row<Bf16Input<V>>(row) + inputs.begin;
        tile.sums = sums + int64_t{row - rows.begin} * kSumsStride;
        multiply_block<V>(taken, tile);
        tile.prefetch += int64_t{tile.inputs} / kUnitInputs * 2 * tile.prefetch_step;
        row += taken;
      }
    }
    finish<V>(op, rows, group, sums);
  }
}

template <class V>
void matmul_compact(const Matmul& op, Range rows, Range panels) {
  if (rows.size() <= kTileRows) return stream_compact<V>(op, rows, panels);
  block_compact<V>(op, rows, panels);
}

}  // namespace baton::cpu
