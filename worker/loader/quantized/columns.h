// From a checkpoint's groups to a device's. The parts of one matrix may have other groups than each other,
// and a rank may hold only some of their inputs. No weight changes on the way.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "worker/loader/quantized/row_coding.h"

namespace baton {

/// The rows of one tensor in a matrix.
struct CodedPart {
  const RowCoding* coding = nullptr;
  Range inputs;  // of the tensor, that the matrix has
};

struct Columns {
  std::vector<int32_t> order;  // empty if there is none
  std::vector<Range>
      sections;   // for each part, the columns that hold its weights; it has zeros in the others
  int count = 0;  // that are needed
};

/// The smallest format and grouping that hold all of some matrices, each given as its parts. There is none
/// for integers beside FP8.
std::optional<std::pair<WeightFormat, Grouping>> choose_format(
    std::span<const std::vector<CodedPart>> matrices);

/// Where the parts lie in a matrix of that format, if it can hold them.
std::optional<Columns> place_parts(std::span<const CodedPart> parts, WeightFormat format,
                                   const Grouping& grouping);

/// One thread's working memory.
class Regrouper {
 public:
  /// op.rows are rows of the part's coding. The result is for Device::pack, and valid until the next call.
  PackRows operator()(PackRows op, const CodedPart& part, const Columns& columns, Range section);

 private:
  std::vector<float> scales_;
  std::vector<uint8_t> zeros_, codes_;
};

/// The weights that some rows stand for, all their inputs.
void restore_rows(const RowCoding& coding, const std::byte* rows, int count, float* out);

}  // namespace baton
