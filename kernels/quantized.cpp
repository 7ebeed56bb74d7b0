#include "kernels/quantized.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "common/errors.h"

namespace baton {
namespace {

using Block = HadamardBlock<4>;

// Magnitudes are counted in this many bins up to a row's largest. That is a tenth of the finest step.
constexpr int kBins = 256;

// NaN if there is one.
float largest_magnitude(std::span<const float> row) {
  int32_t most = 0;
  for (const float value : row) most = std::max(most, std::bit_cast<int32_t>(value) & 0x7FFFFFFF);
  return std::bit_cast<float>(most);
}

float to_bytes(std::span<const float> row, float largest, uint8_t* __restrict codes) {
  const float inverse = 127 / largest;
  for (size_t i = 0; i < row.size(); ++i)
    codes[i] = std::bit_cast<uint32_t>(row[i] * inverse + 0x1.8p23F);  // rounds, into the lowest bits
  return largest / 127;
}

/// Judges any choice of thresholds for a row in a few steps, from running sums over its bins.
class Histogram {
 public:
  explicit Histogram(std::span<const uint8_t> bins) {
    std::array<int, kBins> counts{};
    for (const uint8_t bin : bins) ++counts[bin];
    for (int bin = kBins - 1; bin >= 0; --bin) {
      count_from_[bin] = count_from_[bin + 1] + counts[bin];
      sum_from_[bin] = sum_from_[bin + 1] + counts[bin] * (2 * bin + 1);
    }
  }

  struct Fit {
    float unit;   // in bins: the one that the thresholds were made with
    float scale;  // in bins: the least-squares one for those thresholds
    float explained;
  };

  Fit fit(std::span<const int8_t> levels, float unit) const {
    int64_t products = 0, squares = 0;
    for (int i = 0, below = 0; i < std::ssize(levels); below = static_cast<uint8_t>(levels[i++])) {
      const int bin = first_bin(levels, i, unit);
      products += int64_t{levels[i] - below} * sum_from_[bin];
      squares += int64_t{levels[i] * levels[i] - below * below} * count_from_[bin];
    }
    const float scale = static_cast<float>(products) / static_cast<float>(2 * squares);
    return {unit, scale, scale * static_cast<float>(products)};
  }

  float mean() const { return static_cast<float>(sum_from_[0]) / static_cast<float>(2 * count_from_[0]); }

  /// The first that is nearer to level `i` than to the one below.
  static int first_bin(std::span<const int8_t> levels, int i, float unit) {
    if (i == 0) return 0;
    return std::min(kBins, static_cast<int>(unit * static_cast<float>(levels[i - 1] + levels[i]) + 1) / 2);
  }

 private:
  std::array<int, kBins + 1> count_from_{}, sum_from_{};  // the sums are in half bins
};

float to_levels(std::span<const float> row, float largest, std::span<const int8_t> levels,
                uint8_t* __restrict codes) {
  const float bin_size = largest / (kBins - 0.5F), inverse = 1 / bin_size;
  for (size_t i = 0; i < row.size(); ++i) codes[i] = static_cast<int>(std::abs(row[i]) * inverse);
  const Histogram histogram({codes, row.size()});

  // From well below what suits a normal distribution, to past the scale that clips nothing.
  constexpr int kTries = 20;
  const float high = 1.2F * kBins / 127, low = std::min(high, histogram.mean() / 44);
  Histogram::Fit best{};
  for (int i = 0; i < kTries; ++i) {
    const auto fit = histogram.fit(levels, low + (high - low) * static_cast<float>(i) / (kTries - 1));
    if (fit.explained > best.explained) best = fit;
  }
  best = histogram.fit(levels, best.scale);

  std::array<uint8_t, kBins> code_of{};
  for (int i = 1; i < std::ssize(levels); ++i)
    std::fill(code_of.begin() + Histogram::first_bin(levels, i, best.unit), code_of.end(), i);
  for (size_t i = 0; i < row.size(); ++i) codes[i] = code_of[codes[i]];
  const auto sign = static_cast<uint8_t>(levels.size());
  for (size_t i = 0; i < row.size(); ++i) codes[i] |= row[i] < 0 ? sign : 0;
  return best.scale * bin_size;
}

/// Returns the scale.
float quantize_row(WeightFormat format, std::span<const float> row, uint8_t* codes) {
  const float largest = largest_magnitude(row);
  if (!std::isfinite(largest) || largest < 0x1p-100F) {
    std::fill_n(codes, row.size(), 0);
    return std::isfinite(largest) ? 0 : NAN;
  }
  if (format == WeightFormat::kInt8) return to_bytes(row, largest, codes);
  if (format == WeightFormat::kInt5) return to_levels(row, largest, kInt5Magnitudes, codes);
  return to_levels(row, largest, kInt4Magnitudes, codes);
}

}  // namespace

std::vector<float> make_balance(const PackedMatrix& matrix, std::span<const double> energy) {
  // The errors of inputs and of weights are least, together, at the fourth root. The floor keeps an input
  // that happened to be quiet from being trusted to stay so.
  constexpr double kFloor = 0.3;
  std::vector<float> balance(padded_inputs(matrix));
  uint32_t state = 1;
  for (size_t i = 0; i < balance.size(); ++i) {
    // Mixed signs keep a row of like values from piling up in one place. The eighth keeps lengths.
    state = state * 1664525 + 1013904223;
    const double weight = (i < energy.size() ? energy[i] : 1) + kFloor;
    balance[i] = static_cast<float>((state >> 31 != 0 ? -0.125 : 0.125) / std::sqrt(std::sqrt(weight)));
  }
  return balance;
}

PackRows Quantizer::operator()(PackRows op, std::span<const float> balance) {
  const size_t inputs = op.matrix.inputs, padded = padded_inputs(op.matrix);
  BATON_CHECK(op.matrix.format != WeightFormat::kExact && balance.size() == padded);
  factors_.resize(padded);
  std::ranges::transform(balance, factors_.begin(),
                         [](float factor) { return 1 / (kHadamardSize * factor); });
  row_.resize(padded);
  codes_.resize(op.count * padded);
  scales_.resize(op.count);
  for (size_t r = 0; r < scales_.size(); ++r) {
    float* const row = row_.data();
    visit_float_type(op.matrix.dtype, [&]<class T>(T) {
      const T* stored = reinterpret_cast<const T*>(op.rows) + r * inputs;
      for (size_t i = 0; i < inputs; ++i) row[i] = widen(stored[i]);
    });
    std::fill(row + inputs, row + padded, 0);
    for (size_t i = 0; i < padded; i += kHadamardSize) {
      Block block;
      block.load(row + i, &factors_[i]);
      block.transform();
      block.store(row + i);
    }
    scales_[r] = quantize_row(op.matrix.format, row_, codes_.data() + r * padded);
  }
  op.rows = reinterpret_cast<const std::byte*>(codes_.data());
  op.scales = scales_.data();
  return op;
}

void restore_row(WeightFormat format, std::span<const uint8_t> codes, float scale, const float* balance,
                 float* out) {
  std::array<float, kHadamardSize> ones;
  ones.fill(1);
  for (size_t i = 0; i < codes.size(); ++i) out[i] = static_cast<float>(level_of(format, codes[i]));
  for (size_t i = 0; i < codes.size(); i += kHadamardSize) {
    Block block;
    block.load(out + i, ones.data());
    block.transform();
    block.store(out + i);
  }
  for (size_t i = 0; i < codes.size(); ++i) out[i] *= scale * balance[i];
}

}  // namespace baton
