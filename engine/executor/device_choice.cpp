#include "engine/executor/device_choice.h"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "common/errors.h"
#include "common/log.h"

namespace baton {

std::optional<std::string> find_obstacle(const Config& config, const GpuSurvey& gpus) {
  if (gpus.visible.empty()) return gpus.why_none;
  const std::vector<int>& ids = config.device.device_ids;
  const int ranks = config.parallel.tensor_parallel_size, count = gpus.visible.size();
  if (ids.empty() && ranks > count) {
    return fmt::format("--tensor-parallel-size {} needs a GPU for each rank, and the NVIDIA driver shows {}",
                       ranks, count);
  }
  for (int rank = 0; rank < ranks; ++rank) {
    const int ordinal = ids.empty() ? rank : ids[rank];
    if (ordinal >= count) {
      return fmt::format("there is no GPU {}: the NVIDIA driver shows {}, numbered from 0", ordinal, count);
    }
    if (const GpuInfo& gpu = gpus.visible[ordinal]; gpu.capability < kLeastGpuCapability) {
      return fmt::format("GPU {} ({}) is sm_{}, and the kernels need sm_{} or later", ordinal, gpu.name,
                         gpu.capability, kLeastGpuCapability);
    }
  }
  if (config.model.dtype == "float32")
    return "--dtype is float32, and the GPU kernels take only 16-bit types";
  return std::nullopt;
}

namespace {

void refuse_if_requested(const DeviceConfig& device, const std::string& obstacle) {
  if (device.device == "cuda") reject("--device is 'cuda', but {}", obstacle);
  if (!device.device_ids.empty()) reject("--device-ids asks for GPUs, but {}", obstacle);
}

void warn_of_sharing(const std::vector<int>& ids) {
  for (const int id : std::set(ids.begin(), ids.end())) {
    if (const auto ranks = std::ranges::count(ids, id); ranks > 1) {
      log::warning("{} ranks share GPU {} (--device-ids), which is slower than one rank alone", ranks, id);
    }
  }
}

}  // namespace

GpuSurvey survey_gpus(const Config& config) {
  if (config.device.device == "cpu") return {};
  // The driver would say the same, once CUDA's libraries had loaded.
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe): never set here
  if (visible != nullptr && *visible == '\0') return {.why_none = "CUDA_VISIBLE_DEVICES is empty"};
  try {
    return {.visible = list_gpus()};
  } catch (const std::runtime_error& error) {
    return {.why_none = error.what()};
  }
}

void check_requested_gpus(const Config& config, const GpuSurvey& gpus) {
  if (const auto obstacle = find_obstacle(config, gpus)) refuse_if_requested(config.device, *obstacle);
}

std::string choose_device(const Config& config, const GpuSurvey& gpus, const ModelSpec& spec) {
  if (config.device.device == "cpu") return "cpu";
  std::optional<std::string> obstacle = find_obstacle(config, gpus);
  if (!obstacle && spec.head_dim > kLargestGpuHead) {
    obstacle = fmt::format("the model's head_dim is {}, and the GPU kernels take at most {}", spec.head_dim,
                           kLargestGpuHead);
  }
  if (!obstacle) {
    warn_of_sharing(config.device.device_ids);
    return "cuda";
  }
  refuse_if_requested(config.device, *obstacle);
  log::write(gpus.visible.empty() ? log::Level::kInfo : log::Level::kWarning,
             "using the CPU, since " + *obstacle);
  return "cpu";
}

}  // namespace baton
