// Compiled once for each instruction set.
#include "kernels/cpu/dense/kernels.h"

#include "kernels/cpu/target.h"

BATON_BEGIN_TARGET
#include BATON_VECTOR_HEADER
#include "kernels/cpu/dense/matmul_inl.h"
BATON_END_TARGET

namespace baton::cpu::BATON_ISA {

using V = BATON_VECTOR;

extern constinit const DenseKernels kDense{
    .panel_step = panel_step<V>, .round_row = V::kBf16Dot ? round_row<V> : nullptr, .matmul = matmul<V>};

}  // namespace baton::cpu::BATON_ISA
