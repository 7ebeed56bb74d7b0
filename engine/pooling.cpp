#include "engine/pooling.h"

#include <algorithm>
#include <cmath>

namespace baton {

std::vector<float> finish_embedding(std::vector<float> pooled, int tokens, const Pooling& pooling) {
  if (pooling.dimensions) pooled.resize(*pooling.dimensions);
  double divisor = pooling.type == PoolingType::kMean ? tokens : 1;
  if (pooling.normalize) {
    double squares = 0;
    for (const double value : pooled) squares += value * value;
    divisor = std::max(std::sqrt(squares), 1e-12);  // so that zeros stay zeros
  }
  for (float& value : pooled) value = static_cast<float>(value / divisor);
  return pooled;
}

}  // namespace baton
