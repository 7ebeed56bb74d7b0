// What is optional: GPUs, NCCL, RDMA and MPI.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <sstream>

#include "cache_manager/transfer/rdma_memory.h"
#include "cache_manager/transfer/rdma_nic.h"
#include "comm/gpu_collectives.h"
#include "common/address.h"
#include "common/errors.h"
#include "engine/executor/device_choice.h"
#include "kernels/open_device.h"
#include "kernels/plugin.h"
#include "launch/doctor/checks.h"

namespace baton::doctor {
namespace {

using enum Status;

constexpr int64_t kEnoughLockedBytes = int64_t{128} << 20;  // for full staging buffers on every link

bool has_entries(const char* folder) {
  std::error_code missing;
  return !std::filesystem::is_empty(folder, missing) && !missing;
}

std::string advice_without_gpus(const std::string& reason) {
  const auto mentions = [&reason](const char* words) { return reason.find(words) != std::string::npos; };
  if (mentions("CUDA_VISIBLE_DEVICES"))
    return "Unset CUDA_VISIBLE_DEVICES, and see that nvidia-smi lists a GPU.";
  if (mentions("plugin"))
    return "Install CUDA 13's runtime, cuBLAS and NCCL. If libbaton_cuda.so itself is missing, build with "
           "-DBATON_CUDA=REQUIRED.";
  return "Install an NVIDIA driver for CUDA 13 (580 or later), and start a container with --gpus all.";
}

Finding check_nccl(int gpus, int ranks) {
  if (BATON_CUDA_ENTRY(baton_cuda_make_collectives) == nullptr) {
    const Status status = ranks > 1 ? kProblem : gpus > 1 ? kWarning : kAbsent;
    return {"nccl", status, "the CUDA plugin was built without it, so a replica can use only one GPU",
            status == kAbsent ? "" : "Install NCCL with its headers (libnccl-dev), and build again."};
  }
  int version = 0;
  if (void* ask = find_in_cuda_plugin("ncclGetVersion")) reinterpret_cast<int (*)(int*)>(ask)(&version);
  return {.topic = "nccl",
          .text = fmt::format("version {}.{}.{} loads", version / 10000, version / 100 % 100, version % 100),
          .facts = Json::Object{{"version", version}}};
}

std::string find_on_path(const char* program) {
  const char* path = std::getenv("PATH");  // NOLINT(concurrency-mt-unsafe): there is no other thread
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (const auto file = std::filesystem::path(folder) / program; ::access(file.c_str(), X_OK) == 0)
      return file;
  }
  return "";
}

}  // namespace

Findings check_driver(const ServeCommand& server) {
  Config config = server.config;
  if (config.device.device == "cpu") return {{"gpus", kAbsent, "not looked for (--device cpu)"}};
  const bool requested = config.device.device == "cuda" || !config.device.device_ids.empty();
  const GpuSurvey survey = survey_gpus(config);
  if (survey.visible.empty()) {
    std::error_code unknown;
    const bool installed = std::filesystem::exists("/dev/nvidiactl", unknown) ||
                           survey.why_none.find("plugin") != std::string::npos;
    const Status status = requested ? kProblem : installed ? kWarning : kAbsent;
    return {{"gpus", status, survey.why_none, status == kAbsent ? "" : advice_without_gpus(survey.why_none),
             Json::Object{{"count", 0}}}};
  }
  const int count = static_cast<int>(survey.visible.size());
  Finding finding{
      .topic = "gpus", .text = fmt::format("{} visible", count), .facts = Json::Object{{"count", count}}};
  config.parallel.tensor_parallel_size = all_ranks(server);
  if (const std::optional<std::string> obstacle = find_obstacle(config, survey)) {
    return {with_fault(finding, requested ? kProblem : kWarning,
                       (requested ? "" : "the CPU would be used, since ") + *obstacle,
                       "Change that flag, choose GPUs with --device-ids, or give --device cpu."),
            check_nccl(count, 1)};
  }
  return {finding, check_nccl(count, server.config.parallel.tensor_parallel_size)};
}

