#include "common/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>
#include <string>

#include "common/errors.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

Words split(const std::string& text, char separator) {
  Words words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, separator);) {
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

bool contains(const Words& words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

/// None when the file is missing: most of these files exist only on some kernels.
Words read_lines(const fs::path& file) {
  Words lines;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

/// Nothing for "max" and -1, which stand for no limit.
std::optional<int64_t> to_amount(const std::string& word) {
  int64_t value = 0;
  if (std::from_chars(word.data(), word.data() + word.size(), value).ec != std::errc() || value < 0)
    return {};
  return value;
}

/// The amount that is word `index` of the file's first line.
std::optional<int64_t> read_amount(const fs::path& file, size_t index = 0) {
  const Words lines = read_lines(file);
  const Words words = lines.empty() ? Words() : split(lines[0], ' ');
  return index < words.size() ? to_amount(words[index]) : std::nullopt;
}

/// The amount on the line "<key> <amount>".
std::optional<int64_t> find_amount(const Words& lines, std::string_view key) {
  for (const std::string& line : lines) {
    const Words words = split(line, ' ');
    if (words.size() >= 2 && words[0] == key) return to_amount(words[1]);
  }
  return {};
}

/// mountinfo writes a space or a backslash in a path as three octal digits: "\040".
fs::path unescape_path(const std::string& word) {
  std::string path;
  for (size_t i = 0; i < word.size(); ++i) {
    int byte = static_cast<unsigned char>(word[i]);
    if (byte == '\\' && i + 3 < word.size()) {
      std::from_chars(&word[i + 1], &word[i + 4], byte, 8);
      i += 3;
    }
    path += static_cast<char>(byte);
  }
  return path;
}

/// Our cgroup in the version 1 hierarchy of `controller`, or for "" in the version 2 hierarchy.
std::optional<fs::path> own_cgroup(const fs::path& root, std::string_view controller) {
  for (const std::string& line : read_lines(root / "proc/self/cgroup")) {  // "4:cpu,cpuacct:/a/b"
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const Words controllers = split(line.substr(first + 1, second - first - 1), ',');
    if (controller.empty() ? controllers.empty() : contains(controllers, controller))
      return line.substr(second + 1);
  }
  return {};
}

/// The folders of our cgroup and of its visible ancestors, in both versions. A limit in any of them binds us.
std::vector<fs::path> cgroup_folders(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  for (const std::string& line : read_lines(root / "proc/self/mountinfo")) {
    // "37 36 0:33 <cgroup shown> <mount point> rw ... - <type> <source> <options>"
    const Words words = split(line, ' ');
    const auto dash = std::ranges::find(words, "-");
    if (dash - words.begin() < 5 || words.end() - dash < 4) continue;
    const bool version2 = dash[1] == "cgroup2";
    if (!version2 && !(dash[1] == "cgroup" && contains(split(dash[3], ','), controller))) continue;
    const std::optional<fs::path> own = own_cgroup(root, version2 ? "" : controller);
    if (!own) continue;
    // A container's mount often shows only a subtree, and a mount of some other subtree says nothing about
    // us.
    const fs::path below = own->lexically_relative(unescape_path(words[3]));
    if (below.empty() || *below.begin() == "..") continue;
    folders.push_back(root / unescape_path(words[4]).relative_path());
    for (const fs::path& name : below) {
      if (name != ".") folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

/// A CPU's folder holds a link named after its node, unless the kernel knows nothing of nodes.
int node_of(const fs::path& cpu_folder) {
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(cpu_folder, missing)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("node")) return static_cast<int>(to_amount(name.substr(4)).value_or(0));
  }
  return 0;
}

/// Rounded down: a thread that is throttled holds up all the others at their next barrier.
std::optional<int64_t> quota_cores(const fs::path& cgroup) {
  auto quota = read_amount(cgroup / "cpu.max"), period = read_amount(cgroup / "cpu.max", 1);
  if (!period) {
    quota = read_amount(cgroup / "cpu.cfs_quota_us");
    period = read_amount(cgroup / "cpu.cfs_period_us");
  }
  if (!quota || period.value_or(0) == 0) return {};
  return *quota / *period;
}

std::optional<int64_t> memory_left(const fs::path& cgroup) {
  const Words stat = read_lines(cgroup / "memory.stat");
  std::optional<int64_t> limit;
  // The last is how version 1 tells of a limit on an ancestor that the mount does not show.
  for (const auto bound :
       {read_amount(cgroup / "memory.max"), read_amount(cgroup / "memory.high"),
        read_amount(cgroup / "memory.limit_in_bytes"), find_amount(stat, "hierarchical_memory_limit")}) {
    if (bound && (!limit || *bound < *limit)) limit = bound;
  }
  if (!limit) return {};
  const std::optional<int64_t> version2_usage = read_amount(cgroup / "memory.current");
  int64_t held = version2_usage ? *version2_usage : read_amount(cgroup / "memory.usage_in_bytes").value_or(0);
  // Cached files can be dropped. Shared memory cannot, and is not on these two lists.
  for (const std::string key : {"active_file", "inactive_file"}) {
    held -= find_amount(stat, version2_usage ? key : "total_" + key).value_or(0);
  }
  return *limit - std::clamp<int64_t>(held, 0, *limit);
}

}  // namespace

std::vector<int> allowed_cpus() {
  std::vector<cpu_set_t> mask(16);  // one holds 1024 CPUs, and a kernel may be built for more
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (::sched_getaffinity(0, bytes, mask.data()) != 0) throw_errno("cannot read the CPU affinity mask");
  std::vector<int> cpus;
  for (size_t cpu = 0; cpu < bytes * 8; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes, mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

std::vector<Core> Host::cores() const {
  std::vector<Core> found;
  std::map<std::string, size_t> by_siblings;  // the hyperthreads of one core list the same ones
  for (const int cpu : cpus) {
    const fs::path folder = root / fmt::format("sys/devices/system/cpu/cpu{}", cpu);
    const Words siblings = read_lines(folder / "topology/thread_siblings_list");
    const auto [entry, is_new] =
        by_siblings.emplace(siblings.empty() ? std::to_string(cpu) : siblings[0], found.size());
    if (is_new) found.push_back({.node = node_of(folder)});
    found[entry->second].cpus.push_back(cpu);
  }
  std::ranges::sort(found, {}, [](const Core& core) { return std::pair(core.node, core.cpus.front()); });
  return found;
}

int Host::usable_cores() const {
  int64_t count = std::ssize(cores());
  for (const fs::path& cgroup : cgroup_folders(root, "cpu")) {
    count = std::min(count, quota_cores(cgroup).value_or(count));
  }
  return std::max(1, static_cast<int>(count));
}

int64_t Host::available_memory() const {
  const std::optional<int64_t> kibibytes = find_amount(read_lines(root / "proc/meminfo"), "MemAvailable:");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : ::sysconf(_SC_AVPHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  for (const fs::path& cgroup : cgroup_folders(root, "memory")) {
    bytes = std::min(bytes, memory_left(cgroup).value_or(bytes));
  }
  return bytes;
}

}  // namespace baton
