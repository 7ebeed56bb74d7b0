#include "comm/gpu_collectives.h"

#include "comm/staging_slots.h"
#include "kernels/plugin.h"

namespace baton {
namespace {

class OneRank final : public Collectives {
 public:
  OneRank(Device& device, size_t tensor_bytes) : slots_(device, tensor_bytes) {}

  int rank() const override { return 0; }
  int size() const override { return 1; }

  Tensor stage(Device&, DType dtype, int rows, int cols, Split) override {
    return slots_.current(dtype, rows, cols);
  }
  void all_gather(const Tensor&, Split) override { slots_.advance(); }

 private:
  StagingSlots slots_;
};

}  // namespace

std::unique_ptr<Collectives> make_lone_rank(Device& device, size_t tensor_bytes) {
  return std::make_unique<OneRank>(device, tensor_bytes);
}

std::unique_ptr<Collectives> make_gpu_collectives(Device& gpu, Collectives& host,
                                                  const GpuCollectivesOptions& options) {
  if (host.size() == 1) return make_lone_rank(gpu, options.tensor_bytes);
  const auto make = BATON_CUDA_ENTRY(baton_cuda_make_collectives);
  if (make == nullptr) {
    reject(
        "--tensor-parallel-size is {}, but the CUDA plugin was built without NCCL and can use only one GPU",
        host.size());
  }
  return std::unique_ptr<Collectives>(make(gpu, host, options));
}

}  // namespace baton
