// Sends each Matmul to one of our GEMMs or to cuBLASLt.
#include <bit>
#include <map>

#include "common/errors.h"
#include "common/log.h"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/products_probe.h"
#include "kernels/cuda/quantized.h"

namespace baton::cuda {
namespace {

constexpr int kFirstBucket = Blas::kLeastRowsAtOnce;

/// The products that share a choice. Buckets of rows end at the powers of two.
struct Kind {
  int outputs, inputs, most_rows;
  DType type, out_type;
  bool gated, biased;

  static Kind of(const Matmul& op) {
    return {.outputs = op.weights.outputs,
            .inputs = op.weights.inputs,
            .most_rows = std::max<int>(kFirstBucket, std::bit_ceil<unsigned>(op.x.rows)),
            .type = op.x.dtype,
            .out_type = op.out.dtype,
            .gated = op.weights.gated,
            .biased = static_cast<bool>(op.bias)};
  }
  Range bucket() const { return {most_rows == kFirstBucket ? 1 : most_rows / 2 + 1, most_rows + 1}; }
  std::string name() const {
    return fmt::format("{}x{}{}{}-{}-to-{}-{}-rows", outputs, inputs, gated ? "-gated" : "",
                       biased ? "-biased" : "", name_of(type), name_of(out_type), most_rows);
  }
  auto operator<=>(const Kind&) const = default;
};

/// What else cuBLASLt is told of a product.
struct Layout {
  int rows = 0;
  int64_t x_stride = 0, out_stride = 0;

  bool operator==(const Layout&) const = default;
};

class ChosenProducts final : public Products {
 public:
  explicit ChosenProducts(Stream& stream)
      : stream_(stream), blas_(stream), probe_(stream, blas_), cache_(stream.gpu()) {}

  void run(const Matmul& op) override {
    BATON_CHECK(op.x.dtype == op.weights.dtype &&
                (op.out.dtype == op.x.dtype || op.out.dtype == DType::kFloat32));
    if (op.weights.format != WeightFormat::kExact) return multiply_quantized(stream_, op);
    int done = 0;
    while (done < op.x.rows && blas_.takes(op)) {
      const Range rows{done, std::min(done + blas_.most_rows(op), op.x.rows)};
      const Matmul part = slice_rows(op, rows);
      const Choice choice = choice_for(part);
      if (!choice || !blas_.run(part, *choice)) break;
      done = rows.end;
    }
    if (done < op.x.rows) run_gemm(stream_, slice_rows(op, {done, op.x.rows}));
  }

 private:
  /// The layers of a step ask for the same layout in turn, so the library is consulted once for them all.
  struct Entry {
    Choice for_bucket;
    Layout latest;
    Choice for_latest;
  };

  Choice choice_for(const Matmul& op) {
    const bool exact = stream_.options().exact;
    const Kind kind = Kind::of(op);
    auto found = entries_.find(kind);
    if (found == entries_.end()) {
      if (exact && stream_.capturing()) return std::nullopt;
      found = entries_.emplace(kind, Entry{.for_bucket = exact ? decide(kind, op) : std::nullopt}).first;
    }
    Entry& entry = found->second;
    if (const Layout layout{op.x.rows, op.x.stride, op.out.stride}; entry.latest != layout) {
      entry.for_latest = exact ? if_supported(op, entry.for_bucket) : favourite(op);
      entry.latest = layout;
    }
    return entry.for_latest;
  }

  Choice if_supported(const Matmul& op, const Choice& choice) const {
    return choice && blas_.supports(op, *choice) ? choice : std::nullopt;
  }

  Choice favourite(const Matmul& op) const {
    const std::vector<Algorithm> proposed = blas_.propose(op, 1);
    return proposed.empty() ? Choice() : proposed.front();
  }

  Choice decide(const Kind& kind, const Matmul& op) {
    const std::string name = kind.name();
    const std::optional<Choice> kept = cache_.load(name);
    const Finding finding =
        kept ? Finding{*kept, "found by an earlier probe"} : probe_.run(op, kind.bucket());
    if (!kept && finding.lasting) cache_.store(name, finding.choice);
    log::debug("product {} uses {}: {}", name,
               finding.choice ? "cuBLASLt's " + describe(*finding.choice) : "our GEMM", finding.reason);
    return finding.choice;
  }

  Stream& stream_;
  Blas blas_;
  Probe probe_;
  ChoiceCache cache_;
  std::map<Kind, Entry> entries_;
};

}  // namespace

std::unique_ptr<Products> make_products(Stream& stream) { return std::make_unique<ChosenProducts>(stream); }

}  // namespace baton::cuda
