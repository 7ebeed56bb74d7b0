#include "worker/activation_arena.h"

#include <algorithm>

#include "common/errors.h"

namespace baton {

Activation ActivationArena::take(DType dtype, int rows, int cols, int repeats) {
  BATON_CHECK(rows <= max_rows_);
  const size_t row_bytes = padded_row_bytes(dtype, cols);
  auto place = std::ranges::find_if(places_, [&](const Place& p) {
    return !p.taken && p.dtype == dtype && p.cols == cols && p.repeats == repeats;
  });
  if (place == places_.end()) {
    BATON_CHECK(planning());
    place = places_.insert(places_.end(), {dtype, cols, repeats, bytes_, false});
    bytes_ += round_up<size_t>(row_bytes * repeats * max_rows_, 256);
  }
  place->taken = true;
  std::byte* data = planning() ? nullptr : buffer_.get() + place->offset;
  return {{&device_, data, dtype, rows * repeats, cols, static_cast<int64_t>(row_bytes / size_of(dtype))},
          &place->taken};
}

Activation ActivationArena::retake(const Tensor& earlier) {
  const auto place = std::ranges::find_if(places_, [&](const Place& p) {
    return !p.taken && p.cols == earlier.cols && buffer_.get() + p.offset == earlier.data;
  });
  BATON_CHECK(place != places_.end());
  place->taken = true;
  return {earlier, &place->taken};
}

}  // namespace baton
