#include "launch/mpi/launcher.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "common/errors.h"
#include "kernels/plugin.h"
#include "launch/flag_values.h"

namespace baton::mpi {
namespace {

/// The process id stays, and with it the launcher's hold on the rank.
[[noreturn]] void become_rank(int rank, const std::vector<std::string>& more) {
  const std::string number = std::to_string(rank);
  std::vector<const char*> arguments{"baton", "worker", "--rank", number.c_str(), "--launched"};
  for (const std::string& argument : more) arguments.push_back(argument.c_str());
  arguments.push_back(nullptr);
  ::execv("/proc/self/exe", const_cast<char**>(arguments.data()));
  throw_errno("cannot start rank " + number);
}

}  // namespace

std::optional<Launch> find_launch(const std::function<const char*(const char*)>& variable) {
  struct Convention {
    const char *rank, *size;
    int least_size;
  };
  for (const auto [rank, size, least_size] :
       {Convention{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", 1},
        Convention{"PMIX_RANK", "SLURM_STEP_NUM_TASKS", 2}, Convention{"PMI_RANK", "PMI_SIZE", 2}}) {
    if (variable(rank) == nullptr || variable(size) == nullptr) continue;
    Launch launch;
    read_flag(rank, variable(rank), launch.rank);
    read_flag(size, variable(size), launch.size);
    if (launch.rank < 0 || launch.rank >= launch.size)
      reject("{} is {} and {} is {}; expected a rank below the size", rank, launch.rank, size, launch.size);
    if (launch.size >= least_size) return launch;
  }
  return std::nullopt;
}

std::optional<Launch> find_launch() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): it is read before there are threads
  return find_launch([](const char* name) { return std::getenv(name); });
}

void* open_mpi_plugin(const std::filesystem::path& folder) {
  // Global, because MPI's own components look for its symbols.
  return open_plugin((folder / "libbaton_mpi.so").c_str(), RTLD_NOW | RTLD_GLOBAL,
                     "a launcher started this as a rank, but the MPI plugin, which is built where CMake "
                     "finds MPI (on Debian, libopenmpi-dev),");
}

void check_same_job(const Launch& launch, const ProcessGroup& world) {
  if (world.rank() == launch.rank && world.size() == launch.size) return;
  reject(
      "the launcher started rank {} of {}, but MPI knows it as rank {} of {}; use the mpirun of the MPI that "
      "baton was built with, or srun --mpi=pmix",
      launch.rank, launch.size, world.rank(), world.size());
}

std::vector<std::string> gather_texts(ProcessGroup& ranks, std::string_view own,
                                      std::chrono::milliseconds limit) {
  std::vector<size_t> sizes(ranks.size());
  sizes[ranks.rank()] = own.size();
  ranks.all_gather(reinterpret_cast<std::byte*>(sizes.data()), std::vector(sizes.size(), sizeof(size_t)),
                   limit);
  std::string joined(std::reduce(sizes.begin(), sizes.end()), '\0');
  own.copy(joined.data() + std::reduce(sizes.begin(), sizes.begin() + ranks.rank()), own.size());
  ranks.all_gather(reinterpret_cast<std::byte*>(joined.data()), sizes, limit);
  std::vector<std::string> texts;
  texts.reserve(sizes.size());
  for (size_t at = 0; const size_t size : sizes)
    texts.push_back(joined.substr(std::exchange(at, at + size), size));
  return texts;
}

ControlSocket fork_engine_and_become_rank(const Launch& launch) {
  if (launch.rank != 0) become_rank(launch.rank, {});
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, rank 0 could not learn how the engine ended
  auto [engines_end, ranks_end] = ControlSocket::make_pair();
  const pid_t engine = ::fork();
  if (engine < 0) throw_errno("cannot start the engine");
  if (engine == 0) return std::move(engines_end);
  ::fcntl(ranks_end.descriptor(), F_SETFD, 0);
  become_rank(
      0, {"--engine-pid", std::to_string(engine), "--engine-line", std::to_string(ranks_end.descriptor())});
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (::gethostname(name.data(), name.size() - 1) != 0) throw_errno("cannot read the host's name");
  return name.data();
}

}  // namespace baton::mpi
