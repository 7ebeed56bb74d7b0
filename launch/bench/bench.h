// `baton bench`: servers' speed beside the machine's limits.
#pragma once

#include <functional>

#include "common/config.h"
#include "launch/bench/options.h"

namespace baton::bench {

/// Prints the report to standard output, and its progress to standard error. If `config` names a model,
/// `serve` is run in a child process as OwnServer says. Throws InputError or std::runtime_error.
void run_bench(const Options& options, const Config& config, const std::function<int()>& serve);

}  // namespace baton::bench
