// The one place that knows which devices exist.
#pragma once

#include <memory>
#include <span>

#include "common/config.h"
#include "kernels/device.h"

namespace baton {

/// The GPU of `rank` where the engine has settled on "cuda", and otherwise the CPU with `threads` threads.
/// The device's kernels have been checked against the reference. On a CPU, the environment variable
/// BATON_CPU_PATH can choose a lower path than the best. The threads, the caller among them, keep to
/// `cores`, as common/placement.h says. Throws InputError or DeviceError.
std::unique_ptr<Device> open_device(const Config& config, int rank, int threads,
                                    std::span<const int> cores = {});

}  // namespace baton
