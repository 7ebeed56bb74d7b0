// Seeded lives of small fleets: tiny pools, shared prompts, forks, priorities, aborts and whatever goes
// wrong.
#pragma once

#include "tests/engine/transfer/instance.h"

namespace baton::test {

enum class Climate {
  kCalm,    // nothing is lost and nobody dies, though prefill's queue may be many timeouts long
  kStormy,  // bad weather; instances die, come back and start over; and workers are replaced
};

/// Starts instances in an empty fleet, and plans what will happen to them. Fleet::finish plays it.
void plan_scenario(Fleet& fleet, Climate climate);

}  // namespace baton::test
