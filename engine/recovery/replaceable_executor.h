// An executor that can start its whole group of workers again.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>

#include "common/config.h"
#include "engine/executor.h"

namespace baton {

/// Returns when the workers are ready. Throws as start_process_executor does.
using StartWorkers = std::function<std::unique_ptr<Executor>(const Config&, const std::stop_token&)>;

/// Calls `start` now, and again for each replacement. That must have the last group's weights and numerics
/// id. It gets a pool of the same size if that fits, and otherwise any that holds the longest sequence.
/// `config` has model.max_model_len set.
std::unique_ptr<Executor> start_replaceable_executor(Config config, StartWorkers start,
                                                     const std::stop_token& stop = {});

}  // namespace baton
