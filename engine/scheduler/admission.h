// The first half of a plan: who has a seat and blocks.
#pragma once

#include "engine/scheduler/batching.h"
#include "engine/scheduler/capacity.h"

namespace baton {

/// Gives each running sequence blocks for its length. When they run out, the least urgent gives way.
void grow_running(Roster& roster);

/// Seats waiting sequences, most urgent first, until the next step has enough prompt rows or one does not
/// fit. Each gets blocks for all its tokens. Less urgent ones give way, but only if the policy allows it, and
/// that makes room enough.
void admit_waiting(Roster& roster, Intake intake);

}  // namespace baton
