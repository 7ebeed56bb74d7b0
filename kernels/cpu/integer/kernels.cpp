// Compiled once for each instruction set.
#include "kernels/cpu/integer/kernels.h"

#include "kernels/cpu/target.h"

BATON_BEGIN_TARGET
#include BATON_VECTOR_HEADER
#include BATON_BYTES_HEADER
#include "kernels/cpu/integer/inputs_inl.h"
#include "kernels/cpu/integer/matmul_inl.h"
#include "kernels/cpu/integer/spilled_matmul_inl.h"
#ifdef BATON_TILES
#include BATON_TILES_HEADER
#include "kernels/cpu/integer/tiles_inl.h"
#endif

namespace baton::cpu::BATON_ISA {
namespace {

using V = BATON_VECTOR;
using B = integer::BATON_BYTES;

template <WeightFormat kFormat>
void matmul_in(const integer::Piece& piece) {
#ifdef BATON_TILES
  constexpr int kFewRows = 4;  // that vectors multiply as fast as memory is read
  if (piece.rows.size() <= kFewRows) return integer::matmul_few_rows<V, B, kFormat, kFewRows>(piece);
  integer::matmul_in_tiles<BATON_TILES, V, B, kFormat>(piece);
#else
  if constexpr (B::kSpills) {
    integer::matmul_with_spills<V, B, kFormat>(piece);
  } else {
    integer::matmul_in_vectors<V, B, kFormat>(piece);
  }
#endif
}

template <WeightFormat kFormat>
void matmul_in(const integer::Abreast& piece) {
  if constexpr (B::kSpills) integer::matmul_abreast<V, B, kFormat>(piece);
}

template <class Piece>
void matmul(const Piece& piece) {
  switch (piece.op.weights.format) {
    case WeightFormat::kInt8: return matmul_in<WeightFormat::kInt8>(piece);
    case WeightFormat::kInt5: return matmul_in<WeightFormat::kInt5>(piece);
    default: return matmul_in<WeightFormat::kInt4>(piece);
  }
}

}  // namespace
}  // namespace baton::cpu::BATON_ISA
BATON_END_TARGET

namespace baton::cpu::BATON_ISA {

#ifdef BATON_TILES
constexpr int kCachedInputBytes = 768 << 10;  // of a second-level cache of 2 MB
#else
constexpr int kCachedInputBytes = 256 << 10;
#endif

extern constinit const IntegerKernels kInteger{
    .cached_input_bytes = kCachedInputBytes,
    .stored_offset = integer::kStoredOffset,
    .quantize_input = integer::quantize_input<B>,
    .matmul = matmul<integer::Piece>,
    .matmul_abreast = B::kSpills ? matmul<integer::Abreast> : nullptr};

}  // namespace baton::cpu::BATON_ISA
