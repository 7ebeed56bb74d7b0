// `baton batch`: a file of requests in OpenAI's batch format becomes a file of results.
#pragma once

#include "launch/batch/options.h"
#include "launch/client/server.h"

namespace baton::batch {

/// Progress and a summary go to standard error. `serve` is run as client::Server says, if any request is
/// left. Returns the exit status: 0, 3 if some lines have failed, or 128 plus the signal that has stopped it.
/// Throws InputError for a file that will not do, and std::runtime_error when it cannot go on.
int run_batch(const Options& options, const client::Serve& serve);

}  // namespace baton::batch
