// The worker has a thread of its own, since it may be stuck when the job ends. The main thread starts and
// ends MPI, and tends the line in between. Nothing is destroyed: the process ends with _exit.
#include "launch/mpi/rank.h"

#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <future>
#include <thread>
#include <utility>

#include "common/errors.h"
#include "common/log.h"
#include "engine/executor/child_process.h"
#include "launch/mpi/joining.h"
#include "launch/mpi/launcher.h"
#include "worker/process/worker_main.h"

namespace baton::mpi {
namespace {

using namespace std::chrono_literals;

/// For the engine to end after a signal or a failure, and again for all ranks to leave MPI.
constexpr auto kPatience = 8s;

std::atomic<bool> asked_to_end = false;
std::atomic<int> terminations = 0;

/// Open MPI kills its ranks a second after its SIGTERM, which leaves no time for a drain.
void note_signal(int signal, siginfo_t* about, void* /*context*/) {
  if (signal == SIGINT || about->si_pid == ::getppid() || ++terminations > 1) asked_to_end = true;
}

void catch_stop_signals(bool caught) {
  struct sigaction action{};
  if (caught) {
    action.sa_sigaction = note_signal;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
  }
  ::sigaction(SIGINT, &action, nullptr);
  ::sigaction(SIGTERM, &action, nullptr);
}

[[noreturn]] void fail(std::string_view reason) {
  log::error("{}", reason);
  ::_exit(1);
}

void fail_later(const char* reason) {
  std::thread([reason] {
    std::this_thread::sleep_for(kPatience);
    fail(reason);
  }).detach();
}

/// Ready once the engine has ended well. If it has not, it has said why, and the process ends.
std::future<void> watch_engine(pid_t pid) {
  return std::async(std::launch::async, [pid] {
    int status = 0;
    while (::waitpid(pid, &status, 0) < 0) BATON_CHECK(errno == EINTR);
    if (WIFSIGNALED(status)) fail(fmt::format("the engine (process {}) {}", pid, describe_ending(status)));
    if (WEXITSTATUS(status) != 0) ::_exit(WEXITSTATUS(status));
    fail_later("the engine has ended, but not all ranks");
  });
}

World& start_mpi(int rank) {
  const std::optional<Launch> launch = find_launch();
  if (!launch) reject("'baton worker' is started by 'baton serve', and cannot be run by hand");
  World& world =
      *reinterpret_cast<decltype(&baton_mpi_start)>(::dlsym(open_mpi_plugin(), "baton_mpi_start"))();
  check_same_job({rank, launch->size}, world);
  return world;
}

/// A launcher signals all ranks. They go on working while the engine drains, or ends its requests.
void work(Membership& member, const std::optional<EngineProcess>& engine, int rank,
          const RunnerFactory& make_runner) {
  catch_stop_signals(true);
  std::thread([&member, &make_runner, rank] {
    serve_engine(
        *member.line, rank, [&member](const Config&) { return std::move(member.collectives); }, make_runner);
    fail_later("this rank has failed, and the job has not ended");
  }).detach();
  for (bool draining = false; member.line->tend();) {
    // Queued, so that the engine does not count it on top of one that has reached it directly.
    if (engine && terminations > 0 && !std::exchange(draining, true)) ::sigqueue(engine->pid, SIGTERM, {});
    if (!asked_to_end.exchange(false)) continue;
    if (engine) ::kill(engine->pid, SIGINT);
    fail_later("this rank was asked to end, and the job has not ended");
  }
  catch_stop_signals(false);
}

}  // namespace

void run_rank(int rank, std::optional<EngineProcess> engine, const RunnerFactory& make_runner) {
  ::prctl(PR_SET_NAME, "baton");  // it would be "exe"
  std::signal(SIGPIPE, SIG_IGN);
  log::set_up(fmt::format("rank {}", rank), log::Level::kInfo);
  const std::future<void> engine_ended = engine ? watch_engine(engine->pid) : std::future<void>();
  try {
    World& world = start_mpi(rank);
    std::optional<Membership> member = join_job(world, engine ? &engine->line : nullptr);
    if (member) work(*member, engine, rank, make_runner);
    fail_later("the engine has let go of this rank, and the job has not ended");
    if (engine) engine_ended.wait();
    if (member) world.finish();
    ::_exit(0);
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

}  // namespace baton::mpi
