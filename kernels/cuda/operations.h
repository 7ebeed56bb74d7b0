// The operations of kernels/*.h on a GPU, for bfloat16 and float16. Each only queues work. All but Sample can
// be recorded in a graph, so nothing about a launch may depend on what a tensor holds. Any may have no rows.
#pragma once

#include <memory>

#include "kernels/cuda/transfers.h"

namespace baton::cuda {

void run(Stream& stream, const Embed& op);
void run(Stream& stream, const GatherRows& op);
void run(Stream& stream, const AddRmsNorm& op);
void run(Stream& stream, const AddLayerNorm& op);
void run(Stream& stream, const Gelu& op);
void run(Stream& stream, const RouteTokens& op);
void run(Stream& stream, const ExpertMatmul& op);
void run(Stream& stream, const CombineExperts& op);
void run(Stream& stream, const RopeAndStore& op);
void run(Stream& stream, const Attention& op);
void run(Stream& stream, Transfers& transfers, const Sample& op);

/// Runs each Matmul with our own kernel or with cuBLASLt's.
class Products {
 public:
  virtual ~Products() = default;

  /// The first product of a shape may try both out, and wait for that; but never while a graph is recorded.
  virtual void run(const Matmul& op) = 0;
};

std::unique_ptr<Products> make_products(Stream& stream);

}  // namespace baton::cuda
