#include "common/placement.h"

#include <fmt/format.h>
#include <linux/mempolicy.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace baton {
namespace {

/// A set of CPUs or of nodes, as system calls take it.
class Mask {
 public:
  explicit Mask(std::span<const int> members) : words_(std::ranges::max(members) / kWordBits + 1) {
    for (const int member : members) words_[member / kWordBits] |= 1UL << member % kWordBits;
  }

  const cpu_set_t* data() const { return reinterpret_cast<const cpu_set_t*>(words_.data()); }
  size_t bytes() const { return words_.size() * kWordBits / 8; }

 private:
  static constexpr int kWordBits = 8 * sizeof(unsigned long);
  std::vector<unsigned long> words_;
};

/// Containers often forbid these calls. A page then comes from the node of the thread that touches it first,
/// which for a rank on one node is the same.
void take_memory_from(std::span<const int> nodes) {
  int policy = MPOL_DEFAULT;
  if (::syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0 || policy != MPOL_DEFAULT) return;
  const Mask mask(nodes);
  // Preferred, not bound: a full node borrows from another, and the process is not killed.
  ::syscall(SYS_set_mempolicy, nodes.size() == 1 ? MPOL_PREFERRED : MPOL_INTERLEAVE, mask.data(),
            mask.bytes() * 8 + 1);
}

void start_new_threads_on(std::span<const int> cpus) {
  pthread_attr_t defaults;
  if (::pthread_getattr_default_np(&defaults) != 0) return;
  const Mask mask(cpus);
  ::pthread_attr_setaffinity_np(&defaults, mask.bytes(), mask.data());
  ::pthread_setattr_default_np(&defaults);
  ::pthread_attr_destroy(&defaults);
}

}  // namespace

std::string list_of_cpus(const std::set<int>& numbers) {
  std::vector<std::string> runs;
  for (const int first : numbers) {
    if (numbers.contains(first - 1)) continue;
    int last = first;
    while (numbers.contains(last + 1)) ++last;
    runs.push_back(last == first ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return fmt::format("{}", fmt::join(runs, ","));
}

std::vector<std::vector<int>> place_ranks(std::span<const Core> cores, std::span<const int> threads) {
  std::vector<std::vector<int>> placed(threads.size());
  if (std::reduce(threads.begin(), threads.end()) == std::ssize(cores)) {
    auto next = cores.begin();
    for (size_t rank = 0; rank < threads.size(); ++rank) {
      for (int thread = 0; thread < threads[rank]; ++thread) placed[rank].push_back(next++->cpus.front());
    }
    return placed;
  }

  std::map<int, std::vector<const Core*>> nodes;
  for (const Core& core : cores) nodes[core.node].push_back(&core);
  if (nodes.size() < 2 || threads.size() % nodes.size() != 0) return placed;
  const size_t ranks_per_node = threads.size() / nodes.size();
  size_t rank = 0;
  for (const auto& [node, members] : nodes) {
    int64_t room = 0;
    for (const Core* core : members) room += std::ssize(core->cpus);
    for (const size_t end = rank + ranks_per_node; rank < end; ++rank) {
      for (const Core* core : members) placed[rank].push_back(core->cpus.front());
      room -= threads[rank];
    }
    if (room < 0) return std::vector<std::vector<int>>(threads.size());
  }
  return placed;
}

Seating seat_threads(std::span<const Core> cores, std::span<const int> given, int threads) {
  Seating seating;
  std::set<int> nodes;
  std::vector<int> cpus;
  for (const Core& core : cores) {
    if (std::ranges::find_first_of(core.cpus, given) == core.cpus.end()) continue;
    // All hyperthreads of the core, so that a thread can step aside when its own is taken.
    seating.compute.push_back(core.cpus);
    cpus.insert(cpus.end(), core.cpus.begin(), core.cpus.end());
    nodes.insert(core.node);
  }
  if (cpus.empty()) return {};
  if (std::ssize(seating.compute) != threads) seating.compute.assign(threads, cpus);
  for (const Core& core : cores) {
    if (nodes.contains(core.node))
      seating.others.insert(seating.others.end(), core.cpus.begin(), core.cpus.end());
  }
  if (cores.front().node != cores.back().node) seating.nodes.assign(nodes.begin(), nodes.end());
  return seating;
}

std::string Seating::describe() const {
  if (compute.empty()) return "compute threads are not pinned";
  std::set<int> cpus;
  for (const std::vector<int>& seat : compute) cpus.insert(seat.begin(), seat.end());
  const bool shared = compute.size() > 1 && compute[0] == compute[1];
  std::string text =
      fmt::format("compute threads {} CPUs {}", shared ? "share" : "are pinned to", list_of_cpus(cpus));
  if (nodes.size() == 1) text += fmt::format(", with memory on node {}", nodes.front());
  if (nodes.size() > 1) {
    text += fmt::format(", with memory spread over nodes {}; a rank for each node would read only its own",
                        fmt::join(nodes, ","));
  }
  return text;
}

void settle(const Seating& seating) {
  if (!seating.others.empty()) start_new_threads_on(seating.others);
  if (!seating.nodes.empty()) take_memory_from(seating.nodes);
}

void keep_to(std::span<const int> cpus) {
  const Mask mask(cpus);
  ::sched_setaffinity(0, mask.bytes(), mask.data());
}

}  // namespace baton
