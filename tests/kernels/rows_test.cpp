// The operations that take one row at a time: Embed, GatherRows, the norms and Gelu.
#include "kernels/rows.h"

#include <algorithm>

#include "kernels/gelu.h"
#include "kernels/layer_norm.h"
#include "kernels/rms_norm.h"
#include "tests/kernels/devices.h"

namespace baton {
namespace {

using test::same_bits;
using Values = std::vector<float>;

BATON_ON_EVERY_DEVICE(RowsTest);

// Rows that begin `margin` columns into wider ones, which must stay zero on both sides.
class Inset {
 public:
  Inset(Workbench& bench, DType dtype, int rows, int cols, int margin)
      : whole_(bench.zeros(dtype, rows, cols + 2 * margin)), columns_{margin, margin + cols} {}

  Tensor tensor() const { return whole_.slice_cols(columns_); }
  Tensor fill(std::span<const float> values) const {
    whole_.device->upload(encode_values(values, whole_.dtype).data(), tensor());
    return tensor();
  }
  Values read() const {
    for (const Range margin : {Range{0, columns_.begin}, Range{columns_.end, whole_.cols}}) {
      for (const float value : read_values(whole_.slice_cols(margin)))
        EXPECT_EQ(value, 0) << "written outside";
    }
    return read_values(tensor());
  }

 private:
  Tensor whole_;
  Range columns_;
};

std::span<const float> row_of(const Values& values, size_t cols, size_t row) {
  return std::span(values).subspan(row * cols, cols);
}

// Widths and margins that leave rows aligned to 2, 4 and 16 bytes, and rows longer than a block of threads.
constexpr std::pair<int, int> kLayouts[] = {{1, 1}, {5, 8}, {6, 2}, {64, 8}, {64, 1}, {2120, 8}};

TEST_P(RowsTest, EmbedCopiesTheRowsThatTheTableHolds) {
  const std::vector<int32_t> tokens{106, 99, 100, 107, 103, -1, 103};
  for (const DType dtype : test::weight_types(*device_)) {
    for (const auto& [cols, margin] : kLayouts) {
      const Values table = rounded(seeded_values(1, size_t{7} * cols), dtype);
      Workbench bench(*device_);
      const Inset out(bench, device_->activation_type(dtype), tokens.size(), cols, margin);
      Values expected(tokens.size() * cols, 3);
      device_->run(Embed{bench.ints(1, tokens), bench.matrix(dtype, cols, table), 100, out.fill(expected)});
      for (size_t i = 0; i < tokens.size(); ++i) {
        if (!Range{100, 107}.contains(tokens[i])) continue;
        std::ranges::copy(row_of(table, cols, tokens[i] - 100), &expected[i * cols]);
      }
      EXPECT_EQ(out.read(), expected) << name_of(dtype) << ' ' << cols;
    }
  }
}

TEST_P(RowsTest, GatherRowsCopiesTheChosenRowsOrAll) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat32}) {
    for (const auto& [cols, margin] : kLayouts) {
      const int rows = cols == 1 ? 300 : 5;
      const Values values = rounded(seeded_values(1, static_cast<size_t>(rows) * cols), dtype);
      Workbench bench(*device_);
      const Tensor x = bench.floats(dtype, rows, values);
      const Inset out(bench, dtype, rows, cols, margin);
      device_->run(GatherRows{.x = x, .out = out.tensor()});
      EXPECT_EQ(out.read(), values) << name_of(dtype) << ' ' << cols;

      std::vector<int32_t> indices(rows);
      Values expected(values.size());
      for (size_t i = 0; i < indices.size(); ++i) {
        indices[i] = rows - 1 - i * i % rows;
        std::ranges::copy(row_of(values, cols, indices[i]), &expected[i * cols]);
      }
      device_->run(GatherRows{x, bench.ints(1, indices), out.tensor()});
      EXPECT_EQ(out.read(), expected) << name_of(dtype) << ' ' << cols;
    }
  }
}

struct Normed {
  Values residual, out;
};

Normed norm(Device& device, DType dtype, const Values& residual, const Values& delta, int dim, int margin) {
  Workbench bench(device);
  const int rows = residual.size() / dim;
  const Inset sums(bench, dtype, rows, dim, margin), out(bench, dtype, rows, dim, 2 * margin);
  device.run(AddRmsNorm{sums.fill(residual), delta.empty() ? Tensor() : bench.floats(dtype, rows, delta),
                        bench.floats(DType::kFloat32, 1, seeded_values(3, dim)), 0.5F, out.tensor()});
  return {sums.read(), out.read()};
}

// Past 8,192 a GPU's thread has more than one piece of a row.
constexpr int kDims[] = {1, 15, 16, 50, 960, 4096, 8203, 16400};

TEST_P(RowsTest, TheNormAgreesWithTheReference) {
  for (const DType dtype : test::activation_types(*device_)) {
    for (const int dim : kDims) {
      // The first row's squares do not fit in float16. Epsilon matters to the second.
      const auto two_rows = [&](uint64_t seed) {
        Values values = seeded_values(seed, size_t{2} * dim);
        for (float& value : std::span(values).first(dim)) value *= 512;
        return rounded(values, dtype);
      };
      const Values residual = two_rows(1), delta = two_rows(2);
      Values sum(residual.size());
      std::ranges::transform(residual, delta, sum.begin(), std::plus());
      sum = rounded(sum, dtype);

      const Normed added = norm(*device_, dtype, residual, delta, dim, 8);
      EXPECT_EQ(added.residual, sum) << name_of(dtype) << ' ' << dim;
      EXPECT_TRUE(
          test::agrees(added.out, norm(reference_, DType::kFloat32, sum, {}, dim, 0).out, dtype, 2e-6F))
          << dim;
      const Normed alone = norm(*device_, dtype, sum, {}, dim, 8);
      EXPECT_TRUE(same_bits(alone.residual, sum) && same_bits(alone.out, added.out)) << dim;
    }
  }
}

