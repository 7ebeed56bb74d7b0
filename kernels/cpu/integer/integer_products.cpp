#include "kernels/cpu/integer/integer_products.h"

#include <algorithm>
#include <cstring>

#include "common/errors.h"

namespace baton::cpu {
namespace {

using namespace integer;

constexpr int kRowUnit = 2 * Inputs::kBandRows;
constexpr int kMaxRows = 1024;

/// One output's place in a matrix. Every byte belongs to one output, so threads may pack any rows at once.
class StoredRow {
 public:
  StoredRow(const PackedMatrix& matrix, int output, bool gate, int offset)
      : format_(matrix.format), offsets_(offset * kOnes) {
    const int panel = matrix.gated ? output / kPanelOutputs * 2 + (gate ? 0 : 1) : output / kPanelOutputs;
    auto* pair =
        reinterpret_cast<uint32_t*>(matrix.data + pair_offset(matrix, panel / 2)) + output % kPanelOutputs;
    scale_ = pair + int64_t{panel % 2} * kPanelOutputs;
    first_ = pair + kPairSums + panel % 2 * step_bytes(format_) / kLineBytes * kPanelOutputs;
  }

  float scale() const { return std::bit_cast<float>(*scale_); }
  void set_scale(float scale) const { *scale_ = std::bit_cast<uint32_t>(scale); }

  // Both work on four codes at a time.
  void write(int step, const std::byte* codes) const {
    uint32_t lines[kStepLines], signs[2] = {};
    std::memcpy(lines, codes, sizeof lines);
    if (format_ == WeightFormat::kInt8) {
#pragma GCC unroll 16
      for (int i = 0; i < kStepLines; ++i) at(step, i) = lines[i] ^ offsets_;
      return;
    }
#pragma GCC unroll 16
    for (int i = 0; i < kStepLines; i += 2) at(step, i / 2) = (lines[i] & kLow) | (lines[i + 1] & kLow) << 4;
    if (format_ == WeightFormat::kInt4) return;
#pragma GCC unroll 16
    for (int i = 0; i < kStepLines; ++i) signs[i / 8] |= (lines[i] >> 4 & kOnes) << i % 8;
    for (int i = 0; i < 2; ++i) at(step, 8 + i) = signs[i];
  }

  void read(int step, uint8_t* codes) const {
    uint32_t lines[kStepLines];
    for (int i = 0; i < kStepLines; ++i) {
      lines[i] =
          format_ == WeightFormat::kInt8 ? at(step, i) ^ offsets_ : at(step, i / 2) >> i % 2 * 4 & kLow;
      if (format_ == WeightFormat::kInt5) lines[i] |= (at(step, 8 + i / 8) >> i % 8 & kOnes) << 4;
    }
    std::memcpy(codes, lines, sizeof lines);
  }

 private:
  static constexpr uint32_t kOnes = 0x01010101, kLow = 0x0F0F0F0F;

  uint32_t& at(int step, int line) const {
    return first_[(step * step_bytes(format_) * 2 / kLineBytes + line) * kPanelOutputs];
  }

