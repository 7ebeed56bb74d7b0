// Compiles grammars in a process of its own, which can be killed and whose crash harms nobody.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "comm/control_socket.h"
#include "engine/guidance/constraint.h"

namespace baton {

inline constexpr size_t kMaxCompiledBytes = size_t{64} << 20;
inline constexpr size_t kMaxCompilerBytes = size_t{1} << 30;  // of memory, beyond what it starts with

/// One thread at a time may use it. The process ends with this object, or with ours.
class CompilerProcess {
 public:
  /// Runs `program` as "baton grammar". Throws std::system_error.
  CompilerProcess(const std::string& program, const std::vector<std::string>& vocabulary);
  CompilerProcess(const CompilerProcess&) = delete;
  CompilerProcess& operator=(const CompilerProcess&) = delete;
  ~CompilerProcess();

  /// As GrammarBackend::compile, for the JSON `text`. Throws InputError too when a limit is passed. It calls
  /// `meanwhile` a few times a second, which may throw.
  std::string compile(Constraint::Kind kind, const std::string& text, bool any_whitespace,
                      std::chrono::duration<double> limit, const std::function<void()>& meanwhile);
  /// Whether it can take another grammar.
  bool usable() const { return idle_ && !socket_.peer_closed(); }

 private:
  CompilerProcess(const std::string& program, std::pair<ControlSocket, ControlSocket> ends);

  /// Nothing at the deadline, or if the process is gone.
  std::optional<ControlSocket::Message> await(Deadline deadline,
                                              const std::function<void()>& meanwhile) const;

  ControlSocket socket_;
  pid_t pid_;
  bool ready_ = false;  // it has read the vocabulary
  bool idle_ = true;
};

/// The main function of that process.
int run_compiler_process();

}  // namespace baton
