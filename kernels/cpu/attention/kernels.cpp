// Compiled once for each instruction set.
#include "kernels/cpu/attention/kernels.h"

#include <new>
#include <numbers>

#include "kernels/cpu/target.h"

BATON_BEGIN_TARGET
#include BATON_VECTOR_HEADER
#ifdef BATON_TILES
#include BATON_TILES_HEADER
#else
#define BATON_TILES void
#endif
#include "kernels/cpu/attention/attention_inl.h"
#include "kernels/cpu/attention/store_inl.h"
BATON_END_TARGET

namespace baton::cpu::BATON_ISA {

using V = BATON_VECTOR;

extern constinit const AttentionKernels kAttention{
    .rope_and_store = rope_and_store<V>, .attend = attend<V, BATON_TILES>, .merge = merge<V>};

}  // namespace baton::cpu::BATON_ISA
