#include "worker/loader/transposed_reader.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace baton {
namespace {

constexpr int64_t kBandBytes = 4 << 20;
constexpr int kColumnUnit = 512;  // a shorter run would cost more in its system call than in its bytes
constexpr int kTile = 32;

int64_t element_bytes(const StoredTensor& matrix) { return matrix.bytes / matrix.shape[0] / matrix.shape[1]; }

// Rows whose lengths are powers of two would evict each other from the cache, so they go through a tile.
template <size_t kSize>
void transpose(const std::byte* from, int64_t stride, int rows, int columns, std::byte* to) {
  std::array<std::array<std::byte, kTile * kSize>, kTile> tile{};
  for (int64_t row = 0; row < rows; row += kTile) {
    const int height = std::min<int>(kTile, rows - row);
    for (int64_t column = 0; column < columns; column += kTile) {
      const int width = std::min<int>(kTile, columns - column);
      for (int i = 0; i < height; ++i)
        std::memcpy(tile[i].data(), from + ((row + i) * stride + column) * kSize, width * kSize);
      for (int j = 0; j < width; ++j) {
        std::byte* line = to + ((column + j) * rows + row) * kSize;
#pragma GCC unroll 8
        for (int i = 0; i < height; ++i) std::memcpy(line + i * kSize, &tile[i][j * kSize], kSize);
      }
    }
  }
}

}  // namespace

const TransposedReader::Band& TransposedReader::band_with(const StoredTensor& matrix, int column) const {
  std::unique_lock lock(mutex_);
  Band& band = bands_[std::this_thread::get_id()];
  lock.unlock();
  if (band.matrix == &matrix && band.columns.contains(column)) return band;

  const int64_t rows = matrix.shape[0], columns = matrix.shape[1], element = element_bytes(matrix);
  const int width = round_up<int>(ceil_div(kBandBytes, rows * element), kColumnUnit);
  const int first = column / width * width;
  band.matrix = nullptr;  // in case a read fails
  band.columns = {first, static_cast<int>(std::min<int64_t>(columns, int64_t{first} + width))};
  const size_t run = band.columns.size() * element;
  band.data.resize(std::max(band.data.size(), rows * run));
  if (band.columns.size() == columns) {
    state_.read(matrix, 0, {band.data.data(), rows * run});
  } else {
    for (int64_t row = 0; row < rows; ++row)
      state_.read(matrix, (row * columns + first) * element, {&band.data[row * run], run});
  }
  band.matrix = &matrix;
  return band;
}

void TransposedReader::read(const StoredTensor& matrix, Range columns, std::byte* out) const {
  const int64_t rows = matrix.shape[0], element = element_bytes(matrix);
  while (!columns.empty()) {
    const Band& band = band_with(matrix, columns.begin);
    const int count = std::min(columns.end, band.columns.end) - columns.begin;
    const std::byte* from = &band.data[(columns.begin - band.columns.begin) * element];
    (element == 2 ? transpose<2> : transpose<4>)(from, band.columns.size(), rows, count, out);
    out += count * rows * element;
    columns.begin += count;
  }
}

}  // namespace baton
