// Which path a process runs. The choice is made once, and never by row count or timing.
#include <fmt/format.h>
#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <algorithm>

#include "common/errors.h"
#include "common/log.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/path.h"
#include "kernels/self_check.h"

namespace baton::cpu {

BATON_DECLARE_KERNELS(portable)

// Without the instruction, a fused multiply-add is a slow library call.
#ifdef __FP_FAST_FMAF
constinit const Path kPortablePath{
    "portable-fma",     15e9, &portable::kDense, &portable::kAttention, &portable::kRows, &portable::kInteger,
    &portable::kGrouped};
#else
constinit const Path kPortablePath{
    "portable",         10e9, &portable::kDense, &portable::kAttention, &portable::kRows, &portable::kInteger,
    &portable::kGrouped};
#endif

#if defined(__x86_64__)
BATON_DECLARE_KERNELS(avx2)
BATON_DECLARE_KERNELS(avx512)
BATON_DECLARE_KERNELS(avx512_vnni)
BATON_DECLARE_KERNELS(avx512_bf16)
BATON_DECLARE_KERNELS(amx)

constexpr Path kAvx2Path{"avx2",          85e9,           &avx2::kDense, &avx2::kAttention, &avx2::kRows,
                         &avx2::kInteger, &avx2::kGrouped};
constexpr Path kAvx512Path{"avx512",       130e9,           &avx512::kDense,  &avx512::kAttention,
                           &avx512::kRows, &avx2::kInteger, &avx512::kGrouped};
constexpr Path kAvx512VnniPath{"avx512-vnni",       130e9,          &avx512::kDense,
                               &avx512::kAttention, &avx512::kRows, &avx512_vnni::kInteger,
                               &avx512::kGrouped};
constexpr Path kAvx512Bf16Path{"avx512-bf16",        260e9,
                               &avx512_bf16::kDense, &avx512_bf16::kAttention,
                               &avx512::kRows,       &avx512_vnni::kInteger,
                               &avx512::kGrouped};
constexpr Path kAmxPath{"amx",          700e9,          &amx::kDense,     &amx::kAttention,
                        &avx512::kRows, &amx::kInteger, &avx512::kGrouped};

// Linux saves the tile registers only for a process that has asked.
static bool may_use_tiles() {
  constexpr unsigned kBf16TileInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & kBf16TileInt8) == kBf16TileInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#elif defined(__aarch64__)
BATON_DECLARE_KERNELS(neon)
BATON_DECLARE_KERNELS(neon_dot)

constexpr Path kNeonPath{"neon",          25e9,           &neon::kDense, &neon::kAttention, &neon::kRows,
                         &neon::kInteger, &neon::kGrouped};
constexpr Path kNeonDotPath{
    "neon-dot", 45e9, &neon::kDense, &neon::kAttention, &neon::kRows, &neon_dot::kInteger, &neon::kGrouped};
#endif

std::vector<const Path*> available_paths() {
  std::vector<const Path*> paths;
#if defined(__x86_64__)
  // These also ask whether the operating system saves the registers.
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  const bool bf16 = vnni && __builtin_cpu_supports("avx512bf16");
  if (bf16 && __builtin_cpu_supports("avx512vbmi2") && may_use_tiles()) paths.push_back(&kAmxPath);
  if (bf16) paths.push_back(&kAvx512Bf16Path);
  if (vnni) paths.push_back(&kAvx512VnniPath);
  if (avx512) paths.push_back(&kAvx512Path);
  if (avx2) paths.push_back(&kAvx2Path);
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) paths.push_back(&kNeonDotPath);
  paths.push_back(&kNeonPath);
#endif
  paths.push_back(&kPortablePath);
  return paths;
}

std::unique_ptr<Device> make_checked_device(std::span<const Path* const> paths, std::string_view first,
                                            int threads, Seats seats) {
  std::vector<std::string_view> names;
  for (const Path* path : paths) names.push_back(path->name);
  const auto start = first.empty() ? names.begin() : std::ranges::find(names, first);
  if (start == names.end())
    reject("BATON_CPU_PATH is '{}'; this machine runs {}", first, fmt::join(names, ", "));
  for (const Path* path : paths.subspan(start - names.begin())) {
    const std::optional<std::string> fault = check_against_reference(*make_device(*path, 1));
    if (!fault) return make_device(*path, threads, seats);
    log::warning("not using the {} kernels, which disagree with the reference: {}", path->name, *fault);
  }
  reject("no CPU kernels agree with the reference on this machine");
}

}  // namespace baton::cpu
