// Brings the hidden states that a step asks for from the device, and keeps the sums that mean pooling needs.
#pragma once

#include <span>

#include "worker/batch.h"

namespace baton {

/// Fills RunOutput::hidden from the wanted rows in `hidden`. A sum takes its rows in the order of their
/// positions, in double, so where the runs were cut does not enter it.
void return_hidden_states(const Tensor& hidden, std::span<const HiddenRow> rows, std::span<const Run> runs,
                          std::span<WorkerSequence* const> sequences, std::span<RunOutput> outputs);

}  // namespace baton
