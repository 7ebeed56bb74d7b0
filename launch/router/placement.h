// Which instances get a request, as a function of plain data.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "launch/router/options.h"
#include "launch/router/prefix_index.h"
#include "launch/router/registration.h"

namespace baton::router {

struct Instance {
  explicit Instance(Registration registration);

  Registration about;  // only its numerics id and `paused` ever change
  PrefixIndex prefixes;
  bool healthy = true;
  bool left = false;       // in good order
  int load = 0;            // prompts that it is answering; for a prefill instance, those with no token yet
  uint64_t placed = 0;     // prompts so far
  uint64_t last_turn = 0;  // the number of the last one, among all instances' prompts
};

using InstancePtr = std::shared_ptr<Instance>;

int count_healthy(std::span<const InstancePtr> instances, Role role);

struct Placement {
  InstancePtr server;        // mixed or decode; null if there is none
  InstancePtr prefill;       // null without one
  size_t matched_bytes = 0;  // of the prompt, in the server's index

  /// Whether the two are known to compute different bits.
  bool crosses_numerics() const;
};

class Placer {
 public:
  Placer(Policy policy, bool splitwise) : policy_(policy), splitwise_(splitwise) {}

  Role server_role() const { return splitwise_ ? Role::kDecode : Role::kMixed; }

  /// Chooses among the healthy instances that are not in `tried`. A request with no prompt needs no prefill.
  Placement choose(std::span<const InstancePtr> instances, const PromptKey* prompt,
                   std::span<const InstancePtr> tried = {}) const;
  /// The same for a request whose last tokens came from `author`. It prefers an instance that can go on from
  /// there, and among those one that computes the same bits. If the reply has `begun`, no other will do.
  Placement choose_heir(std::span<const InstancePtr> instances, const PromptKey& prompt,
                        std::span<const InstancePtr> tried, const Instance& author, bool begun) const;
  /// Notes that the prompt went there. The caller takes it off each one's `load` again.
  void record(const Placement& placement, const PromptKey& prompt);

 private:
  double cost(const Instance& instance, const PromptKey& prompt) const;

  const Policy policy_;
  const bool splitwise_;
  uint64_t turns_ = 0;
};

}  // namespace baton::router
