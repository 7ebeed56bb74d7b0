// `baton doctor`: what the machine offers, and what stands in the way of serving on it.
#pragma once

#include "launch/command_line.h"

namespace baton::doctor {

/// Prints the findings to standard output. Returns the exit status: 1 if any is a problem. It forks, so there
/// must be no other thread.
int run_doctor(const DoctorCommand& command);

}  // namespace baton::doctor
