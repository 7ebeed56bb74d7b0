// Compiled once for each instruction set.
#include "kernels/cpu/rows/kernels.h"

#include "kernels/cpu/target.h"
#include "kernels/noise.h"

BATON_BEGIN_TARGET
#include BATON_VECTOR_HEADER
#include "kernels/cpu/rows/gelu_inl.h"
#include "kernels/cpu/rows/norm_inl.h"
#include "kernels/cpu/rows/sample_inl.h"
BATON_END_TARGET

namespace baton::cpu::BATON_ISA {

using V = BATON_VECTOR;

extern constinit const RowKernels kRows{.add_rms_norm = add_rms_norm<V>,
                                        .add_layer_norm = add_layer_norm<V>,
                                        .gelu = gelu<V>,
                                        .maximum = maximum<V>,
                                        .exponentials = exponentials<V>,
                                        .race_bound = race_bound<V>,
                                        .rough_mass = rough_mass<V>};

}  // namespace baton::cpu::BATON_ISA
