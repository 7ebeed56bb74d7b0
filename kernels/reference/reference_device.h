// Every operation as its plain definition: dense layouts, double precision, one thread, no speed.
#pragma once

#include "kernels/host_device.h"

namespace baton {

class ReferenceDevice final : public HostDevice {
 public:
  std::string numerics() const override { return "reference"; }
  double nominal_flops() const override { return 1e9; }

  size_t packed_bytes(const PackedMatrix& matrix) const override;
  size_t kv_head_bytes(const KvLayer& layer) const override;
  void pack(const PackRows& op) override;

  using HostDevice::run;
  void run(const AddLayerNorm& op) override;
  void run(const Gelu& op) override;
  void run(const RouteTokens& op) override;
  void run(const ExpertMatmul& op) override;
  void run(const CombineExperts& op) override;
  void run(const Embed& op) override;
  void run(const AddRmsNorm& op) override;
  void run(const Matmul& op) override;
  void run(const RopeAndStore& op) override;
  void run(const Attention& op) override;
  void run(const Sample& op) override;
};

}  // namespace baton
