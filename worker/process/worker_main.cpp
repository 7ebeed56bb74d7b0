#include "worker/process/worker_main.h"

#include <sys/prctl.h>
#include <sys/socket.h>

#include <csignal>

#include "comm/control_socket.h"
#include "common/errors.h"
#include "common/log.h"
#include "worker/process/control.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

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
  // Ctrl-C reaches the whole process group, and is the engine's to handle. The executor starts us with it
  // blocked, so there is no moment at which it kills.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
}

/// The next order may wait for the slowest rank's load, which the engine watches.
ControlSocket::Message await_order(const ControlSocket& control) {
  std::optional<ControlSocket::Message> order;
  while (!order) {
    // This also covers an engine that died before we had asked to end with it.
    if (control.peer_closed()) throw std::runtime_error("the engine is gone");
    order = control.receive(Clock::now() + 1h);
  }
  return std::move(*order);
}

/// Any thread may call it. The engine has a thread that does nothing but read these.
void report(const ControlSocket& control, const WorkerReport& report) {
  control.send(wire::encode(report), {}, Clock::now() + 1h);
}

Worker set_up_worker(int rank, ControlSocket::Message order, const RunnerFactory& make_runner) {
  const auto sent = wire::decode<WorkerSetup>(order.bytes);
  const RunnerSetup setup{.config = Config::from_json(Json::parse(sent.config)),
                          .folder = sent.folder,
                          .sampled_vocabulary = sent.sampled_vocabulary,
                          .threads = sent.threads,
                          .memory_budget = sent.memory_budget,
                          .cores = sent.cores};
  log::set_up(fmt::format("rank {}", rank), log::parse_level(setup.config.log_level));
  if (order.descriptors.size() != kSharedRegions)
    throw std::runtime_error("the shared memory did not arrive");
  const auto map = [&](SharedRegion region) { return SharedMemory(std::move(order.descriptors[region])); };
  return {rank, setup,
          WorkerLinks{.queue = EngineWorkerQueue::attach(map(kQueueRegion), rank),
                      .progress = IPCSignal(map(kProgressRegion)),
                      .exchange = map(kExchangeRegion)},
          make_runner};
}

[[noreturn]] void serve_engine(int rank, const ControlSocket& control, const RunnerFactory& make_runner) {
  tie_life_to_engine();
  Worker worker = set_up_worker(rank, await_order(control), make_runner);
  report(control, worker.load());
  const auto [blocks, epoch] = wire::decode<CacheOrder>(await_order(control).bytes);
  const auto report_transfer = [&control](TransferReport transfer) {
    transfer.error.resize(std::min(transfer.error.size(), ControlSocket::kMaxBytes / 2));
    report(control, std::move(transfer));
  };
  report(control, WorkerReady{blocks, worker.initialize_cache(blocks, epoch, report_transfer)});
  while (true) worker.run_step();
}

}  // namespace

int run_worker_process(int rank, const RunnerFactory& make_runner) {
  const ControlSocket control = inherited_socket();
  try {
    serve_engine(rank, control, make_runner);
  } catch (const std::exception& error) {
    report(control, WorkerError{.message = std::string(error.what()).substr(0, ControlSocket::kMaxBytes / 2),
                                .bad_input = dynamic_cast<const InputError*>(&error) != nullptr});
  }
  return 1;
}

}  // namespace baton
