#include "kernels/cpu/peaks/dot_loops.h"

#include <gtest/gtest.h>

#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/path.h"

namespace baton {
namespace {

TEST(DotLoops, EveryPathWithVectorsHasSomeThatRun) {
  const std::vector<std::byte> operands(cpu::DotLoop::kOperandBytes, std::byte{0x3C});
  for (const cpu::Path* path : cpu::available_paths()) {
    if (path->name.starts_with("portable")) continue;
    const cpu::DotLoops loops = cpu::dot_loops(path->name);
    ASSERT_TRUE(loops.float32.run != nullptr && loops.int8.run != nullptr) << path->name;
    for (const cpu::DotLoop& loop : {loops.float32, loops.bfloat16, loops.int8}) {
      if (loop.run != nullptr) loop.run(3, operands.data());
    }
  }
}

}  // namespace
}  // namespace baton
