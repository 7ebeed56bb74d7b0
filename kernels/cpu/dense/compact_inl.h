// Between plain and compact panels of bfloat16 (panels.h).
#pragma once

#include "kernels/cpu/dense/panels.h"
#include "kernels/cpu/target.h"

namespace baton::cpu {

/// Three planes give many short streams from memory, which suits Intel's servers. A Zen 3 loses a fifth of
/// its bandwidth on them, and wants a few long ones. So the path that can multiply as it expands interleaves
/// them.
template <class V>
constexpr bool kInterleaved = requires(V sum) { sum.template add_expanded<0>({}, {}, {}, {}); };

/// Reads a panel step after step. Without kInterleaved, that may be a plain one.
template <class V>
class PanelReader {
 public:
  PanelReader() = default;
  BATON_INLINE PanelReader(const Panels& panels, int panel, int step = 0) : place_(step * kStepWeights) {
    static constexpr Patch kNoPatch{};
    if (!kInterleaved<V> && !panels.compact()) {
      plane_ = kStepBytes;
      advance_ = 4 * plane_;
      next_ = panels.at(panel) + step * advance_;
      fourth_ = next_ + 3 * plane_;
      patch_ = &kNoPatch;
      return;
    }
    auto* header = panels.at<CompactHeader>(panel);
    plane_ = panels.plane_bytes();
    next_ = panels.at(panel) + panels.offset(step, 0);
    fourth_ = header->spill != nullptr ? header->spill + int64_t{step} * kStepBytes : nullptr;
    table_ = header->table;
    for (patch_ = header->patches(); patch_is_behind();) ++patch_;
  }

  /// Writes the next step's plain weights.
  BATON_INLINE void read(BFloat16* to) {
    if (fourth_ == nullptr) [[likely]] {
      BATON_UNROLL
      for (int unit = 0; unit < kStepLines; ++unit) {
        expand<0>(unit, to);
        expand<1>(unit, to);
      }
    }
    end_step(to);
  }

  /// The same in parts, to go between other work: both halves of each unit, and then end_step.
  template <int kHalf>
  BATON_INLINE void expand(int64_t unit, BFloat16* to) const {
    const uint8_t* line = next_ + unit * kLine;
    V::template expand<kHalf>(line + kHalf * gap(), line + 2 * gap(), table_,
                              reinterpret_cast<uint8_t*>(to + unit * kUnitWeights + int64_t{kHalf} * kLine));
  }

  /// Asks for as many bytes as a unit has, so many units past the next step's start.
  BATON_INLINE void prefetch(int64_t unit) const {
    BATON_UNROLL
    for (int64_t i = 0; i < 3; ++i)
      __builtin_prefetch(next_ + (kInterleaved<V> ? (3 * unit + i) * kLine : unit * kLine + i * plane_));
  }

  /// Writes the weights that the table does not give.
  BATON_INLINE void end_step(BFloat16* to) {
    auto* bytes = reinterpret_cast<uint8_t*>(to);
    if (fourth_ != nullptr) [[unlikely]] {
      for (int64_t plane = 0; plane < 4; ++plane) {
        const uint8_t* from = plane < 3 ? next_ + plane * gap() : fourth_;
        BATON_UNROLL
        for (int i = 0; i < kStepBytes; i += kLine)
          std::memcpy(bytes + plane * kStepBytes + i, from + i, kLine);
      }
      fourth_ += kInterleaved<V> ? kStepBytes : advance_;
    }
    next_ += kInterleaved<V> ? int64_t{3} * kStepBytes : advance_;
    for (place_ += kStepWeights; patch_is_behind(); ++patch_) {
      bytes[(patch_->place - 1U) % kStepWeights * 2 + 1] = patch_->high_byte;
    }
  }

 private:
  BATON_INLINE int64_t gap() const { return kInterleaved<V> ? kStepBytes : plane_; }
  BATON_INLINE bool patch_is_behind() const { return patch_->place - 1U < place_; }

  const uint8_t *next_ = nullptr, *fourth_ = nullptr, *table_ = nullptr;
  const Patch* patch_ = nullptr;
  int64_t plane_ = 0, advance_ = kStepBytes;
  uint32_t place_ = 0;
};

template <class V>
void read_panel(const Panels& panels, int panel, BFloat16* to) {
  PanelReader<V> reader(panels, panel, 0);
  for (int64_t step = 0; step < panels.steps; ++step) reader.read(to + step * kStepWeights);
}

/// Prefetches some steps of `width` adjacent panels, then of the next as many, and so on past the matrix's
/// end. Each plane is a stream of its own, and a core reads several streams faster than one.
template <class V>
class PanelLookahead {
 public:
  /// Starts `skipped` steps in.
  BATON_INLINE PanelLookahead(const Panels& panels, int first, int width, Range steps, int skipped)
      : panel_bytes_(panels.bytes),
        gap_(panels.compact() ? panels.plane_bytes() : kLine),
        unit_bytes_(panels.compact() ? kLine
                                     : 4 * kLine),  // the core itself fetches a plain unit's last line
        width_(width),
        group_(panels.at(first)),
        begin_(panels.header_bytes + unit_bytes_ * kStepLines * steps.begin),
        end_(panels.header_bytes + unit_bytes_ * kStepLines * steps.end),
        offset_(std::min(end_, begin_ + unit_bytes_ * kStepLines * skipped)) {}

