// A GPU behind the Device interface, and the plugin's entry points for it.
#include <fmt/core.h>

#include "common/errors.h"
#include "kernels/cuda/byte_copies.h"
#include "kernels/cuda/cuda_copier.h"
#include "kernels/cuda/layout.h"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/quantized_layout.h"
#include "kernels/cuda/sharing.h"

namespace baton::cuda {
namespace {

constexpr size_t kElement = 2;

class CudaGraph final : public Graph {
 public:
  CudaGraph(const Stream& stream, const std::function<void()>& work) : stream_(stream) {
    // By thread, since NCCL's own threads go on calling CUDA.
    check(cudaStreamBeginCapture(stream.handle(), cudaStreamCaptureModeThreadLocal), kDoing);
    cudaGraph_t recorded = nullptr;
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(stream.handle(), &recorded) == cudaSuccess) cudaGraphDestroy(recorded);
      cudaGetLastError();
      throw;
    }
    check(cudaStreamEndCapture(stream.handle(), &recorded), kDoing);
    const Owned<cudaGraph_t, cudaGraphDestroy> owned(recorded);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, recorded, 0), kDoing);
    executable_.reset(executable);
  }

  void replay() override { check(cudaGraphLaunch(executable_.get(), stream_.handle()), "launching a graph"); }

 private:
  static constexpr std::string_view kDoing = "recording a graph (--enforce-eager does without)";

  const Stream& stream_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

DeviceMemory read_memory() {
  size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total), "measuring its memory");
  return {.total = static_cast<int64_t>(total), .free = static_cast<int64_t>(free)};
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const GpuOptions& options)
      : stream_(options),
        free_at_start_(read_memory().free + std::ssize(stream_.scratch())),
        transfers_(stream_),
        products_(make_products(stream_)),
        side_(std::make_shared<SideThreads>(options)) {
    load_copy_kernel();
  }
  ~CudaDevice() override { side_->await_releases(); }

  Stream& stream() { return stream_; }

  std::string numerics() const override {
    return fmt::format("cuda sm_{}{}", stream_.gpu().capability, stream_.options().exact ? "" : " inexact");
  }
  double nominal_flops() const override { return 1e12 * stream_.gpu().multiprocessors; }
  std::optional<DeviceMemory> own_memory() const override {
    DeviceMemory memory = read_memory();
    memory.taken = std::max<int64_t>(0, free_at_start_ - memory.free);
    return memory;
  }
  DType weight_type(DType stored) const override {
    return stored == DType::kFloat16 ? stored : DType::kBFloat16;
  }
  DType activation_type(DType weights) const override { return weight_type(weights); }

  size_t packed_bytes(const PackedMatrix& matrix) const override {
    if (matrix.format != WeightFormat::kExact) return QuantizedLayout(matrix).bytes;
    return size_of(matrix.dtype) * stored_rows(matrix) * row_stride(matrix);
  }
  size_t kv_head_bytes(const KvLayer& layer) const override {
    if (layer.dtype == DType::kInt8) return int8_head_bytes(layer);
    return 2 * kElement * layer.block_size * head_stride(layer);
  }

  Buffer allocate(size_t bytes, Commit commit) override {
    if (commit == Commit::kShared) return allocate_shared(stream_, bytes);
    Buffer buffer = stream_.allocate(bytes);
    if (bytes > 0) check(cudaMemsetAsync(buffer.get(), 0, bytes, stream_.handle()), "clearing memory");
    return buffer;
  }
  void upload(const void* from, const Tensor& to) override { transfers_.upload(from, Region::of(to)); }
  std::unique_ptr<Download> begin_download(const Tensor& from) override {
    side_->require_no_stray_copy();
    return transfers_.begin_download(Region::of(from));
  }
  void pack(const PackRows& op) override {
    const PackedMatrix& matrix = op.matrix;
    if (matrix.format != WeightFormat::kExact) return pack_quantized(transfers_, op);
    const size_t element = size_of(matrix.dtype);  // a router is float32
    const size_t row = element * row_stride(matrix), pitch = matrix.gated ? 2 * row : row;
    transfers_.upload(op.rows, {matrix.data + op.first_output * pitch + (op.gate ? row : 0),
                                static_cast<size_t>(op.count), element * matrix.inputs, pitch});
  }

  void run(const AddLayerNorm& op) override { cuda::run(stream_, op); }
  void run(const Gelu& op) override { cuda::run(stream_, op); }
  void run(const Embed& op) override { cuda::run(stream_, op); }
  void run(const AddRmsNorm& op) override { cuda::run(stream_, op); }
  void run(const Matmul& op) override { products_->run(op); }
  void run(const RopeAndStore& op) override { cuda::run(stream_, op); }
  void run(const Attention& op) override { cuda::run(stream_, op); }
  void run(const GatherRows& op) override { cuda::run(stream_, op); }
  void run(const RouteTokens& op) override { cuda::run(stream_, op); }
  void run(const ExpertMatmul& op) override { cuda::run(stream_, op); }
  void run(const CombineExperts& op) override { cuda::run(stream_, op); }
  void run(const Sample& op) override { cuda::run(stream_, transfers_, op); }
  void run(const CopyBlock& op) override {
    if (op.from == op.to) return;
    const auto block = [&](BlockId id) { return op.cache.data + op.cache.offset(static_cast<int>(id), 0); };
    check(cudaMemcpyAsync(block(op.to), block(op.from), op.cache.block_bytes(), cudaMemcpyDeviceToDevice,
                          stream_.handle()),
          "copying a KV block");
  }

  std::string kv_layout() const override { return kKvLayout; }
  std::shared_ptr<Copier> make_copier() override { return cuda::make_copier(stream_, side_); }
  std::shared_ptr<Mark> mark() override { return make_mark(stream_); }

  bool has_graphs() const override { return true; }
  std::unique_ptr<Graph> record(const std::function<void()>& work) override {
    const SideThreads::Turn turn = side_->take_turn(stream_);
    return std::make_unique<CudaGraph>(stream_, work);
  }

 private:
  Stream stream_;
  int64_t free_at_start_;
  Transfers transfers_;
  std::unique_ptr<Products> products_;
  std::shared_ptr<SideThreads> side_;
};

int count_gpus() {
  int count = 0;
  const cudaError_t code = cudaGetDeviceCount(&count);
  if (code == cudaErrorInsufficientDriver) {
    reject("the NVIDIA driver is missing, or too old for CUDA {}", CUDART_VERSION / 1000);
  }
  if (code == cudaErrorNoDevice || (code == cudaSuccess && count == 0)) {
    reject("the NVIDIA driver shows no GPU (CUDA_VISIBLE_DEVICES may hide them)");
  }
  if (code != cudaSuccess) reject("CUDA does not start: {}", cudaGetErrorString(code));
  return count;
}

}  // namespace

Stream& stream_of(Device& device) { return dynamic_cast<CudaDevice&>(device).stream(); }

}  // namespace baton::cuda

void baton_cuda_list_gpus(std::vector<baton::GpuInfo>& gpus) {
  const int count = baton::cuda::count_gpus();
  for (int ordinal = 0; ordinal < count; ++ordinal) gpus.push_back(baton::cuda::describe_gpu(ordinal));
}

baton::Device* baton_cuda_open_gpu(const baton::GpuOptions& options) {
  baton::cuda::count_gpus();
  return new baton::cuda::CudaDevice(options);
}
