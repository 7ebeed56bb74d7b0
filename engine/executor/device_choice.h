// Whether the workers compute on GPUs or on the CPU.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/config.h"
#include "kernels/gpu.h"
#include "worker/model_spec.h"

namespace baton {

struct GpuSurvey {
  std::vector<GpuInfo> visible;
  std::string why_none;
};

/// Asks the driver, which takes no context and no memory on any GPU. Under --device cpu it asks nothing.
/// With a broken driver it may never return.
GpuSurvey survey_gpus(const Config& config);

/// Why the ranks cannot have GPUs, whatever the model.
std::optional<std::string> find_obstacle(const Config& config, const GpuSurvey& gpus);

/// Throws InputError, with the reason, when --device cuda or --device-ids asks for GPUs that no model could
/// run on. It can thus be called before a download.
void check_requested_gpus(const Config& config, const GpuSurvey& gpus);

/// "cuda" or "cpu". Where --device auto comes to the CPU, it logs why; a request for GPUs throws InputError.
std::string choose_device(const Config& config, const GpuSurvey& gpus, const ModelSpec& spec);

}  // namespace baton
