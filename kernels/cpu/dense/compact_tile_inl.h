// The innermost loops of a product with compact panels. They give the bits of multiply_tile.
//
// The first tile of rows restores each step of the weights while it multiplies the step before. Restoring
// needs other units than multiplying does, so it is nearly free there. Other tiles find the weights in the
// cache. Where two threads share a core, the count of instructions is the limit, so the loops take a unit at
// a time.
#pragma once

#include "kernels/cpu/dense/compact_inl.h"
#include "kernels/cpu/dense/vector_product_inl.h"

namespace baton::cpu {

template <class V>
using Bf16Tile = Tile<Bf16Input<V>, BFloat16>;

inline constexpr int kUnitInputs = kUnitWeights / kLanes;

/// How far a reader prefetches, beside so many others.
template <int kPanels>
constexpr int kUnitsAhead = kPanels == 1 ? 12 : 6;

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

/// Plain loops gain nothing from being unrolled, and take long to compile.
template <class V, int kRows, int kPanels>
[[gnu::noinline]] void add_pair_apart(const Bf16Input<V>* x, int64_t x_stride, const BFloat16* group,
                                      int64_t stride, V (&sums)[kRows][kPanels]) {
  add_pair(x, x_stride, group, stride, sums);
}

template <int kHalf, int64_t kStride, class V, int kRows, int kPanels>
BATON_INLINE void add_half_unit(const Bf16Input<V>* x, int64_t x_stride, const BFloat16* unit,
                                V (&sums)[kRows][kPanels]) {
  BATON_UNROLL
  for (int64_t pair = int64_t{2} * kHalf; pair < 2 * kHalf + 2; ++pair) {
    if constexpr (V::kByteShuffle) {
      add_pair(x + 2 * pair, x_stride, unit + pair * kPairGroup, kStride, sums);
    } else {
      add_pair_apart(x + 2 * pair, x_stride, unit + pair * kPairGroup, kStride, sums);
    }
  }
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

/// Restores tile.inputs of each reader's panel into `held`, and multiplies them. Where no other tile follows,
/// two steps of room take turns. Without a lookahead, each reader prefetches for itself.
template <class V, int kRows, class Held, int kPanels, class Lookahead>
BATON_INLINE void restore_and_multiply(Bf16Tile<V> tile, PanelReader<V> (&readers)[kPanels], BFloat16* held,
                                       Lookahead lookahead) {
  constexpr bool kOwnPrefetch = std::is_null_pointer_v<Lookahead>;
  constexpr int64_t kStride = Held::kStride;
  const int64_t x_stride = tile.x_stride;
  const Bf16Input<V>* x = tile.x;
  for (int p = 0; p < kPanels; ++p) {
    BATON_UNROLL
    for (int unit = 0; kOwnPrefetch && unit < kStepLines; ++unit)
      readers[p].prefetch(unit + kUnitsAhead<kPanels>);
    readers[p].read(held + p * kStride);
  }
  V sums[kRows][kPanels];
  open_sums(tile, sums);
  BFloat16* step = held;
  for (; tile.inputs > kDepth; tile.inputs -= kDepth) {
    BFloat16* const next = Held::kSteps == 2 && step != held ? held : step + kStepWeights;
#pragma GCC unroll 1
    for (int64_t unit = 0; unit < kStepLines; ++unit, x += kUnitInputs) {
      if constexpr (!kOwnPrefetch) lookahead->template fetch<true>(1);
      BATON_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        if constexpr (kOwnPrefetch) readers[p].prefetch(unit + kUnitsAhead<kPanels>);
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
  if constexpr (!kOwnPrefetch) lookahead->template fetch<true>(kStepLines);
  tile.x = x;
  tile.panels = step;
  tile.resume = true;
  multiply_tile<V, kRows, kPanels>(tile);
}

}  // namespace baton::cpu
