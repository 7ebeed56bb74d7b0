// What each Batching allows in one plan.
//
// kInflightFused seats a job as soon as it fits, and runs prompts and decodes together.
// kInflight seats likewise. While there are both prompts and decodes, they take turns at the steps.
// kStatic seats all that fit, and no other job until those have ended. Their decodes wait for their prompts.
#pragma once

#include "engine/scheduler/roster.h"

namespace baton {

/// Which of the waiting sequences may be seated.
struct Intake {
  bool new_jobs = true;   // false: only those of the running batch
  bool needs_row = true;  // only while the next step has a row for them
};

/// Which of the running sequences get rows.
struct RowMix {
  bool prompts = true, decodes = true;
};

class Batcher {
 public:
  static Intake intake(const Roster& roster);
  /// Call it once for each plan, after the admissions.
  RowMix next_mix(const Roster& roster);

 private:
  bool ran_prompts_ = false;
};

}  // namespace baton
