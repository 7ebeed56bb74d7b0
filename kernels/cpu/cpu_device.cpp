// Hands each operation to its family, which cuts it into pieces for the threads. A cut never crosses a sum.
#include "kernels/cpu/cpu_device.h"

#include <fmt/format.h>

#include <vector>

#include "kernels/cpu/attention/paged_attention.h"
#include "kernels/cpu/dense/dense_products.h"
#include "kernels/cpu/experts/expert_products.h"
#include "kernels/cpu/grouped/grouped_products.h"
#include "kernels/cpu/integer/integer_products.h"
#include "kernels/cpu/path.h"
#include "kernels/cpu/row_pieces.h"
#include "kernels/cpu/sampler.h"
#include "kernels/host_device.h"

namespace baton::cpu {
namespace {

bool exact(const PackedMatrix& matrix) { return matrix.format == WeightFormat::kExact; }

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(const Path& path, int threads, Seats seats)
      : path_(path),
        pool_(threads, seats),
        dense_(*path.dense, pool_),
        integer_(*path.integer, pool_),
        grouped_(*path.grouped, integer_, pool_),
        experts_(path, pool_, dense_),
        attention_(*path.attention, pool_),
        samplers_(threads, Sampler(*path.rows)) {}

  std::string numerics() const override { return fmt::format("cpu {}", path_.name); }
  std::string kv_layout() const override { return PagedAttention::kv_layout(); }
  double nominal_flops() const override { return path_.flops_per_core * pool_.size(); }

  size_t packed_bytes(const PackedMatrix& matrix) const override {
    if (is_grouped(matrix.format)) return GroupedProducts::packed_bytes(matrix);
    return exact(matrix) ? dense_.packed_bytes(matrix) : IntegerProducts::packed_bytes(matrix);
  }
  size_t kv_head_bytes(const KvLayer& layer) const override { return PagedAttention::kv_head_bytes(layer); }
  void pack(const PackRows& op) override {
    if (is_grouped(op.matrix.format)) return grouped_.pack(op);
    exact(op.matrix) ? dense_.pack(op) : integer_.pack(op);
  }
  Buffer allocate(size_t bytes, Commit commit) override {
    Buffer memory = HostDevice::allocate(bytes, commit);
    return commit == Commit::kShared ? memory : dense_.watch(std::move(memory), bytes);
  }

  using HostDevice::run;
  void run(const Embed& op) override { exact(op.table) ? dense_.run(op) : integer_.run(op); }
  void run(const Matmul& op) override {
    if (is_grouped(op.weights.format)) return grouped_.run(op);
    exact(op.weights) ? dense_.run(op) : integer_.run(op);
  }
  void run(const RopeAndStore& op) override { attention_.run(op); }
  void run(const Attention& op) override { attention_.run(op); }

  void run(const AddRmsNorm& op) override {
    for_rows(pool_, op.out.rows, [&](int row) { path_.rows->add_rms_norm(op, row); });
  }
  void run(const AddLayerNorm& op) override {
    for_rows(pool_, op.out.rows, [&](int row) { path_.rows->add_layer_norm(op, row); });
  }
  void run(const Gelu& op) override {
    for_rows(pool_, op.x.rows, [&](int row) { path_.rows->gelu(op, row); });
  }

  void run(const RouteTokens& op) override { experts_.run(op); }
  void run(const ExpertMatmul& op) override { experts_.run(op); }
  void run(const CombineExperts& op) override { experts_.run(op); }
  void run(const Sample& op) override { Sampler::run(op, samplers_, pool_); }

 private:
  const Path& path_;
  ThreadPool pool_;
  DenseProducts dense_;
  IntegerProducts integer_;
  GroupedProducts grouped_;
  ExpertProducts experts_;
  PagedAttention attention_;
  std::vector<Sampler> samplers_;  // by thread
};

}  // namespace

std::unique_ptr<Device> make_device(const Path& path, int threads, Seats seats) {
  return std::make_unique<CpuDevice>(path, threads, seats);
}

}  // namespace baton::cpu