  /// So many more units of each panel, into the first-level cache if they are wanted `kSoon`. Every call must
  /// give the same divisor of kStepLines.
  template <bool kSoon>
  BATON_INLINE void fetch(int units) {
    if (offset_ == end_) [[unlikely]] {
      group_ += width_ * panel_bytes_;
      offset_ = begin_;
      for (int p = 0; p < width_; ++p) __builtin_prefetch(group_ + p * panel_bytes_);
    }
    BATON_UNROLL
    for (int unit = 0; unit < units; ++unit, offset_ += unit_bytes_) {
      const uint8_t* line = group_ + offset_;
      BATON_UNROLL
      for (int p = 0; p < width_; ++p, line += panel_bytes_) {
        BATON_UNROLL
        for (int plane = 0; plane < 3; ++plane) __builtin_prefetch(line + plane * gap_, 0, kSoon ? 3 : 2);
      }
    }
  }

 private:
  int64_t panel_bytes_, gap_, unit_bytes_;
  int width_;
  const uint8_t* group_;
  int64_t begin_, end_, offset_;
};

/// A table has eight magnitudes with either sign: `lowest`, and the seven above `base`.
struct Magnitudes {
  uint8_t base, lowest;
};

/// Returns false as soon as the patches outgrow the header. Its loops are written to be vectorised.
template <class V>
bool encode_panel(const BFloat16* plain, const Panels& panels, int panel, Magnitudes table) {
  auto* header = panels.at<CompactHeader>(panel);
  Patch *patch = header->patches(), *const last = patch + panels.patch_room() - 1;
  const int64_t plane = panels.offset(0, 1) - panels.offset(0, 0);
  for (int first = 0; first < panels.weights(); first += kUnitWeights) {
    uint8_t* to = panels.at(panel) + panels.offset(first / kStepWeights, 0) + first % kStepWeights / 2;
    alignas(kLine) uint16_t weights[kUnitWeights];
    alignas(kLine) uint8_t lows[kUnitWeights], codes[kUnitWeights], misses[kUnitWeights];
    BATON_UNROLL
    for (int i = 0; i < kUnitWeights; i += 8) std::memcpy(&weights[byte_index(i)], plain + first + i, 16);
    uint8_t any_miss = 0;
    for (int i = 0; i < kUnitWeights; ++i) {
      const uint8_t high = weights[i] >> 8, magnitude = high & 127;
      const uint8_t above = (magnitude > table.base ? magnitude : table.base) - table.base, slot = above & 7;
      lows[i] = weights[i];
      codes[i] = slot | (high > 127 ? 8 : 0);
      misses[i] = magnitude ^ (slot == 0 ? table.lowest : static_cast<uint8_t>(table.base + slot));
      any_miss |= misses[i];
    }
    for (int i = 0; i < kLine; ++i) codes[i] |= codes[kLine + i] << 4;
    std::memcpy(to, lows, kLine);
    std::memcpy(to + plane, lows + kLine, kLine);
    std::memcpy(to + 2 * plane, codes, kLine);
    for (int i = 0; any_miss != 0 && i < kUnitWeights; ++i) {
      if (misses[byte_index(i)] == 0) continue;
      if (patch == last) return false;
      *patch++ = {static_cast<uint32_t>(plain[first + i].bits >> 8), static_cast<uint32_t>(first + i + 1)};
    }
  }
  *patch = {};
  for (int code = 0; code < 16; ++code)
    header->table[code] = (code % 8 == 0 ? table.lowest : table.base + code % 8) | code / 8 << 7;
  return true;
}

/// See DenseKernels::compress. The table starts at the largest weight and slides down, past any outliers.
template <class V>
bool compress_panel(const BFloat16* plain, const Panels& panels, int panel) {
  int16_t largest = 0;
  for (int64_t i = 0; i < panels.weights(); ++i) {
    const auto magnitude = static_cast<int16_t>(plain[i].bits & 0x7FFF);
    largest = magnitude > largest ? magnitude : largest;
  }
  for (const bool zeros : {false, true}) {
    for (int base = std::max(0, (largest >> 8) - 7); base >= 0; --base) {
      const Magnitudes table{static_cast<uint8_t>(base), static_cast<uint8_t>(zeros ? 0 : base)};
      if (encode_panel<V>(plain, panels, panel, table)) return true;
    }
  }
  return false;
}

}  // namespace baton::cpu
