#include "kernels/cpu/grouped/grouped_products.h"

#include <algorithm>
#include <cstring>

#include "common/errors.h"
#include "kernels/cpu/row_pieces.h"

namespace baton::cpu {
namespace {

using grouped::kPairLanes;
using grouped::Layout;

// Every byte belongs to one output, so threads may pack any rows at once.
void pack_codes(const PackedMatrix& matrix, const uint8_t* codes, std::byte* line, int64_t lane) {
  constexpr int64_t kApart = int64_t{2} * grouped::kLineBytes;
  const uint8_t* const end = codes + matrix.grouping.columns;
  if (matrix.format == WeightFormat::kGroupInt4) {
    for (; codes != end; codes += 8, line += kApart) {
      uint64_t bits = 0;
      std::memcpy(&bits, codes, sizeof bits);
      bits = (bits | bits >> 4) & 0x00FF00FF00FF00FF;
      bits = (bits | bits >> 8) & 0x0000FFFF0000FFFF;
      reinterpret_cast<uint32_t*>(line)[lane] = bits | bits >> 16;
    }
  } else if (matrix.format == WeightFormat::kGroupInt8) {
    for (; codes != end; codes += 4, line += kApart) std::memcpy(line + 4 * lane, codes, 4);
  } else {
    for (; codes != end; codes += 4, line += kApart) {
      reinterpret_cast<uint16_t*>(line)[lane] = codes[0] << 8 | codes[2];
      reinterpret_cast<uint16_t*>(line)[lane + kLanes] = codes[1] << 8 | codes[3];
    }
  }
}

PackedMatrix as_integer(PackedMatrix matrix) {
  matrix.format = WeightFormat::kInt8;
  return matrix;
}

void pack_as_integer(IntegerProducts& integer, PackRows op) {
  const size_t columns = op.matrix.grouping.columns, padded = padded_inputs(op.matrix);
  std::vector<std::byte> levels(op.count * padded);
  for (int row = 0; row < op.count; ++row) {
    std::transform(op.rows + row * columns, op.rows + (row + 1) * columns, &levels[row * padded],
                   [](std::byte code) { return code ^ std::byte{0x80}; });
  }
  op.rows = levels.data();
  op.matrix = as_integer(op.matrix);
  integer.pack(op);
}

}  // namespace

size_t GroupedProducts::packed_bytes(const PackedMatrix& matrix) {
  if (matrix.grouping.coarse_inputs) return IntegerProducts::packed_bytes(as_integer(matrix));
  const Layout layout(matrix);
  return layout.offset_of(layout.pairs);
}

void GroupedProducts::pack(const PackRows& op) const {
  const PackedMatrix& matrix = op.matrix;
  if (matrix.grouping.coarse_inputs) return pack_as_integer(integer_, op);
  const Layout layout(matrix);
  const int64_t groups = group_count(matrix.grouping);
  for (int64_t i = 0; i < op.count; ++i) {
    const int output = op.first_output + i, lane = output % kLanes;
    const int panel = matrix.gated ? output / kLanes * 2 + (op.gate ? 0 : 1) : output / kLanes;
    std::byte* pair = matrix.data + layout.offset_of(panel / 2);
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t place = group * kPairLanes + panel % 2 * int64_t{kLanes} + lane;
      reinterpret_cast<float*>(pair)[place] = op.scales[i * groups + group];
      if (matrix.format != WeightFormat::kGroupFp8)
        reinterpret_cast<int8_t*>(pair + layout.zeros)[place] = op.zeros[i * groups + group] - 128;
    }
    pack_codes(matrix, reinterpret_cast<const uint8_t*>(op.rows) + i * matrix.grouping.columns,
               pair + layout.lines + panel % 2 * int64_t{grouped::kLineBytes}, lane);
  }
}

void GroupedProducts::run(const Matmul& op, Range outputs) {
  BATON_CHECK(op.x.cols == op.weights.inputs && op.out.cols == op.weights.outputs);
  if (op.weights.grouping.coarse_inputs)
    return integer_.run(Matmul{op.x, as_integer(op.weights), op.bias, op.gate_bias, op.out}, outputs);
  if (outputs.empty()) return;
  const int tiles = ceil_div(op.x.rows, kTileRows), bands = ceil_div(op.x.rows, grouped::kMaxPieceRows);
  for (int band = 0; band < bands; ++band) {
    Range rows = even_share(tiles, bands, band) * kTileRows;
    rows.end = std::min(rows.end, op.x.rows);
    multiply({op.x.slice_rows(rows), op.weights, op.bias, op.gate_bias, op.out.slice_rows(rows)}, outputs);
  }
}

void GroupedProducts::multiply(const Matmul& op, Range outputs) {
  const int rows = op.x.rows;
  const size_t lines = ceil_div<size_t>(rows * grouped::Inputs::room(op.weights.grouping), kLanes);
  inputs_.resize(std::max(inputs_.size(), lines));
  const auto x = grouped::Inputs::in(reinterpret_cast<float*>(inputs_.data()), op.weights.grouping, rows);
  for_rows(pool_, rows, [&](int row) { kernels_.prepare_input(op.x.row<float>(row), op.weights, x, row); });

  // Rows are cut too, where the outputs alone would leave threads with too few pieces to end together.
  const Layout layout(op.weights);
  const int tiles = ceil_div(rows, kTileRows), pair_outputs = op.weights.gated ? kLanes : kPairLanes;
  const int first = outputs.begin / pair_outputs, pairs = ceil_div(outputs.size(), pair_outputs);
  const int cuts = std::min(ceil_div(tiles, 4), ceil_div(4 * pool_.size(), pairs));
  const WeightStreams::Pieces pieces{op.weights.data + layout.offset_of(first), layout.pair_bytes / cuts,
                                     cuts * pairs};
  streams_.for_each(pieces, WeightStream::kLead, [&](int piece, int, WeightStream& stream) {
    const Range share = even_share(tiles, cuts, piece % cuts) * kTileRows;
    kernels_.matmul({op, x, {share.begin, std::min(share.end, rows)}, first + piece / cuts, stream});
  });
}

}  // namespace baton::cpu
