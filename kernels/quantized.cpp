#include "kernels/quantized.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "common/errors.h"

namespace baton {
namespace {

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
#pragma GCC unroll 4
    for (const uint8_t bin : bins) ++counts[bin];
    Tail tail{};
#pragma GCC unroll 4
    for (int bin = kBins - 1; bin >= 0; --bin) {
      tail = {tail.count + counts[bin], tail.sum + counts[bin] * (2 * bin + 1)};
      from_[bin] = tail;
    }
    from_[kBins] = {};
  }

  struct Fit {
    float unit;   // in bins: the one that the thresholds were made with
    float scale;  // in bins: the least-squares one for those thresholds
    float explained;
  };

  template <const auto& kLevels>
  Fit fit(float unit) const {
    const auto bins = first_bins<kLevels>(unit);
    int64_t products = 0, squares = 0;
#pragma GCC unroll 16
    for (size_t i = 0; i < kLevels.size(); ++i) {
      const int64_t level = +kLevels[i], below = i == 0 ? 0 : +kLevels[i - 1];
      products += (level - below) * from_[bins[i]].sum;
      squares += (level * level - below * below) * from_[bins[i]].count;
    }
    const float scale = static_cast<float>(products) / static_cast<float>(2 * squares);
    return {unit, scale, scale * static_cast<float>(products)};
  }

  float mean() const { return static_cast<float>(from_[0].sum) / static_cast<float>(2 * from_[0].count); }

  /// For each level, the first that is nearer to it than to the one below.
  template <const auto& kLevels>
  static std::array<int, kLevels.size()> first_bins(float unit) {
    static constexpr auto kBetween = [] {
      std::array<float, kLevels.size()> twice{};
      for (size_t i = 1; i < twice.size(); ++i) twice[i] = static_cast<float>(kLevels[i - 1] + kLevels[i]);
      return twice;
    }();
    std::array<int, kLevels.size()> bins;
    for (size_t i = 0; i < bins.size(); ++i)
      bins[i] = std::min(kBins, static_cast<int>(unit * kBetween[i] + 1) / 2);
    return bins;
  }

 private:
  struct Tail {
    int count, sum;  // the sum is in half bins
  };

  std::array<Tail, kBins + 1> from_;
};

template <const auto& kLevels>
float to_levels(std::span<const float> row, float largest, uint8_t* __restrict codes) {
  const float bin_size = largest / (kBins - 0.5F), inverse = 1 / bin_size;
  for (size_t i = 0; i < row.size(); ++i) codes[i] = static_cast<int>(std::abs(row[i]) * inverse);
  const Histogram histogram({codes, row.size()});

  // From well below what suits a normal distribution, to past the scale that clips nothing.
  constexpr int kTries = 20;
  const float high = 1.2F * kBins / 127, low = std::min(high, histogram.mean() / 44);
  Histogram::Fit best{};
  for (int i = 0; i < kTries; ++i) {
    const auto fit = histogram.fit<kLevels>(low + (high - low) * static_cast<float>(i) / (kTries - 1));
    if (fit.explained > best.explained) best = fit;
  }
  best = histogram.fit<kLevels>(best.scale);

  // A code counts the levels whose first bin it has reached. Comparisons, unlike a table, run in vectors.
  const auto first_bins = Histogram::first_bins<kLevels>(best.unit);
  std::array<int8_t, kLevels.size()> last_bins;  // of the levels below, less 128
  uint8_t least = 0;
  for (size_t i = 1; i < kLevels.size(); ++i) {
    last_bins[i] = static_cast<int8_t>((first_bins[i] == 0 ? kBins : first_bins[i]) - 129);
    least += first_bins[i] == 0 ? 1 : 0;
  }
  for (size_t i = 0; i < row.size(); ++i) {
    const auto bin = static_cast<int8_t>(codes[i] - 128);
    uint8_t code = least;
#pragma GCC unroll 16
    for (size_t level = 1; level < kLevels.size(); ++level) code += bin > last_bins[level] ? 1 : 0;
    codes[i] = code;
  }
  for (size_t i = 0; i < row.size(); ++i) codes[i] |= row[i] < 0 ? kLevels.size() : 0;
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
  if (format == WeightFormat::kInt5) return to_levels<kInt5Magnitudes>(row, largest, codes);
  return to_levels<kInt4Magnitudes>(row, largest, codes);
}

template <int kWidth>
float transform_and_quantize(const PackedMatrix& matrix, const std::byte* stored, const float* factors,
                             std::span<float> row, uint8_t* codes) {
  const size_t inputs = matrix.inputs;
  visit_float_type(matrix.dtype, [&]<class T>(T) {
    for (size_t i = 0; i < inputs; ++i) row[i] = widen(reinterpret_cast<const T*>(stored)[i]);
  });
  std::ranges::fill(row.subspan(inputs), 0);
  for (size_t i = 0; i < row.size(); i += kHadamardSize) {
    HadamardBlock<kWidth> block;
    block.load(&row[i], factors + i);
    block.transform();
    block.store(&row[i]);
  }
  return quantize_row(matrix.format, row, codes);
}

#if defined(__x86_64__)
[[gnu::target("avx2"), gnu::flatten]] float quantize_with_avx2(const PackedMatrix& matrix,
                                                               const std::byte* stored, const float* factors,
                                                               std::span<float> row, uint8_t* codes) {
  return transform_and_quantize<8>(matrix, stored, factors, row, codes);
}
#endif

/// They all give the same bits.
auto fastest_quantizer() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return &quantize_with_avx2;
#endif
  return &transform_and_quantize<4>;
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
  const auto quantize = fastest_quantizer();
  for (size_t r = 0; r < scales_.size(); ++r) {
    scales_[r] = quantize(op.matrix, op.rows + r * inputs * size_of(op.matrix.dtype), factors_.data(), row_,
                          codes_.data() + r * padded);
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
    HadamardBlock<4> block;
    block.load(out + i, ones.data());
    block.transform();
    block.store(out + i);
  }
  for (size_t i = 0; i < codes.size(); ++i) out[i] *= scale * balance[i];
}

}  // namespace baton
