// The second half of a plan: how a step's rows are shared among the running sequences.
#pragma once

#include "engine/scheduler/batching.h"

namespace baton {

/// Adds runs, and the admissions that they need, to the roster's next step. Every decode gets its row;
/// prompts come next, most urgent first; drafts get the rows and blocks that are left. The step's rows of
/// logits are given out in the same order. Requires that each running sequence has blocks for its length.
void add_runs(Roster& roster, RowMix mix);

/// How many of the positions [start, end) are prompt rows whose logits the sequence owes. They are the last.
int prompt_logit_rows(const Sequence& sequence, int start, int end);

}  // namespace baton
