#include "worker/process/worker_main.h"

#include <sys/prctl.h>
#include <sys/socket.h>

#include <csignal>

#include "comm/shm_collectives.h"
#include "common/errors.h"
#include "common/observation.h"
#include "kernels/plugin.h"
#include "worker/process/local_line.h"

namespace baton {
namespace {

ControlSocket inherited_socket() {
  int type = 0;
  socklen_t size = sizeof type;
  if (::getsockopt(kControlDescriptor, SOL_SOCKET, SO_TYPE, &type, &size) != 0 || type != SOCK_SEQPACKET) {
    reject("'baton worker' is started by 'baton serve', and cannot be run by hand");
  }
  return ControlSocket(FileDescriptor(kControlDescriptor));
}

void tie_life_to_engine() {
  // The kernel's signal ends a worker that is stopped or hung too, which no thread of ours could.
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0) throw_errno("cannot ask to end with the engine");
  ::prctl(PR_SET_NAME, "baton");  // it would be "exe" when started as /proc/self/exe
  // Ctrl-C and systemd's SIGTERM reach the whole group, and are the engine's to handle: it needs us while it
  // drains. The executor starts us with both blocked, so there is no moment at which they kill.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
}

void observe_rank(int rank, const Config& config) {
  const std::string name = fmt::format("rank {}", rank);
  set_up_log(name, config);
  try {
    set_up_timeline(name, config);
  } catch (const InputError& error) {  // the engine could open it, perhaps on another host
    log::warning("{}; this rank records nothing", error.what());
  }
}

[[noreturn]] void work(EngineLine& line, int rank, const CollectivesFactory& join_ranks,
                       const RunnerFactory& make_runner) {
  const WorkerSetup sent = line.await_setup();
  const RunnerSetup setup{.config = Config::from_json(Json::parse(sent.config)),
                          .folder = sent.folder,
                          .sampled_vocabulary = sent.sampled_vocabulary,
                          .threads = sent.threads,
                          .memory_budget = sent.memory_budget,
                          .cores = sent.cores,
                          .host = sent.host};
  observe_rank(rank, setup.config);
  Worker worker(setup, line, join_ranks(setup.config), make_runner);
  line.report(worker.load());
  const auto [blocks, epoch] = line.await_cache_order();
  const auto report_transfer = [&line](TransferReport transfer) {
    transfer.error.resize(std::min(transfer.error.size(), ControlSocket::kMaxBytes / 2));
    line.report(std::move(transfer));
  };
  line.report(WorkerReady{blocks, worker.initialize_cache(blocks, epoch, report_transfer)});
  while (true) worker.run_step();
}

}  // namespace

void serve_engine(EngineLine& line, int rank, const CollectivesFactory& join_ranks,
                  const RunnerFactory& make_runner) {
  try {
    work(line, rank, join_ranks, make_runner);
  } catch (const std::exception& error) {
    line.report(WorkerError{.message = std::string(error.what()).substr(0, ControlSocket::kMaxBytes / 2),
                            .bad_input = dynamic_cast<const InputError*>(&error) != nullptr});
  }
}

int run_worker_process(int rank, const RunnerFactory& make_runner) {
  inherit_cuda_plugin();
  LocalLine line(inherited_socket(), rank);
  tie_life_to_engine();
  const auto join_ranks = [&](const Config& config) {
    return make_shm_collectives(line.exchange(), rank, config.parallel.tensor_parallel_size,
                                config.parallel.peer_timeout());
  };
  serve_engine(line, rank, join_ranks, make_runner);
  return 1;
}

}  // namespace baton
