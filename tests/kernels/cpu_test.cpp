// What only the CPU has: its paths, its threads and its arithmetic.
#include <gmock/gmock.h>

#include <cmath>

#include "kernels/cpu/attention/kernels.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/dense/kernels.h"
#include "kernels/cpu/rows/kernels.h"
#include "kernels/noise.h"
#include "tests/kernels/devices.h"
#include "tests/kernels/modelled_paths.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using testing::HasSubstr;

TEST(PathChoice, StepsDownWithAWarningFromAPathThatDisagrees) {
  const cpu::Path& good = cpu::kPortablePath;
  std::vector<cpu::Path> broken(4, good);
  cpu::DenseKernels dense = *good.dense;
  cpu::AttentionKernels attention = *good.attention;
  cpu::RowKernels norms = *good.rows, softmax = *good.rows;
  broken[0].dense = &dense;
  broken[1].rows = &norms;
  broken[2].attention = &attention;
  broken[3].rows = &softmax;
  dense.matmul = [](const Matmul& op, Range rows, Range panels) {
    cpu::kPortablePath.dense->matmul(op, rows, {panels.begin, std::min(panels.end, 8)});
  };
  norms.add_rms_norm = [](const AddRmsNorm& op, int) { cpu::kPortablePath.rows->add_rms_norm(op, 0); };
  attention.rope_and_store = [](const RopeAndStore& op, Range rows, Range heads) {
    if (!rows.contains(256)) cpu::kPortablePath.attention->rope_and_store(op, rows, heads);
  };
  softmax.exponentials = [](std::span<const float> values, float shift, float scale, float* out) {
    return cpu::kPortablePath.rows->exponentials(values, shift, scale, out) * 1.1F;
  };
  for (cpu::Path& path : broken) {
    path.name = "broken";
    const std::vector<const cpu::Path*> paths{&path, &good};
    testing::internal::CaptureStderr();
    EXPECT_THAT(cpu::make_checked_device(paths, "", 1)->numerics(), HasSubstr("portable"));
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("not using the broken kernels"));
    EXPECT_THAT(test::rejection([&] { cpu::make_checked_device(std::span(paths).first(1), "", 1); }),
                HasSubstr("no CPU kernels"));
  }
}

TEST(PathChoice, APathCanBeAskedForByName) {
  const std::vector<const cpu::Path*> paths{&cpu::kPortablePath, &test::kAvx512Model};
  EXPECT_EQ(cpu::make_checked_device(paths, "avx512-model", 1)->numerics(), "cpu avx512-model");
  EXPECT_THAT(test::rejection([&] { cpu::make_checked_device(paths, "amx", 1); }),
              HasSubstr("BATON_CPU_PATH is 'amx'"));
}

TEST(Exponential, IsWithinTwoUnitsInTheLastPlaceOnEveryPath) {
  std::vector<float> values = seeded_values(1, 20000, 87), out(values.size());
  for (float& value : values) value = -std::abs(value);
  std::ranges::copy(std::vector{0.0F, -88.0F, -HUGE_VALF, NAN}, values.begin());
  for (const cpu::Path* path : cpu::available_paths()) {
    path->rows->exponentials(values, 0, 1, out.data());
    EXPECT_THAT(std::vector(out.begin(), out.begin() + 4), testing::ElementsAre(1, 0, 0, testing::IsNan()));
    for (size_t i = 4; i < values.size(); ++i) {
      ASSERT_NEAR(out[i] / std::exp(double{values[i]}), 1, 0x1p-23) << path->name << ' ' << values[i];
    }
  }
}

TEST(DrawBounds, HoldOnEveryPath) {
  for (const cpu::Path* path : cpu::available_paths()) {
    for (Token token = 0; const float value : seeded_values(1, 3000, 20)) {
      const double power = (value - 20) / 2, exact = power - std::log(exponential_noise(7, ++token));
      ASSERT_GE(path->rows->race_bound({&value, 1}, 20, 0.5F, 7, token), exact - 1e-4) << path->name;
      const cpu::RoughMass mass = path->rows->rough_mass({&value, 1}, 20, 0.5F, 0);
      ASSERT_NEAR(mass.all / std::exp(power), 1.031, 0.032) << path->name;
      ASSERT_EQ(mass.above, value > 0 ? mass.all : 0) << path->name;
    }
  }
}

TEST(Noise, TheLogarithmAgreesWithTheCLibrary) {
  for (const double x : {0x1p-53, 1e-9, 0.3, 0.7071, 0.7072, 1 - 0x1p-53, 1.0, 1.5, 151936.0}) {
    EXPECT_NEAR(portable_log(x), std::log(x), 1e-15 * std::abs(std::log(x))) << x;
  }
}

template <class T>
void expect_rounding_to_nearest_even(uint16_t infinity) {
  for (uint16_t bits = 0; bits < infinity; ++bits) {
    const float value = widen(T{bits}), below = bits == 0 ? 0 : widen(T{static_cast<uint16_t>(bits - 1)});
    const float next = widen(T{static_cast<uint16_t>(bits + 1)});
    const float tie = value + (std::isinf(next) ? value - below : next - value) / 2;
    ASSERT_EQ(narrow<T>(-value).bits, bits | 0x8000);
    ASSERT_EQ(narrow<T>(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(narrow<T>(tie).bits, bits + bits % 2);
    ASSERT_EQ(narrow<T>(std::nextafter(tie, HUGE_VALF)).bits, bits + 1);
  }
  EXPECT_EQ(narrow<T>(HUGE_VALF).bits, infinity);
  EXPECT_TRUE(std::isnan(widen(narrow<T>(std::bit_cast<float>(0x7F800001)))));
}

TEST(Formats, EveryValueAndEveryTieRoundsCorrectly) {
  EXPECT_EQ(widen(Float16{0x7BFF}), 65504);
  EXPECT_EQ(widen(Float16{1}), 0x1p-24F);
  EXPECT_EQ(widen(BFloat16{0xC049}), -3.140625F);
  expect_rounding_to_nearest_even<Float16>(0x7C00);
  expect_rounding_to_nearest_even<BFloat16>(0x7F80);
}

}  // namespace
}  // namespace baton
