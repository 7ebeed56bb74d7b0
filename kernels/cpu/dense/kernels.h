// Products with floating-point weights, as one instruction set does them.
#pragma once

#include "kernels/cpu/dense/panels.h"

namespace baton::cpu {

inline constexpr int kBandRows = 96;  // the most rows for one call of matmul: they stay in the cache
inline constexpr int kPanelRun = 4;   // matmul works best on a multiple of this many panels
inline constexpr int kTileHeight = 16;

/// How results reach `out`.
enum class Write : uint8_t {
  kPlain,
  kAdd,     // to what it holds, before the bias; not with a gate
  kStream,  // past the caches, which spares reading the lines first; its rows must start on lines
};

/// Some steps of a product with bfloat16 weights, for tile registers.
struct TileProduct {
  Matmul op;  // whose x is not read
  Panels weights;
  Range steps;
  Write write;
  /// x in bfloat16, as [tile of rows][step][row of the tile][kDepth]. A whole tile can be read at any step.
  const BFloat16* x;
  int x_step;  // elements from one step to the next
};

struct DenseKernels {
  /// Whether compact panels are faster than plain ones.
  bool prefers_compact;
  bool interleaves;  // their planes
  /// Without a gate, this divisor of kPanelRun does as well, and lets threads finish closer together.
  int least_panels;
  /// Makes a compact panel from a plain one, except for the header's `spill`. False if it has to spill.
  bool (*compress)(const BFloat16* plain, const Panels& panels, int panel);
  void (*read_panel)(const Panels& panels, int panel, BFloat16* plain);

  /// If set, a product with bfloat16 weights takes its x in bfloat16, rounded by this function. It writes
  /// whole steps, padded with zeros, `to_step` elements apart.
  void (*round_row)(const float* from, int count, BFloat16* to, int to_step);
  /// With plain panels, and with compact ones. The second may count them as Columns does, so the calls
  /// for some rows must together cover all panels.
  void (*matmul)(const Matmul& op, Range rows, Range panels);
  void (*matmul_compact)(const Matmul& op, Range rows, Range panels);
  /// If set, it makes all products with bfloat16 weights. `rows` starts at a multiple of kTileHeight, and
  /// `scratch` has room for the product's steps of two plain panels.
  void (*matmul_tiles)(const TileProduct& product, Range rows, Range panels, BFloat16* scratch);
};

}  // namespace baton::cpu
