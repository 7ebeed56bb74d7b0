// Where tensors live and kernels run. Models and the engine see only this interface, so a new kind of
// device is one more implementation of it. Each operation's header holds its contract.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/tensor.h"

namespace baton {

struct AddLayerNorm;
struct AddRmsNorm;
struct Attention;
struct CombineExperts;
class Copier;
struct CopyBlock;
struct Embed;
struct ExpertMatmul;
struct GatherRows;
struct Gelu;
struct KvLayer;
class Mark;
struct Matmul;
struct PackRows;
struct PackedMatrix;
struct RopeAndStore;
struct RouteTokens;
struct Sample;

/// Owns memory on a device.
using Buffer = std::shared_ptr<std::byte>;

enum class Commit {
  kNow,     // it will all be used: the device may give it large pages
  kOnUse,   // the device may put off finding memory for each page until it is touched
  kShared,  // likewise, and Copier::share can offer it to other processes
};

/// The device failed, ran out of memory or did not answer in time. Only a new process can use it again.
class DeviceError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// In bytes.
struct DeviceMemory {
  int64_t total = 0, free = 0;
  int64_t taken = 0;  // since this process opened the device
};

/// A copy of a tensor that is on its way to the host. It must not outlive its device.
class Download {
 public:
  virtual ~Download() = default;

  /// The dense rows, valid while this lives. Work that was queued after the copy is not waited for. A device
  /// that works on its own calls `meanwhile` at least once, and now and then while it waits; that may queue
  /// more work.
  virtual std::span<const std::byte> wait(const std::function<void()>& meanwhile) = 0;
};

/// Work that has been recorded once. It must not outlive its device, or any memory that it uses.
class Graph {
 public:
  virtual ~Graph() = default;

  /// Queues the same operations, on the same addresses.
  virtual void replay() = 0;
};

/// Work runs in the order of the calls, perhaps after they return. One thread makes them, except where a
/// function says otherwise. Host memory that a call is given may be reused as soon as it returns.
/// Any call may throw DeviceError, also for the failure of earlier work.
class Device {
 public:
  virtual ~Device() = default;

  /// Names all about this device that decides the bits of a result, such as "cpu avx2".
  virtual std::string numerics() const = 0;
  /// A rough rate for large products, from the kind of hardware and not from timing.
  virtual double nominal_flops() const = 0;
  /// Its memory, unless that is the host's.
  virtual std::optional<DeviceMemory> own_memory() const = 0;
  /// The type that it holds weights of this type in.
  virtual DType weight_type(DType stored) const = 0;
  /// The type of the tensors that pass between operations, for a model with weights of this type.
  virtual DType activation_type(DType weights) const = 0;

  /// The bytes that this device's layout needs for a matrix, and for one head of one block.
  virtual size_t packed_bytes(const PackedMatrix& matrix) const = 0;
  virtual size_t kv_head_bytes(const KvLayer& layer) const = 0;

  /// Zeroed, and aligned to 256 bytes or more.
  virtual Buffer allocate(size_t bytes, Commit commit) = 0;
  /// Copy between a tensor and dense host memory of its type. download waits for all earlier work.
  /// Any number of threads may upload, or pack, to different places at once.
  virtual void upload(const void* from, const Tensor& to) = 0;
  void download(const Tensor& from, void* to);
  virtual std::unique_ptr<Download> begin_download(const Tensor& from) = 0;
  virtual void pack(const PackRows& op) = 0;

  virtual void run(const Embed& op) = 0;
  virtual void run(const AddRmsNorm& op) = 0;
  virtual void run(const AddLayerNorm& op) = 0;
  virtual void run(const Matmul& op) = 0;
  virtual void run(const Gelu& op) = 0;
  virtual void run(const RouteTokens& op) = 0;
  virtual void run(const ExpertMatmul& op) = 0;
  virtual void run(const CombineExperts& op) = 0;
  virtual void run(const RopeAndStore& op) = 0;
  virtual void run(const Attention& op) = 0;
  virtual void run(const CopyBlock& op) = 0;
  virtual void run(const GatherRows& op) = 0;
  virtual void run(const Sample& op) = 0;

  /// Names the order of the bytes in a head of a KV block. Devices with the same name can exchange blocks.
  virtual std::string kv_layout() const { return numerics(); }
  /// Any thread may call it. Null if the device has none.
  virtual std::shared_ptr<Copier> make_copier() { return nullptr; }
  /// The point after all work so far. Null if that has ended already. Not while a graph is recorded.
  virtual std::shared_ptr<Mark> mark() { return nullptr; }

  virtual bool has_graphs() const { return false; }
  /// Records what `work` queues, without running it. Requires has_graphs. The same work must have run before,
  /// and may not allocate, upload, download or Sample.
  virtual std::unique_ptr<Graph> record(const std::function<void()>& /*work*/) { return nullptr; }
};

/// The contents of a floating-point tensor, row after row. Waits for all earlier work on its device.
std::vector<float> read_values(const Tensor& tensor);

}  // namespace baton
