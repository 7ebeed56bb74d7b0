// Compiled once for each instruction set.
#include "kernels/cpu/grouped/kernels.h"

#include "kernels/cpu/target.h"
#include "kernels/hadamard.h"

BATON_BEGIN_TARGET
#include BATON_VECTOR_HEADER
#include "kernels/cpu/grouped/inputs_inl.h"
#include "kernels/cpu/grouped/matmul_inl.h"
BATON_END_TARGET

namespace baton::cpu::BATON_ISA {

extern constinit const GroupedKernels kGrouped{.prepare_input = grouped::prepare_input<BATON_VECTOR>,
                                               .matmul = grouped::matmul<BATON_VECTOR>};

}  // namespace baton::cpu::BATON_ISA