  WeightFormat format_;
  uint32_t offsets_;
  uint32_t *scale_, *first_;
};

}  // namespace

size_t IntegerProducts::packed_bytes(const PackedMatrix& matrix) {
  return pair_offset(matrix, pair_count(matrix));
}

void IntegerProducts::pack(const PackRows& op) const {
  const std::byte* codes = op.rows;
  for (int i = 0; i < op.count; ++i) {
    const StoredRow row(op.matrix, op.first_output + i, op.gate, kernels_.stored_offset);
    row.set_scale(op.scales[i]);
    for (int step = 0; step < step_count(op.matrix); ++step, codes += kStepInputs) row.write(step, codes);
  }
}

std::byte* IntegerProducts::scratch(int thread, const PackedMatrix& matrix) {
  return at_least(scratch_[thread], (2 * size_t{kStepLines} * (step_count(matrix) + 4)))->bytes;
}

void IntegerProducts::run(const Embed& op) {
  const PackedMatrix& table = op.table;
  const size_t padded = padded_inputs(table);
  pool_.for_each(op.out.rows, [&](int row, int thread) {
    const int index = op.tokens.row<int32_t>(0)[row] - op.first_token;
    if (index < 0 || index >= table.outputs) return;
    auto* values = reinterpret_cast<float*>(scratch(thread, table));
    auto* codes = reinterpret_cast<uint8_t*>(values + padded);
    const StoredRow stored(table, index, false, kernels_.stored_offset);
    for (int step = 0; step < step_count(table); ++step)
      stored.read(step, codes + int64_t{step} * kStepInputs);
    restore_row(table.format, {codes, padded}, stored.scale(), reinterpret_cast<const float*>(table.data),
                values);
    std::copy_n(values, table.inputs, op.out.row<float>(row));
  });
}

void IntegerProducts::run(const Matmul& op, Range outputs) {
  BATON_CHECK(op.x.cols == op.weights.inputs && op.out.cols == op.weights.outputs);
  BATON_CHECK(op.weights.inputs <= kMaxQuantizedInputs);
  if (outputs.empty()) return;
  const int cached_rows = kernels_.cached_input_bytes / std::max(1, padded_inputs(op.weights));
  const int units = ceil_div(op.x.rows, kRowUnit);
  const int slices = ceil_div(units, std::clamp(cached_rows, 3 * kRowUnit, kMaxRows) / kRowUnit);
  for (int slice = 0; slice < slices; ++slice) {
    Range rows = even_share(units, slices, slice) * kRowUnit;
    rows.end = std::min(rows.end, op.x.rows);
    multiply({op.x.slice_rows(rows), op.weights, op.bias, op.gate_bias, op.out.slice_rows(rows)}, outputs);
  }
}

void IntegerProducts::multiply(const Matmul& op, Range outputs) {
  const int rows = op.x.rows, units = ceil_div(rows, kRowUnit);
  const Inputs x = inputs_.inputs_for(rows, step_count(op.weights));
  constexpr int kRowsPerPiece = 4;
  pool_.for_each(ceil_div(rows, kRowsPerPiece), [&](int piece, int thread) {
    auto* row_scratch = reinterpret_cast<float*>(scratch(thread, op.weights));
    for (int row = piece * kRowsPerPiece; row < std::min(rows, (piece + 1) * kRowsPerPiece); ++row)
      kernels_.quantize_input(op, row, x, row_scratch);
  });

  const int pair_outputs = op.weights.gated ? kPanelOutputs : kPairSums, first = outputs.begin / pair_outputs;
  const int pairs = ceil_div(outputs.size(), pair_outputs);
  if (kernels_.matmul_abreast != nullptr && rows <= Abreast::kMostRows)
    return multiply_abreast(op, x, {first, first + pairs});

  // Rows are cut too, where the outputs alone would leave threads with too few pieces to end together.
  const int cuts = std::min(units, ceil_div(4 * pool_.size(), pairs));
  const int64_t bytes = pair_bytes(op.weights);
  const WeightStreams::Pieces pieces{op.weights.data + pair_offset(op.weights, first), bytes / cuts,
                                     cuts * pairs};
  streams_.for_each(pieces, WeightStream::kLead + (units > 1 ? bytes : 0),
                    [&](int piece, int thread, WeightStream& stream) {
                      const Range share = even_share(units, cuts, piece % cuts) * kRowUnit;
                      kernels_.matmul({op,
                                       x,
                                       {share.begin, std::min(share.end, rows)},
                                       first + piece / cuts,
                                       scratch(thread, op.weights),
                                       stream});
                    });
}

// Each item takes the next pair of each stream in its thread's share.
void IntegerProducts::multiply_abreast(const Matmul& op, const Inputs& x, Range pairs) {
  const int shares = std::min(pool_.size(), pairs.size()),
            apart = ceil_div(pairs.size(), shares * Abreast::most_pairs(op.weights.format));
  pool_.for_each(shares * apart, [&](int item, int) {
    const Range share = even_share(pairs.size(), shares, item / apart);
    const int first = share.begin + item % apart;
    kernels_.matmul_abreast({op, x, pairs.begin + first, apart, ceil_div(share.end - first, apart)});
  });
}

}  // namespace baton::cpu
