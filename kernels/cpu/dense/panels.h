// Where the panels of a floating-point matrix lie, plain (layout.h) or compact.
//
// A panel is padded with zeros to whole *steps* of 32 inputs. A *compact* panel holds bfloat16 weights in 12
// bits. A weight's high byte, its sign and most of its exponent, takes few values, so it is stored as a 4-bit
// code into a table. The panel is a header and three planes, and each plane has 256 bytes of every step:
//
//   header    the table, then a patch for each weight whose high byte the table lacks
//   planes    for each *unit* of 128 weights, in the order of byte_index: the first 64 low bytes, the other
//             64, and the codes, those of the first 64 in the low nibbles
//
// Some paths *interleave* the planes step by step, so that a whole matrix is read in plain order.
//
// Where the header has no room for the patches, the panel *spills*: each step keeps its plain bytes, three
// quarters in the planes and the rest in a fourth plane elsewhere. Zeroed memory is a panel of zeros.
#pragma once

#include "kernels/cpu/layout.h"

namespace baton::cpu {

inline constexpr int kLine = 64;
inline constexpr int kDepth = 32;  // inputs in a step
inline constexpr int kStepWeights = kDepth * kLanes;
inline constexpr int kUnitWeights = 2 * kLine;
inline constexpr int kStepLines = kStepWeights / kUnitWeights;  // in each plane
inline constexpr int kStepBytes = kStepLines * kLine;
inline constexpr int kMaxCompactInputs = (1 << 20) - kDepth;  // a patch has 24 bits for its place

/// Where a unit keeps the bytes of one of its weights: interleaving low and high bytes within each 16, as
/// vector instructions do, then gives the plain order.
constexpr int byte_index(int weight) {
  return (weight & 64) | (weight & 24) << 1 | (weight & 32) >> 2 | (weight & 7);
}

struct Patch {
  uint32_t high_byte : 8;
  uint32_t place : 24;  // the weight's index in the plain panel, plus one; zero ends the list
};

struct CompactHeader {
  uint8_t table[16];
  const uint8_t* spill;

  /// In the order of their places.
  Patch* patches() { return reinterpret_cast<Patch*>(this + 1); }
};

struct Panels {
  Panels(const PackedMatrix& matrix, bool compact, bool interleave = false)
      : data(reinterpret_cast<uint8_t*>(matrix.data)),
        count(panel_count(matrix)),
        steps(ceil_div(matrix.inputs, kDepth)),
        // Room to patch one weight in 1,024, and a few more.
        header_bytes(compact ? round_up<int>(sizeof(CompactHeader) + (steps / 2 + 4) * sizeof(Patch), kLine)
                             : 0),
        bytes(compact ? header_bytes + 3 * plane_bytes() : weights() * size_of(matrix.dtype)),
        interleaved(interleave) {}

  bool compact() const { return header_bytes != 0; }
  int64_t weights() const { return int64_t{steps} * kStepWeights; }
  int64_t plane_bytes() const { return int64_t{steps} * kStepBytes; }
  /// From a compact panel's start to a step's bytes in one plane.
  int64_t offset(int64_t step, int plane) const {
    return header_bytes + (interleaved ? 3 * step + plane : step + int64_t{plane} * steps) * kStepBytes;
  }
  /// With the one that ends the list.
  int patch_room() const { return (header_bytes - sizeof(CompactHeader)) / sizeof(Patch); }

  /// Requires that the matrix has memory.
  template <class T = uint8_t>
  T* at(int panel) const {
    return reinterpret_cast<T*>(data + panel * bytes);
  }

  uint8_t* data;
  int count, steps;  // panels; steps in each
  int header_bytes;
  int64_t bytes;  // of one panel
  bool interleaved;
};

/// The order in which a few rows read an interleaved matrix. A *column* is a panel, or a gate's panel and
/// then its partner. The matrix is cut into runs, and columns are counted across them, so that each run is
/// one long stream.
struct Columns {
  static constexpr int streams_for(int rows) { return rows == 1 ? 4 : rows == 2 ? 2 : 1; }

  constexpr Columns(const PackedMatrix& matrix, int rows)
      : width(matrix.gated ? 2 : 1), streams(streams_for(rows)), run(panel_count(matrix) / width / streams) {}

  constexpr int first_panel(int column) const {
    return width * (column < run * streams ? column % streams * run + column / streams : column);
  }

  int width, streams, run;  // panels in a column; runs; columns in each
};

}  // namespace baton::cpu
