#include "kernels/cpu/dense/dense_weights.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "common/errors.h"

namespace baton::cpu {
namespace {

bool choose_compact(const DenseKernels& kernels) {
  const char* set =
      std::getenv("BATON_CPU_WEIGHT_BITS");  // NOLINT(concurrency-mt-unsafe): baton never sets any
  const std::string_view bits = set != nullptr ? set : "";
  if (bits.empty()) return kernels.prefers_compact;
  if (bits != "12" && bits != "16") reject("BATON_CPU_WEIGHT_BITS is '{}'; expected 12 or 16", bits);
  return bits == "12";
}

// Room for one plain panel, with whatever this thread last left there.
BFloat16* staging(const Panels& panels) {
  static thread_local std::vector<BFloat16> buffer;
  buffer.resize(std::max<size_t>(buffer.size(), panels.weights()));
  return buffer.data();
}

// Transposes four pairs of each of four rows.
void place_pairs(const BFloat16* rows, int64_t inputs, BFloat16* to) {
  using Pairs [[gnu::vector_size(16)]] = uint32_t;
  const auto row = [&](int index) {
    Pairs pairs;
    std::memcpy(&pairs, rows + index * inputs, sizeof pairs);
    return pairs;
  };
  const auto front = [](Pairs a, Pairs b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto back = [](Pairs a, Pairs b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  const auto put = [&](int64_t group, Pairs pairs) {
    std::memcpy(to + group * kPairGroup, &pairs, sizeof pairs);
  };
  const Pairs a = front(row(0), row(2)), b = front(row(1), row(3));
  const Pairs c = back(row(0), row(2)), d = back(row(1), row(3));
  put(0, front(a, b));
  put(1, back(a, b));
  put(2, front(c, d));
  put(3, back(c, d));
}

// Copies dense rows into `lanes` of a plain panel.
template <class T>
void place_rows(const T* rows, int inputs, Range lanes, T* panel) {
  int input = 0;
  if constexpr (std::is_same_v<T, BFloat16>) {
    for (; lanes.size() == kLanes && input + 8 <= inputs; input += 8) {
      for (int lane = 0; lane < kLanes; lane += 4)
        place_pairs(rows + int64_t{lane} * inputs + input, inputs, panel + panel_index<T>(lane, input));
    }
  }
  for (int lane = lanes.begin; lane < lanes.end; ++lane, rows += inputs) {
    T* group = panel + panel_index<T>(0, input);
    int i = input;
    for (; i + 2 <= inputs; i += 2, group += kPairGroup) {
      const T first = rows[i], second = rows[i + 1];
      group[pair_index<T>(lane, 0)] = first;
      group[pair_index<T>(lane, 1)] = second;
    }
    if (i < inputs) group[pair_index<T>(lane, 0)] = rows[i];
  }
}

}  // namespace

DenseWeights::DenseWeights(const DenseKernels& kernels)
    : kernels_(kernels), compact_(choose_compact(kernels)) {}

size_t DenseWeights::packed_bytes(const PackedMatrix& matrix) const {
  const Panels all = panels(matrix);
  size_t bytes = all.count * all.bytes;
  for (int panel = 0; all.compact() && all.data != nullptr && panel < all.count; ++panel) {
    if (all.at<CompactHeader>(panel)->spill != nullptr) bytes += all.plane_bytes();
  }
  return bytes;
}

void DenseWeights::pack(const PackRows& op) {
  const PackedMatrix& matrix = op.matrix;
  const Panels all = panels(matrix);
  for (int done = 0; done < op.count;) {
    const int output = op.first_output + done;
    const int panel = matrix.gated ? output / kLanes * 2 + !op.gate : output / kLanes;
    const Range lanes{output % kLanes, std::min(kLanes, output % kLanes + op.count - done)};
    const std::byte* rows = op.rows + done * size_of(matrix.dtype) * matrix.inputs;
    done += lanes.size();
    if (!all.compact()) {
      visit_float_type(matrix.dtype, [&]<class T>(T) {
        place_rows(reinterpret_cast<const T*>(rows), matrix.inputs, lanes, all.at<T>(panel));
      });
      continue;
    }
    BFloat16* plain = staging(all);
    std::unique_lock lock(partial_mutex_, std::defer_lock);
    if (lanes.size() == kLanes) {
      std::fill_n(plain + all.weights() - kStepWeights, kStepWeights, BFloat16{});  // for the padding
    } else {
      lock.lock();
      kernels_.read_panel(all, panel, plain);
    }
    place_rows(reinterpret_cast<const BFloat16*>(rows), matrix.inputs, lanes, plain);
    store_compact(plain, all, panel);
  }
}

Buffer DenseWeights::watch(Buffer memory, size_t bytes) const {
  std::byte* const data = memory.get();
  return {data, [memory = std::move(memory), bytes, spills = spills_](const std::byte* first) mutable {
            const std::scoped_lock lock(spills->mutex);
            auto& held = spills->by_header;
            held.erase(held.lower_bound(first), held.lower_bound(first + bytes));
            memory.reset();
          }};
}

void DenseWeights::store_compact(const BFloat16* plain, const Panels& panels, int panel) {
  auto* header = panels.at<CompactHeader>(panel);
  if (kernels_.compress(plain, panels, panel)) {
    if (std::exchange(header->spill, nullptr) == nullptr) return;
    const std::scoped_lock lock(spills_->mutex);
    spills_->by_header.erase(header);
    return;
  }
  std::vector<uint8_t> fourth(panels.plane_bytes());
  const auto* from = reinterpret_cast<const uint8_t*>(plain);
  for (int64_t step = 0; step < panels.steps; ++step) {
    for (int plane = 0; plane < 4; ++plane, from += kStepBytes) {
      uint8_t* to = plane < 3 ? panels.at(panel) + panels.offset(step, plane) : &fourth[step * kStepBytes];
      std::memcpy(to, from, kStepBytes);
    }
  }
  header->spill = fourth.data();
  *header->patches() = {};
  const std::scoped_lock lock(spills_->mutex);
  spills_->by_header[header] = std::move(fourth);
}

void DenseWeights::read_row(const PackedMatrix& matrix, int output, float* to) const {
  const Panels all = panels(matrix);
  const auto widen_lane = [&]<class T>(const T* panel) {
    for (int i = 0; i < matrix.inputs; ++i) to[i] = widen(panel[panel_index<T>(output % kLanes, i)]);
  };
  if (!all.compact())
    return visit_float_type(matrix.dtype, [&]<class T>(T) { widen_lane(all.at<T>(output / kLanes)); });
  BFloat16* plain = staging(all);
  kernels_.read_panel(all, output / kLanes, plain);
  widen_lane(plain);
}

}  // namespace baton::cpu
