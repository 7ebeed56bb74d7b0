// Puts a Quantizer's codes in the order of quantized_layout.h, on the host.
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
      if constexpr (kFormat == WeightFormat::kInt8) {
        (i < 4 ? first : second) |= (code ^ 0x80) << i % 4 * 8;
      } else {
        first |= (code & 15) << 4 * i;
        if (kFormat == WeightFormat::kInt5) second |= code >> 4 << (i % 2 * 16 + 15 - 4 * slice - i / 2);
      }
    }
    unit[4 * first_piece(kFormat, slice) + lane] |= first;
    unit[4 * second_piece(kFormat, slice) + lane] |= second;
  }
}

}  // namespace

void pack_quantized(Transfers& transfers, const PackRows& op) {
  const PackedMatrix& matrix = op.matrix;
  const QuantizedLayout layout(matrix);
  const auto pack = matrix.format == WeightFormat::kInt8   ? pack_slice<WeightFormat::kInt8>
                    : matrix.format == WeightFormat::kInt5 ? pack_slice<WeightFormat::kInt5>
                                                           : pack_slice<WeightFormat::kInt4>;
  const size_t rows = op.count, row_words = layout.pitch / sizeof(uint32_t);
  const size_t unit_words = size_t{4} * unit_pieces(matrix.format);
  std::vector<uint32_t> words(rows * row_words);
  const auto* codes = reinterpret_cast<const uint8_t*>(op.rows);
  for (size_t row = 0; row < rows; ++row) {
    for (int slice = 0; slice < padded_inputs(matrix) / kSlice; ++slice, codes += kSlice)
      pack(codes, slice % kSlices, &words[row * row_words + slice / kSlices * unit_words]);
  }

  const size_t step = matrix.gated ? 2 : 1, first = op.first_output * step + (op.gate ? 1 : 0);
  const auto upload = [&](const void* from, size_t offset, size_t row_bytes) {
    transfers.upload(from, {matrix.data + offset + first * row_bytes, rows, row_bytes, step * row_bytes});
  };
  upload(op.scales, layout.scales, sizeof(float));
  upload(words.data(), layout.codes, layout.pitch);
}

}  // namespace baton::cuda
