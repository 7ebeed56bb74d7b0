// Compiled once for each instruction set.
#include "kernels/cpu/attention/kernels.h"

#include "kernels/cpu/target.h"

BATON_BEGIN_TARGET
#include BATON_VECTOR_HEADER
#include "kernels/cpu/attention/attention_inl.h"
#include "kernels/cpu/attention/store_inl.h"
BATON_END_TARGET

namespace baton::cpu::BATON_ISA {

using V = BATON_VECTOR;

extern constinit const AttentionKernels kAttention{.rope_and_store = rope_and_store<V>, .attend = attend<V>};

}  // namespace baton::cpu::BATON_ISA
