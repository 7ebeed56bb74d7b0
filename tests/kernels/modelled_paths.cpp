#include "tests/kernels/modelled_paths.h"

namespace baton::cpu {

BATON_DECLARE_KERNELS(model)
BATON_DECLARE_KERNELS(bf16_model)
BATON_DECLARE_KERNELS(amx_model)

}  // namespace baton::cpu

namespace baton::test {

constinit const cpu::Path kAvx512Model{"avx512-model",       1e9,
                                       &cpu::model::kDense,  &cpu::model::kAttention,
                                       &cpu::model::kRows,   &cpu::model::kInteger,
                                       &cpu::model::kGrouped};
#if defined(__x86_64__)
constinit const cpu::Path kAvx512Bf16Model{"avx512-bf16-model",      1e9,
                                           &cpu::bf16_model::kDense, &cpu::bf16_model::kAttention,
                                           &cpu::model::kRows,       &cpu::model::kInteger,
                                           &cpu::model::kGrouped};
constinit const cpu::Path kAmxModel{"amx-model",
                                    1e9,
                                    &cpu::amx_model::kDense,
                                    &cpu::amx_model::kAttention,
                                    &cpu::model::kRows,
                                    &cpu::amx_model::kInteger,
                                    &cpu::model::kGrouped};
#endif

}  // namespace baton::test
