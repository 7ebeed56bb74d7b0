// The part of a start that concerns --speculative-config.
#pragma once

#include <stop_token>

#include "engine/served_model.h"

namespace baton {

/// Fetches the drafter's files, and says which keys have no effect. Throws InputError, with the reason, if it
/// cannot draft for `model`.
void check_drafter(const Config& config, const ServedModel& model, const std::stop_token& stop);

/// `config`, whose device has been chosen, with a method in place of auto.
Config with_default_drafter(Config config, const ServedModel& model);

}  // namespace baton
