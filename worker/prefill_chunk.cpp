#include "worker/prefill_chunk.h"

#include <algorithm>

#include "kernels/tensor.h"
#include "worker/weight_counts.h"

namespace baton {
namespace {

constexpr double kStepSeconds = 0.25, kFewestRows = 48, kMostRows = 1536;
constexpr double kCacheBytesPerThread = 1 << 20;
constexpr double kRowsWorthTiling = 128;  // fewer are slower, even where they fit the cache better
// With a row for every so many of a core's operations a second, 16-bit weights take a quarter as long to read
// as to multiply.
constexpr double kFlopsPerRow = 2.75e9;

}  // namespace

int prefill_chunk(const ModelSpec& spec, const Compute& compute) {
  const double active_weights = layer_weights(spec, spec.experts.per_token);
  double rows = kStepSeconds * compute.flops / (2 * active_weights), fewest = kFewestRows;
  if (compute.threads) {
    const double row_bytes = sizeof(float) * (2.0 * spec.hidden_size + spec.intermediate_size);
    rows = std::min(rows, std::max(kRowsWorthTiling, *compute.threads * kCacheBytesPerThread / row_bytes));
    fewest = std::max(fewest, compute.flops / *compute.threads / kFlopsPerRow / (compute.quantized ? 2 : 1));
  }
  // A step reads nearly every expert, and each for only a part of its rows. Repaying that as well as a dense
  // model does would keep running streams waiting too long, so reading may take as long as multiplying.
  const double sparsity = layer_weights(spec, spec.experts.count) / active_weights;
  rows = std::max(rows, fewest * sparsity / 4);
  // Only cores that multiply in tiles, of 32 rows, are fast enough to need more than 96.
  return round_up(static_cast<int>(std::min(std::max(rows, fewest), kMostRows)), fewest > 96 ? 32 : 24);
}

}  // namespace baton
