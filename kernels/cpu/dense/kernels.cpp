// Compiled once for each instruction set.
#include "kernels/cpu/dense/kernels.h"

#include "kernels/cpu/target.h"

BATON_BEGIN_TARGET
#include BATON_VECTOR_HEADER
#include "kernels/cpu/dense/compact_product_inl.h"
#ifdef BATON_TILES
#include BATON_TILES_HEADER
#include "kernels/cpu/dense/tile_product_inl.h"
#endif
BATON_END_TARGET

namespace baton::cpu::BATON_ISA {

using V = BATON_VECTOR;

extern constinit const DenseKernels kDense{
    .prefers_compact = V::kByteShuffle,
    .interleaves = kInterleaved<V>,
    .least_panels = group_panels<V>(kTileRows),
    .compress = compress_panel<V>,
    .read_panel = read_panel<V>,
    .round_row = V::kBf16Dot ? round_row<V> : nullptr,
#ifdef BATON_TILES
    .matmul = matmul<V, false>,
    .matmul_tiles = matmul_tiles<V, BATON_TILES>,
#else
    .matmul = matmul<V, true>,
    .matmul_compact = matmul_compact<V>,
#endif
};

}  // namespace baton::cpu::BATON_ISA