Findings check_gpu(const ServeCommand& server, int ordinal) {
  const GpuInfo gpu = list_gpus().at(ordinal);
  Finding finding{.topic = fmt::format("gpu {}", ordinal),
                  .text = fmt::format("{}, sm_{}", gpu.name, gpu.capability),
                  .facts = Json::Object{{"name", gpu.name}, {"capability", gpu.capability}}};
  if (gpu.capability < kLeastGpuCapability) {
    return {with_fault(finding, kWarning, fmt::format("the kernels need sm_{} or later", kLeastGpuCapability),
                       "Leave it out of CUDA_VISIBLE_DEVICES.")};
  }
  Config config = server.config;
  config.device.device = "cuda";
  config.device.device_ids = {ordinal};
  const DeviceMemory memory = open_device(config, 0, 1).release()->own_memory().value();  // the process ends
  finding.text += fmt::format(": the kernels agree with the reference; {} of {} are free",
                              in_units(memory.free), in_units(memory.total));
  finding.facts.set("free_bytes", memory.free);
  finding.facts.set("own_bytes", memory.taken);
  finding.facts.set("total_bytes", memory.total);
  return {finding};
}

Findings check_rdma(const ServeCommand& server) {
  const SplitwiseConfig& splitwise = server.config.splitwise;
  const bool wanted = splitwise.enabled() && std::ranges::count(splitwise.protocols, "rdma") > 0;
  const bool needed = wanted && (splitwise.protocols.size() == 1 || !splitwise.rdma_device.empty());
  const std::vector<rdma::Port> ports = rdma::list_ports();
  if (ports.empty() && has_entries("/sys/class/infiniband")) {
    return {{"rdma", needed ? kProblem : kWarning, "the kernel has devices, but libibverbs finds none",
             "Install ibverbs-providers, and give a container /dev/infiniband."}};
  }
  if (ports.empty()) {
    return {{"rdma", needed ? kProblem : kAbsent,
             "there is no device; only prefill and decode on separate hosts gain from one",
             needed ? "Leave out --rdma-device, and add tcp to --cache-transfer-protocol." : ""}};
  }
  Json::Array listed;
  for (const rdma::Port& port : ports)
    listed.emplace_back(Json::Object{{"device", port.device},
                                     {"port", port.number},
                                     {"active", port.active},
                                     {"gigabits", port.gigabits}});
  Finding finding{.topic = "rdma",
                  .text = fmt::format("{} port(s)", ports.size()),
                  .facts = Json::Object{{"ports", listed}}};
  try {
    const rdma::Wishes wishes{.host = resolve_address(splitwise.host),
                              .devices = splitwise.rdma_device,
                              .gid_index = splitwise.rdma_gid_index};
    finding.text += "; rank 0 would use " + rdma::choose(ports, wishes).describe();
  } catch (const std::runtime_error& error) {
    return {with_fault(finding, needed ? kProblem : kWarning, error.what(),
                       "See what ibv_devinfo says, and set --rdma-device and --rdma-gid-index to match.")};
  }
  const uint64_t lockable = rdma::lockable_bytes();
  if (lockable >= kEnoughLockedBytes) return {finding};
  return {with_fault(
      finding, kWarning,
      fmt::format("only {} can be locked, so KV would travel in small pieces", in_units(lockable)),
      "Raise it: ulimit -l unlimited, systemd's LimitMEMLOCK=infinity, or docker run --ulimit memlock=-1.")};
}

Findings check_mpi() {
  void* plugin = nullptr;
  try {
    plugin = open_plugin("libbaton_mpi.so", RTLD_NOW | RTLD_GLOBAL, "the plugin");
  } catch (const InputError& error) {
    return {{"mpi", kAbsent, error.what(),
             "Only mpirun and srun need it. Install openmpi-bin; if libbaton_mpi.so itself is missing, build "
             "with libopenmpi-dev."}};
  }
  std::array<char, 8192> text{};  // MPICH's MPI_MAX_LIBRARY_VERSION_STRING, the largest
  int length = 0;
  if (void* ask = ::dlsym(plugin, "MPI_Get_library_version"))
    reinterpret_cast<int (*)(char*, int*)>(ask)(text.data(), &length);
  const std::string whole = text.data(), library = whole.substr(0, whole.find_first_of(",\n"));
  std::string launcher = find_on_path("mpirun");
  if (launcher.empty()) launcher = find_on_path("srun");
  Finding finding{
      .topic = "mpi",
      .text = library + " loads",
      .facts = Json::Object{{"library", library}, {"launcher", launcher.empty() ? Json() : launcher}}};
  if (launcher.empty())
    return {with_fault(finding, kAbsent, "neither mpirun nor srun is on the PATH",
                       "For a job on several hosts, install openmpi-bin.")};
  finding.text += ", and the launcher is " + launcher;
  return {finding};
}

}  // namespace baton::doctor
