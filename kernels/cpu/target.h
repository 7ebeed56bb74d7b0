// What code needs that is compiled for one instruction set.
#pragma once

// All that the *_inl.h files use must be seen before the compiler's target is switched: an inline function
// compiled for a wide instruction set could otherwise be chosen by the linker for everyone.
#if defined(__x86_64__) && defined(BATON_FEATURES)
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <utility>

#include "kernels/cpu/layout.h"

// The build defines BATON_ISA (a namespace), BATON_FEATURES, and BATON_VECTOR with its BATON_VECTOR_HEADER.
// Where there are tile registers, it also defines BATON_TILES with its BATON_TILES_HEADER.
#define BATON_PRAGMA(text) _Pragma(#text)
#if !defined(BATON_FEATURES) || defined(__ARM_FEATURE_DOTPROD)  // Arm's pragma would lower such a target
#define BATON_BEGIN_TARGET
#define BATON_END_TARGET
#elif defined(__clang__)
#define BATON_PUSH_TARGET(features) \
  BATON_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define BATON_BEGIN_TARGET BATON_PUSH_TARGET(BATON_FEATURES)
#define BATON_END_TARGET BATON_PRAGMA(clang attribute pop)
#else
#define BATON_PUSH_TARGET(features) BATON_PRAGMA(GCC push_options) BATON_PRAGMA(GCC target(features))
#define BATON_BEGIN_TARGET BATON_PUSH_TARGET(BATON_FEATURES)
#define BATON_END_TARGET BATON_PRAGMA(GCC pop_options)
#endif

// With a sanitizer's checks on every access, the unrolled kernels take many minutes to compile.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define BATON_INLINE inline
#define BATON_UNROLL
#else
#define BATON_INLINE [[gnu::always_inline]] inline
#define BATON_UNROLL BATON_PRAGMA(GCC unroll 16)
#endif
