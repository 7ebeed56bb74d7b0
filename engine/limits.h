// The limits of an engine's parts, from its flags, its model and what its workers have reported.
#pragma once

#include "common/config.h"
#include "engine/executor.h"
#include "engine/guidance/masker.h"
#include "engine/request_check.h"
#include "engine/served_model.h"

namespace baton {

SchedulerLimits scheduler_limits(const Config& config, const WorkerInfo& workers, int vocabulary);
RequestLimits request_limits(const Config& config, const ServedModel& model,
                             const SchedulerLimits& scheduling);
MaskLimits mask_limits(const OutputFormConfig& config);

}  // namespace baton
