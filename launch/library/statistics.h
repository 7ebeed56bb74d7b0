// The engine's reports of its steps, as TensorRT-LLM's statistics.
#pragma once

#include <string>

#include "baton/executor.h"
#include "engine/engine.h"

namespace baton {

class Statistics {
 public:
  explicit Statistics(const SchedulerConfig& scheduler)
      : static_(scheduler.batching == "static"), max_requests_(scheduler.max_num_seqs) {}

  executor::IterationStats count(const StepReport& step, int active_requests);

 private:
  bool static_;
  int max_requests_;
  uint64_t steps_ = 0;
  int batch_size_ = 0;  // of the static batch that runs
};

/// With GptManager's keys.
std::string manager_json(const executor::IterationStats& stats);

}  // namespace baton
