#include "kernels/open_device.h"

#include <cstdlib>

#include "common/errors.h"
#include "common/log.h"
#include "common/placement.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/gpu.h"
#include "kernels/self_check.h"

namespace baton {
namespace {

std::unique_ptr<Device> open_checked_gpu(const GpuOptions& options) {
  const std::vector<GpuInfo> gpus = list_gpus();
  if (options.ordinal >= std::ssize(gpus))
    reject("there is no GPU {}: the NVIDIA driver shows {}", options.ordinal, gpus.size());
  const GpuInfo& gpu = gpus[options.ordinal];
  // Logged first, so that the log says what a slow or failed start was doing.
  log::info("opening GPU {}: {}, sm_{}, {} MiB", options.ordinal, gpu.name, gpu.capability, gpu.memory >> 20);
  std::unique_ptr<Device> device = open_gpu(options);
  if (const std::optional<std::string> fault = check_against_reference(*device)) {
    throw DeviceError(
        fmt::format("the kernels on GPU {} ({}) disagree with the reference, so it is not used: {}; --device "
                    "cpu does without",
                    options.ordinal, gpu.name, *fault));
  }
  return device;
}

std::unique_ptr<Device> open_checked_cpu(int threads, std::span<const int> cores) {
  const Seating seating = seat_threads(Host().cores(), cores, threads);
  log::info("{}", seating.describe());
  settle(seating);
  const char* path = std::getenv("BATON_CPU_PATH");  // NOLINT(concurrency-mt-unsafe): baton never sets any
  return cpu::make_checked_device(cpu::available_paths(), path != nullptr ? path : "", threads,
                                  seating.compute);
}

}  // namespace

std::unique_ptr<Device> open_device(const Config& config, int rank, int threads, std::span<const int> cores) {
  if (config.device.device != "cuda") return open_checked_cpu(threads, cores);
  const std::vector<int>& ids = config.device.device_ids;
  return open_checked_gpu({.ordinal = ids.empty() ? rank : ids.at(rank),
                           .exact = config.device.exact,
                           .timeout = config.parallel.peer_timeout()});
}

}  // namespace baton
