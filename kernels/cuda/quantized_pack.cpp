// Puts codes and their scales in the order of quantized_layout.h, on the host.
#include <algorithm>
#include <vector>

#include "kernels/cuda/quantized.h"
#include "kernels/cuda/quantized_layout.h"
#include "kernels/quantized.h"

namespace baton::cuda {
namespace {

/// `unit` is zeroed.
template <WeightFormat kFormat>
void pack_slice(const uint8_t* codes, int slice, uint32_t* unit) {
  for (int lane = 0; lane < 4; ++lane) {
    uint32_t first = 0, second = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      const uint32_t code = codes[i / 2 * 8 + 2 * lane + i % 2];
      if constexpr (in_bytes(kFormat)) {
        (i < 4 ? first : second) |= (is_grouped(kFormat) ? code : code ^ 0x80) << i % 4 * 8;
      } else if constexpr (is_grouped(kFormat)) {
        first |= code << (i % 2 * 16 + i / 2 * 4);
      } else {
        first |= (code & 15) << 4 * i;
        if (kFormat == WeightFormat::kInt5) second |= code >> 4 << (i % 2 * 16 + 15 - 4 * slice - i / 2);
      }
    }
    unit[4 * first_piece(kFormat, slice) + lane] |= first;
    unit[4 * second_piece(kFormat, slice) + lane] |= second;
  }
}

/// Of the stored rows `first`, `first + step` and so on.
void pack_factors(Transfers& transfers, const PackRows& op, size_t first, size_t step) {
  const QuantizedLayout layout(op.matrix);
  const bool fp8 = op.matrix.format == WeightFormat::kGroupFp8;
  const size_t groups = group_count(op.matrix.grouping), rows = op.count, apart = 2 / step;
  for (size_t row = 0; row < std::min(apart, rows); ++row) {
    const size_t stored = first + row, count = ceil_div(rows - row, apart);
    std::byte* const factors = op.matrix.data + layout.scales + stored % 2 * layout.factor_pitch;
    const auto upload = [&]<class T>(const T* from, T times, size_t offset) {
      std::vector<T> by_group(groups * count);
      for (size_t i = 0; i < count; ++i) {
        for (size_t group = 0; group < groups; ++group)
          by_group[group * count + i] = from[(row + i * apart) * groups + group] * times;
      }
      transfers.upload(by_group.data(), {factors + offset + sizeof(T) * (stored / 2), groups,
                                         sizeof(T) * count, 2 * layout.factor_pitch});
    };
    upload(op.scales, fp8 ? 256.0F : 1.0F, 0);  // see LevelReader
    if (!fp8) upload(op.zeros, uint8_t{1}, sizeof(float) * layout.padded_rows / 2);
  }
}

}  // namespace

void pack_quantized(Transfers& transfers, const PackRows& op) {
  const PackedMatrix& matrix = op.matrix;
  const QuantizedLayout layout(matrix);
  const int columns = is_grouped(matrix.format) ? matrix.grouping.columns : padded_inputs(matrix);
  const size_t rows = op.count, row_words = layout.pitch / sizeof(uint32_t);
  const size_t unit_words = size_t{4} * unit_pieces(matrix.format);
  std::vector<uint32_t> words(rows * row_words);
  const auto* codes = reinterpret_cast<const uint8_t*>(op.rows);
  visit_format(matrix.format, [&]<class Format>(Format) {
    for (size_t row = 0; row < rows; ++row) {
      for (int slice = 0; slice < columns / kSlice; ++slice, codes += kSlice)
        pack_slice<Format::value>(codes, slice % kSlices,
                                  &words[row * row_words + slice / kSlices * unit_words]);
    }
  });

  const size_t step = matrix.gated ? 2 : 1, first = op.first_output * step + (op.gate ? 1 : 0);
  const auto upload = [&](const void* from, size_t offset, size_t row_bytes) {
    transfers.upload(from, {matrix.data + offset + first * row_bytes, rows, row_bytes, step * row_bytes});
  };
  upload(words.data(), layout.codes, layout.pitch);
  if (is_grouped(matrix.format)) return pack_factors(transfers, op, first, step);
  upload(op.scales, layout.scales, sizeof(float));
}

}  // namespace baton::cuda
