// The processor, and what this process may use of the machine.
#include <fmt/core.h>
#include <sys/resource.h>

#include <cstdlib>
#include <fstream>
#include <set>

#include "common/host.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/path.h"
#include "launch/doctor/checks.h"

namespace baton::doctor {
namespace {

using enum Status;

constexpr int64_t kLeastMemory = int64_t{512} << 20;
constexpr rlim_t kEnoughFiles = 4096;

/// What follows "<key> :" on the first line that begins so.
std::string value_in(const char* file, std::string_view key) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with(key))
      return line.substr(std::min(line.find_first_not_of(" \t:", key.size()), line.size()));
  }
  return "";
}

rlimit limit_on(int resource) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  return limit;
}

Json as_fact(rlim_t limit) { return limit == RLIM_INFINITY ? Json() : Json(limit); }

Finding check_cores(const ServeCommand& server) {
  const Host host;
  const std::vector<Core> cores = host.cores();
  std::set<int> nodes;
  for (const Core& core : cores) nodes.insert(core.node);
  const int usable = host.usable_cores();
  Finding finding{
      .topic = "cores",
      .text = fmt::format("{} usable; the affinity mask has {} CPU(s) on {} core(s) of {} NUMA node(s)",
                          usable, host.cpus.size(), cores.size(), nodes.size()),
      .facts = Json::Object{
          {"usable", usable}, {"cores", cores.size()}, {"cpus", host.cpus.size()}, {"nodes", nodes.size()}}};
  if (usable < std::ssize(cores)) finding.text += ", and a cgroup's quota allows fewer";
  const int threads = std::max(server.config.device.threads.value_or(usable), all_ranks(server));
  if (threads <= usable) return finding;
  return with_fault(finding, kWarning, fmt::format("{} busy threads would take turns", threads),
                    "Lower --threads or the count of ranks, or give the process more cores.");
}

Finding check_memory() {
  const auto in_meminfo = [](std::string_view key) {
    return 1024 * std::strtoll(value_in("/proc/meminfo", key).c_str(), nullptr, 10);
  };
  const int64_t available = Host().available_memory(), total = in_meminfo("MemTotal");
  Finding finding{
      .topic = "memory",
      .text = fmt::format("{} available, of the machine's {}", in_units(available), in_units(total)),
      .facts = Json::Object{{"available_bytes", available}, {"total_bytes", total}}};
  const bool confined = available < in_meminfo("MemAvailable") / 10 * 9;  // it moves between two readings
  if (confined) finding.text += ", within a cgroup's limit";
  if (available >= kLeastMemory) return finding;
  return with_fault(finding, kWarning, "few models fit in that",
                    confined ? "Raise the container's memory limit." : "End other programs, or add memory.");
}

Finding check_huge_pages() {
  constexpr const char* kFile = "/sys/kernel/mm/transparent_hugepage/enabled";
  const std::string modes = value_in(kFile, "");  // "always [madvise] never"
  const size_t open = modes.find('[');
  if (open == std::string::npos) return {"huge pages", kAbsent, "the kernel shows no transparent huge pages"};
  const std::string mode = modes.substr(open + 1, modes.find(']') - open - 1);
  Finding finding{
      .topic = "huge pages", .text = "the mode is " + mode, .facts = Json::Object{{"mode", mode}}};
  if (mode != "never") return finding;
  return with_fault(finding, kWarning, "a CPU reads the weights a little more slowly",
                    fmt::format("As root on the host: echo madvise > {}", kFile));
}

/// The server raises its soft limit to the hard one.
Finding check_open_files() {
  const rlim_t most = limit_on(RLIMIT_NOFILE).rlim_max;
  Finding finding{.topic = "open files",
                  .text = fmt::format("up to {}", most),
                  .facts = Json::Object{{"limit", as_fact(most)}}};
  if (most >= kEnoughFiles) return finding;
  return with_fault(
      finding, kWarning, "each client's connection takes one",
      "Raise the hard limit: ulimit -n 65536, systemd's LimitNOFILE, or docker run --ulimit nofile=65536.");
}

/// Whether locked memory suffices is for the check of RDMA, its only user, to say.
Finding check_sizes() {
  const rlim_t locked = limit_on(RLIMIT_MEMLOCK).rlim_cur;
  Finding finding{.topic = "ulimit",
                  .text = locked == RLIM_INFINITY ? "locked memory has no limit"
                                                  : "locked memory is limited to " + in_units(locked),
                  .facts = Json::Object{{"memlock_bytes", as_fact(locked)}}};
  struct Limit {
    int resource;
    const char *key, *flag, *effect;
  };
  std::string flags;
  for (const Limit& one :
       {Limit{RLIMIT_AS, "address_space_bytes", "-v", "the KV pool's reservation and CUDA count against it"},
        Limit{RLIMIT_DATA, "data_bytes", "-d", "the weights and the KV pool count against it"},
        Limit{RLIMIT_FSIZE, "file_bytes", "-f", "shared memory and downloads count against it"}}) {
    const rlim_t most = limit_on(one.resource).rlim_cur;
    finding.facts.set(one.key, as_fact(most));
    if (most == RLIM_INFINITY) continue;
    flags += fmt::format(" {} unlimited", one.flag);
    finding = with_fault(finding, kWarning,
                         fmt::format("ulimit {} is {}, and {}", one.flag, in_units(most), one.effect),
                         "Before starting the server: ulimit" + flags);
  }
  return finding;
}

}  // namespace

Findings check_cpu(const ServeCommand& server) {
  const char* wish =
      std::getenv("BATON_CPU_PATH");  // NOLINT(concurrency-mt-unsafe): there is no other thread
  const std::string wanted = wish != nullptr ? wish : "";
  const std::vector<const cpu::Path*> paths = cpu::available_paths();
  std::vector<std::string_view> names;
  names.reserve(paths.size());
  for (const cpu::Path* path : paths) names.push_back(path->name);
  const std::string numerics = cpu::make_checked_device(paths, wanted, 1)->numerics();
  const std::string path = numerics.substr(numerics.find(' ') + 1),
                    name = value_in("/proc/cpuinfo", "model name");
  const Finding finding{
      .topic = "cpu",
      .text = fmt::format("{}the {} kernels agree with the reference", name.empty() ? "" : name + ": ", path),
      .facts =
          Json::Object{{"name", name}, {"path", path}, {"paths", Json::Array(names.begin(), names.end())}}};
  if (path != (wanted.empty() ? names.front() : wanted)) {
    return {with_fault(finding, kWarning, "faster ones do not",
                       "Report this as a bug, with the output of baton doctor --json and the server's log.")};
  }
  if (path != names.front()) {
    return {with_fault(finding, kWarning, fmt::format("BATON_CPU_PATH passes over {}", names.front()),
                       "Unset it, unless other machines must give the same bits.")};
  }
  if (!path.starts_with("portable") || server.config.device.device == "cuda") return {finding};
  return {with_fault(finding, kWarning, "without AVX2 they are several times slower",
                     "In a virtual machine, pass the host's CPU through, as QEMU's -cpu host does.")};
}

Findings check_limits(const ServeCommand& server) {
  return {check_cores(server), check_memory(), check_huge_pages(), check_open_files(), check_sizes()};
}

}  // namespace baton::doctor
