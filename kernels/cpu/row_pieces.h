// Spreads a small operation over the threads, by rows.
#pragma once

#include <algorithm>

#include "kernels/cpu/thread_pool.h"
#include "kernels/tensor.h"

namespace baton::cpu {

template <class Work>
void for_rows(ThreadPool& pool, int rows, const Work& work) {
  constexpr int kRowsPerPiece = 4;  // fewer are not worth waking a thread
  pool.for_each(ceil_div(rows, kRowsPerPiece), [&](int piece, int) {
    for (int row = piece * kRowsPerPiece; row < std::min(rows, (piece + 1) * kRowsPerPiece); ++row) work(row);
  });
}

}  // namespace baton::cpu
