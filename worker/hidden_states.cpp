#include "worker/hidden_states.h"

#include <algorithm>
#include <functional>

#include "common/errors.h"

namespace baton {
namespace {

constexpr size_t kRowsAtOnce = 256;  // bounds the host's copy

/// How many of the first rows lie side by side on the device.
size_t adjacent_rows(std::span<const HiddenRow> rows) {
  size_t count = 1;
  while (count < std::min(rows.size(), kRowsAtOnce) && rows[count].wanted == rows[count - 1].wanted + 1)
    ++count;
  return count;
}

}  // namespace

void return_hidden_states(const Tensor& hidden, std::span<const HiddenRow> rows, std::span<const Run> runs,
                          std::span<WorkerSequence* const> sequences, std::span<RunOutput> outputs) {
  const size_t width = hidden.cols;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (!runs[i].sum_hidden) continue;
    if (runs[i].start == 0) sequences[i]->hidden_sum.assign(width, 0);
    BATON_CHECK(runs[i].hidden_rows == runs[i].count && sequences[i]->hidden_sum.size() == width);
  }
  while (!rows.empty()) {
    const size_t count = adjacent_rows(rows);
    const std::vector<float> values =
        read_values(hidden.slice_rows({rows[0].wanted, rows[count - 1].wanted + 1}));
    for (size_t i = 0; i < count; ++i) {
      const std::span row(&values[i * width], width);
      const int run = rows[i].run;
      if (runs[run].sum_hidden) {
        std::vector<double>& sum = sequences[run]->hidden_sum;
        std::ranges::transform(sum, row, sum.begin(), std::plus());
      } else {
        outputs[run].hidden.insert(outputs[run].hidden.end(), row.begin(), row.end());
      }
    }
    rows = rows.subspan(count);
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    if (runs[i].sum_hidden && runs[i].start + runs[i].count == sequences[i]->length())
      outputs[i].hidden.assign(sequences[i]->hidden_sum.begin(), sequences[i]->hidden_sum.end());
  }
}

}  // namespace baton
