#include "launch/bench/limits.h"

namespace baton::bench {

Cost step_cost(const Footprint& model, int sequences, Range rows, int shared) {
  const Range own{std::max(rows.begin, shared), rows.end}, common{rows.begin, own.begin};
  const double computed = common.size() + 1.0 * sequences * own.size();
  Cost cost{.bytes = model.bytes_for(computed),
            .operations = 2 * computed * model.layer_weights + 2.0 * sequences * model.head_weights};
  for (const int window : model.windows) {
    const double read = positions_read(rows, window), read_alone = std::min<double>(read, rows.end - shared);
    cost.bytes += (read + (sequences - 1) * read_alone) * model.position_bytes;
    cost.operations +=
        4.0 * model.query_width * (pairs_attended(common, window) + sequences * pairs_attended(own, window));
  }
  return cost;
}

IdealTimes ideal_times(const Workload& workload, const Footprint& model, Rates rates) {
  const auto seconds = [&](Range rows) {
    return step_cost(model, workload.requests, rows, workload.shared_tokens()).seconds(rates);
  };
  IdealTimes times{.prompts = seconds({0, workload.prompt_tokens})};
  for (int known = 1; known < workload.new_tokens; ++known)
    times.decoding += seconds({workload.prompt_tokens + known - 1, workload.prompt_tokens + known});
  return times;
}

}  // namespace baton::bench