TEST_P(RowsTest, ANormedRowHasTheSameBitsInAnyBatchAndAtAnyAddress) {
  for (const DType dtype : test::activation_types(*device_)) {
    for (const int dim : kDims) {
      const size_t rows = dim < 1000 ? 9 : 2;
      const Values residual = seeded_values(1, rows * dim, 50), delta = seeded_values(2, rows * dim, 50);
      const auto last = [&](const Values& values) { return Values(values.end() - dim, values.end()); };
      EXPECT_TRUE(same_bits(last(norm(*device_, dtype, residual, delta, dim, 8).out),
                            norm(*device_, dtype, last(residual), last(delta), dim, 1).out))
          << name_of(dtype) << ' ' << dim;
    }
  }
}

Normed layer_norm(Device& device, DType dtype, const Values& residual, const Values& delta, int dim,
                  int margin) {
  Workbench bench(device);
  const int rows = residual.size() / dim;
  const Inset sums(bench, dtype, rows, dim, margin), out(bench, dtype, rows, dim, 2 * margin);
  device.run(AddLayerNorm{sums.fill(residual), delta.empty() ? Tensor() : bench.floats(dtype, rows, delta),
                          bench.floats(DType::kFloat32, 1, seeded_values(3, dim)),
                          bench.floats(DType::kFloat32, 1, seeded_values(4, dim)), 0.5F, out.tensor()});
  return {sums.read(), out.read()};
}

TEST_P(RowsTest, LayerNormAgreesWithTheReferenceAndHasTheSameBitsAlone) {
  for (const DType dtype : test::activation_types(*device_)) {
    for (const int dim : kDims) {
      // The first row's squares do not fit in float16. The second's mean is far larger than its spread.
      Values residual = seeded_values(1, size_t{2} * dim), sum(residual.size());
      for (int i = 0; i < dim; ++i) {
        residual[i] *= 512;
        residual[dim + i] += 30;
      }
      residual = rounded(residual, dtype);
      const Values delta = rounded(seeded_values(2, residual.size()), dtype);
      std::ranges::transform(residual, delta, sum.begin(), std::plus());
      sum = rounded(sum, dtype);

      const Normed added = layer_norm(*device_, dtype, residual, delta, dim, 8);
      EXPECT_EQ(added.residual, sum) << name_of(dtype) << ' ' << dim;
      EXPECT_TRUE(
          test::agrees(added.out, layer_norm(reference_, DType::kFloat32, sum, {}, dim, 0).out, dtype, 4e-5F))
          << dim;
      const Values last(sum.end() - dim, sum.end());
      EXPECT_TRUE(same_bits(layer_norm(*device_, dtype, last, {}, dim, 1).out, row_of(added.out, dim, 1)))
          << dim;
    }
  }
}

Values gelu(Device& device, DType dtype, const Values& values, int cols, int margin) {
  Workbench bench(device);
  const Inset x(bench, dtype, values.size() / cols, cols, margin);
  device.run(Gelu{x.fill(values)});
  return x.read();
}

TEST_P(RowsTest, GeluAgreesWithTheReferenceAndHasTheSameBitsInAnyPlace) {
  for (const DType dtype : test::activation_types(*device_)) {
    for (const auto& [cols, margin] : kLayouts) {
      Values values = seeded_values(1, size_t{6} * cols, 6);
      std::ranges::copy(Values{0, 60000, -60000, -11, 1e-3F}, values.begin());
      values = rounded(values, dtype);
      const Values got = gelu(*device_, dtype, values, cols, margin);
      EXPECT_TRUE(test::agrees(got, gelu(reference_, DType::kFloat32, values, cols, 0), dtype, 2e-6F))
          << cols;
      EXPECT_TRUE(same_bits(got, gelu(*device_, dtype, values, 3 * cols, 1)))
          << name_of(dtype) << ' ' << cols;
    }
  }
}

TEST_P(RowsTest, AnOperationOnNoRowsWritesNothing) {
  Workbench bench(*device_);
  const DType type = device_->activation_type(DType::kBFloat16);
  const Values ones(8, 1), twos(8, 2);
  const Tensor x = bench.floats(type, 1, ones).slice_rows({}), out = bench.floats(type, 1, twos);
  const Tensor indices = bench.ints(1, std::vector{0}).slice_cols({});
  device_->run(Embed{indices, bench.matrix(DType::kBFloat16, 8, ones), 0, out.slice_rows({})});
  device_->run(GatherRows{x, indices, out.slice_rows({})});
  device_->run(AddRmsNorm{x, {}, bench.floats(DType::kFloat32, 1, ones), 0, out.slice_rows({})});
  const Tensor weight = bench.floats(DType::kFloat32, 1, ones);
  device_->run(AddLayerNorm{x, {}, weight, weight, 0, out.slice_rows({})});
  device_->run(Gelu{out.slice_rows({})});
  device_->run(Gelu{out.slice_cols({})});  // a rank's share may be empty
  EXPECT_EQ(read_values(out), twos);
}

}  // namespace
}  // namespace baton
