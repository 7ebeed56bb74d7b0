// The innermost loop of a product of one row with interleaved panels. It uses each weight once, so it
// restores them in registers, and only a unit that has patches goes through memory. It gives the bits of
// multiply_tile.
#pragma once

#include "kernels/cpu/dense/compact_tile_inl.h"

namespace baton::cpu {

/// Reads an interleaved panel, whose units count from its first.
template <class V>
class UnitReader {
 public:
  UnitReader() = default;
  BATON_INLINE UnitReader(const Panels& panels, int panel)
      : header_(panels.at<CompactHeader>(panel)),
        patch_(header_->patches()),
        steps_(panels.at(panel) + panels.header_bytes) {}

  /// The first that has to be `read`, after those that have been.
  BATON_INLINE int64_t next_irregular() const {
    return header_->spill != nullptr ? 0 : (patch_->place - 1U) / kUnitWeights;
  }

  /// Asks for as many bytes as a unit has, some way past it. Plain order is faster than that of the reads.
  BATON_INLINE void prefetch(int64_t unit) const {
    const uint8_t* first = at(3 * unit * kLine);
    BATON_UNROLL
    for (int64_t i = 0; i < 3; ++i)
      __builtin_prefetch(first + (int64_t{3} * kUnitsAhead<kMaxTilePanels> + i) * kLine);
  }

  /// Adds the products of half a regular unit with x[0..4).
  template <int kHalf>
  BATON_INLINE void add_products(int64_t unit, const float* x, V& sum) const {
    sum.template add_expanded<kHalf>(x, line(unit, kHalf), line(unit, 2), header_->table);
  }

  /// Writes a unit's plain weights.
  BATON_INLINE void read(int64_t unit, BFloat16* to) {
    auto* bytes = reinterpret_cast<uint8_t*>(to);
    if (header_->spill != nullptr) [[unlikely]] {
      const int64_t step = unit / kStepLines, plane = unit % kStepLines;
      std::memcpy(bytes, plane < 3 ? line(step * kStepLines, plane) : header_->spill + step * kStepBytes,
                  kStepBytes);
      return;
    }
    V::template expand<0>(line(unit, 0), line(unit, 2), header_->table, bytes);
    V::template expand<1>(line(unit, 1), line(unit, 2), header_->table, bytes + kUnitWeights);
    for (; next_irregular() == unit; ++patch_)
      bytes[(patch_->place - 1U) % kUnitWeights * 2 + 1] = patch_->high_byte;
  }

 private:
  BATON_INLINE const uint8_t* line(uint64_t unit, int64_t plane) const {
    return at((unit + unit / kStepLines * 2 * kStepLines) * kLine) + plane * kStepBytes;
  }

  /// Or the compiler keeps a pointer for every use, which is more than there are registers.
  BATON_INLINE const uint8_t* at(int64_t offset) const {
    const uint8_t* address = steps_ + offset;
    asm("" : "+r"(address));
    return address;
  }

  CompactHeader* header_ = nullptr;
  const Patch* patch_ = nullptr;
  const uint8_t* steps_ = nullptr;
};

/// As multiply_tile, with the readers' panels. `held` has room for a unit of each, tile.panel_stride apart.
template <class V, int kPanels>
BATON_INLINE void multiply_one_row(Bf16Tile<V> tile, UnitReader<V> (&readers)[kPanels], BFloat16* held) {
  const int64_t whole_units = tile.inputs / kUnitInputs;
  V sums[1][kPanels];
  open_sums(tile, sums);
  for (int64_t unit = 0;; ++unit, tile.x += kUnitInputs) {
    int64_t stop = whole_units;
    BATON_UNROLL
    for (int p = 0; p < kPanels; ++p) stop = std::min(stop, readers[p].next_irregular());
    for (; unit < stop; ++unit, tile.x += kUnitInputs) {
      BATON_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        readers[p].prefetch(unit);
        readers[p].template add_products<0>(unit, tile.x, sums[0][p]);
      }
      BATON_UNROLL
      for (int p = 0; p < kPanels; ++p)
        readers[p].template add_products<1>(unit, tile.x + kUnitInputs / 2, sums[0][p]);
    }
    if (unit * kUnitInputs == tile.inputs) return store_sums(sums, tile.sums);
    BATON_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      readers[p].prefetch(unit);
      readers[p].read(unit, held + p * tile.panel_stride);
    }
    if (unit == whole_units) break;
    BATON_UNROLL
    for (int64_t i = 0; i < kUnitInputs; i += 2)
      add_pair(tile.x + i, 0, held + i * kLanes, tile.panel_stride, sums);
  }
  store_sums(sums, tile.sums);
  tile.panels = held;
  tile.inputs %= kUnitInputs;
  tile.resume = true;
  multiply_tile<V, 1, kPanels>(tile);
}

}  // namespace baton::cpu
