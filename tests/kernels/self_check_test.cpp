// The start-up check, on a device that leaves out one kind of operation.
#include "kernels/self_check.h"

#include <gmock/gmock.h>

#include <typeindex>

#include "kernels/attention.h"
#include "kernels/experts.h"
#include "kernels/gelu.h"
#include "kernels/layer_norm.h"
#include "kernels/reference/reference_device.h"
#include "kernels/rms_norm.h"
#include "kernels/rows.h"
#include "kernels/sample.h"

namespace baton {
namespace {

struct IntegerMatmul {};

class ForgetfulDevice final : public HostDevice {
 public:
  explicit ForgetfulDevice(std::type_index forgotten) : forgotten_(forgotten) {}

  std::string numerics() const override { return "forgetful"; }
  double nominal_flops() const override { return 1; }
  size_t packed_bytes(const PackedMatrix& matrix) const override { return sound_.packed_bytes(matrix); }
  size_t kv_head_bytes(const KvLayer& layer) const override { return sound_.kv_head_bytes(layer); }
  void pack(const PackRows& op) override { sound_.pack(op); }

  void run(const AddLayerNorm& op) override { pass_on(op); }
  void run(const Gelu& op) override { pass_on(op); }
  void run(const RouteTokens& op) override { pass_on(op); }
  void run(const ExpertMatmul& op) override { pass_on(op); }
  void run(const CombineExperts& op) override { pass_on(op); }
  void run(const Embed& op) override { pass_on(op); }
  void run(const AddRmsNorm& op) override { pass_on(op); }
  void run(const Matmul& op) override {
    if (op.weights.format == WeightFormat::kExact || forgotten_ != typeid(IntegerMatmul)) pass_on(op);
  }
  void run(const RopeAndStore& op) override { pass_on(op); }
  void run(const Attention& op) override { pass_on(op); }
  void run(const CopyBlock& op) override { pass_on(op); }
  void run(const GatherRows& op) override { pass_on(op); }
  void run(const Sample& op) override { pass_on(op); }

 private:
  template <class Op>
  void pass_on(const Op& op) {
    if (forgotten_ != typeid(Op)) sound_.run(op);
  }

  std::type_index forgotten_;
  ReferenceDevice sound_;
};

template <class Op>
std::string verdict_without() {
  ForgetfulDevice device(typeid(Op));
  return check_against_reference(device).value_or("passed");
}

TEST(SelfCheck, NoticesEachOperationAndNamesIt) {
  using testing::StartsWith;
  EXPECT_EQ(verdict_without<void>(), "passed");
  EXPECT_THAT(verdict_without<Embed>(), StartsWith("embedding in bfloat16 gave 0 for value "));
  EXPECT_THAT(verdict_without<GatherRows>(), StartsWith("gathering rows"));
  EXPECT_THAT(verdict_without<AddRmsNorm>(), StartsWith("norm"));
  EXPECT_THAT(verdict_without<Matmul>(), StartsWith("matmul"));
  EXPECT_THAT(verdict_without<IntegerMatmul>(), StartsWith("integer matmul"));
  EXPECT_THAT(verdict_without<RopeAndStore>(), StartsWith("attention"));
  EXPECT_THAT(verdict_without<CopyBlock>(), StartsWith("attention"));
  EXPECT_THAT(verdict_without<Attention>(), StartsWith("attention"));
  EXPECT_THAT(verdict_without<AddLayerNorm>(), StartsWith("layer norm"));
  EXPECT_THAT(verdict_without<Gelu>(), StartsWith("GELU"));
  EXPECT_THAT(verdict_without<RouteTokens>(), StartsWith("experts"));
  EXPECT_THAT(verdict_without<ExpertMatmul>(), StartsWith("experts"));
  EXPECT_THAT(verdict_without<CombineExperts>(), StartsWith("experts"));
  EXPECT_THAT(verdict_without<Sample>(), StartsWith("sampling"));
}

}  // namespace
}  // namespace baton
