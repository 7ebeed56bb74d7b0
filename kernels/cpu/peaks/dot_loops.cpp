// The loops are in assembly, so that no compiler or sanitizer has a say in a limit.
#include "kernels/cpu/peaks/dot_loops.h"

namespace baton::cpu {
namespace {

#if defined(__x86_64__)

// `body` runs twelve times a turn, with \sum from 0 to 11. Registers 12 to 15 are the operands'.
#define BATON_FOR_SUMS(body) ".irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" body "\n.endr\n"
#define BATON_X86_LOOP(before, turn, after)                                                                \
  [](int64_t turns, const void* operands) {                                                                \
    asm volatile(before "1:\n" turn "dec %0\n jnz 1b\n" after                                              \
                 : "+r"(turns)                                                                             \
                 : "r"(operands), "r"(int64_t{64})                                                         \
                 : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                   "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                          \
  }
#define BATON_VECTOR_LOOP(kind, body)                                                      \
  BATON_X86_LOOP("vzeroall\n vmovups (%1), %%" kind "12\n vmovups 64(%1), %%" kind "13\n", \
                 BATON_FOR_SUMS(body), "vzeroupper")
#define BATON_DOT_LOOP(kind, instruction) \
  BATON_VECTOR_LOOP(kind, instruction " %%" kind "12, %%" kind "13, %%" kind "\\sum")
// Four sums of two by two operands, as a kernel holds them.
#define BATON_TILE_LOOP(instruction)                                                                \
  [](int64_t turns, const void* operands) {                                                         \
    asm volatile("ldtilecfg %0" : : "m"(kTileShapes));                                              \
    BATON_X86_LOOP(".irp tile,4,5,6,7\n tileloadd (\\tile-4)*1024(%1,%2,1), %%tmm\\tile\n.endr\n",  \
                   instruction " %%tmm6, %%tmm4, %%tmm0\n" instruction                              \
                               " %%tmm7, %%tmm4, %%tmm1\n" instruction                              \
                               " %%tmm6, %%tmm5, %%tmm2\n" instruction " %%tmm7, %%tmm5, %%tmm3\n", \
                   "")                                                                              \
    (turns, operands);                                                                              \
  }

constexpr struct alignas(64) {
  uint8_t palette = 1, reserved[15] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
} kTileShapes;

/// Twelve instructions on vectors of so many bytes, with elements of that size.
constexpr double per_turn(int vector_bytes, int element_bytes) { return 24.0 * vector_bytes / element_bytes; }

DotLoops avx2_loops() {
  return {.float32 = {"vfmadd231ps", per_turn(32, 4), BATON_DOT_LOOP("ymm", "vfmadd231ps")},
          .int8 = {"vpmaddubsw", per_turn(32, 1),
                   BATON_VECTOR_LOOP("ymm",
                                     "vpmaddubsw %%ymm12, %%ymm13, %%ymm14\n"
                                     "vpmaddwd %%ymm12, %%ymm14, %%ymm14\n"
                                     "vpaddd %%ymm14, %%ymm\\sum, %%ymm\\sum")}};
}

DotLoops avx512_loops(bool vnni, bool bfloat16) {
  DotLoops loops{.float32 = {"vfmadd231ps", per_turn(64, 4), BATON_DOT_LOOP("zmm", "vfmadd231ps")},
                 .int8 = {"vpmaddubsw", per_turn(64, 1),
                          BATON_VECTOR_LOOP("zmm",
                                            "vpmaddubsw %%zmm12, %%zmm13, %%zmm14\n"
                                            "vpmaddwd %%zmm12, %%zmm14, %%zmm14\n"
                                            "vpaddd %%zmm14, %%zmm\\sum, %%zmm\\sum")}};
  if (bfloat16) loops.bfloat16 = {"vdpbf16ps", per_turn(64, 2), BATON_DOT_LOOP("zmm", "vdpbf16ps")};
  if (vnni) loops.int8 = {"vpdpbusd", per_turn(64, 1), BATON_DOT_LOOP("zmm", "vpdpbusd")};
  return loops;
}

DotLoops amx_loops() {
  constexpr double kSums = 4 * 16 * 16;
  return {.float32 = avx512_loops(false, false).float32,
          .bfloat16 = {"tdpbf16ps", 2 * kSums * 32, BATON_TILE_LOOP("tdpbf16ps")},
          .int8 = {"tdpbssd", 2 * kSums * 64, BATON_TILE_LOOP("tdpbssd")}};
}

#elif defined(__aarch64__)

// Four pipes of latency four need sixteen sums.
#define BATON_DOT_LOOP(extension, instruction, sums, parts)                                                \
  [](int64_t turns, const void* operands) {                                                                \
    asm volatile(".arch armv8.2-a" extension                                                               \
                 "\n ldp q12, q13, [%1]\n"                                                                 \
                 ".irp sum," BATON_SUMS                                                                    \
                 "\n movi v\\sum\\().4s, 0\n.endr\n1:\n"                                                   \
                 ".irp sum," BATON_SUMS "\n" instruction " v\\sum\\()." sums ", v12." parts ", v13." parts \
                 "\n.endr\n subs %0, %0, 1\n b.ne 1b"                                                      \
                 : "+r"(turns)                                                                             \
                 : "r"(operands)                                                                           \
                 : "cc", "memory", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v12", "v13", "v16",    \
                   "v17", "v18", "v19", "v20", "v21", "v22", "v23");                                       \
  }
#define BATON_SUMS "0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23"

DotLoops neon_loops(bool dot) {
  DotLoops loops{.float32 = {"fmla", 16 * 8, BATON_DOT_LOOP("", "fmla", "4s", "4s")},
                 .int8 = {"smlal", 16 * 16, BATON_DOT_LOOP("", "smlal", "8h", "8b")}};
  if (dot) loops.int8 = {"sdot", 16 * 32, BATON_DOT_LOOP("+dotprod", "sdot", "4s", "16b")};
  return loops;
}

#endif

}  // namespace

DotLoops dot_loops([[maybe_unused]] std::string_view path) {
#if defined(__x86_64__)
  if (path == "amx") return amx_loops();
  if (path.starts_with("avx512")) return avx512_loops(path != "avx512", path.ends_with("bf16"));
  return path.starts_with("avx2") ? avx2_loops() : DotLoops{};
#elif defined(__aarch64__)
  return neon_loops(path == "neon-dot");  // the compiler uses NEON for the portable path too
#else
  return {};
#endif
}

}  // namespace baton::cpu
