// The life of a worker process, from the executor's spawn to its end.
#pragma once

#include "worker/process/worker.h"

namespace baton {

using CollectivesFactory = std::function<std::unique_ptr<Collectives>(const Config&)>;

/// Loads the model and runs steps. It returns only after an error, which it has told the engine. `rank` is
/// for the log, and `join_ranks` is called once the setup has come.
void serve_engine(EngineLine& line, int rank, const CollectivesFactory& join_ranks,
                  const RunnerFactory& make_runner);

/// Takes over the process, and serves the engine at the other end of kControlDescriptor until it is killed.
/// After an error it tells the engine, which tells the user, and returns the exit status.
/// Throws InputError if no executor started this process.
int run_worker_process(int rank, const RunnerFactory& make_runner);

}  // namespace baton
