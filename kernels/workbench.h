// Moves plain host vectors to and from a device, for checks, tests and benchmarks of its kernels.
#pragma once

#include <span>
#include <vector>

#include "kernels/device.h"
#include "kernels/kv_cache.h"
#include "kernels/matmul.h"

namespace baton {

/// `count` values spread evenly over (-scale, scale), the same for the same seed.
std::vector<float> seeded_values(uint64_t seed, size_t count, float scale = 1);

/// `values` rounded to `dtype`.
std::vector<std::byte> encode_values(std::span<const float> values, DType dtype);

/// `values` as `dtype` holds them, so that the reference can be given just what a device is.
std::vector<float> rounded(std::vector<float> values, DType dtype);
/// The most that rounding to `dtype` changes a normal value, as a share of that value.
float rounding_error(DType dtype);

/// Owns all that it makes.
class Workbench {
 public:
  explicit Workbench(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  Tensor zeros(DType dtype, int rows, int cols);
  Tensor floats(DType dtype, int rows, std::span<const float> values);
  Tensor ints(int rows, std::span<const int32_t> values);
  /// Gated if there are values for a gate.
  PackedMatrix matrix(DType dtype, int inputs, std::span<const float> values,
                      std::span<const float> gate = {});
  /// The same in an integer format. `shape` gives that, the type and the inputs; `energy` is make_balance's.
  PackedMatrix quantized(PackedMatrix shape, std::span<const float> values, std::span<const float> gate = {},
                         std::span<const double> energy = {});
  /// Gives `layer` its head_bytes and its memory.
  KvLayer cache(KvLayer layer);

 private:
  std::byte* allocate(size_t bytes);

  Device& device_;
  std::vector<Buffer> buffers_;
};

}  // namespace baton
