// The kernels over scalar models of the wide vector types: the same tiles and the same arithmetic, on any
// CPU.
#pragma once

#include "kernels/cpu/path.h"

namespace baton::test {

/// The last two are built only on x86-64.
extern const cpu::Path kAvx512Model, kAvx512Bf16Model, kAmxModel;

}  // namespace baton::test
