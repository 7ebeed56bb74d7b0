// How two processes of one host and one user get a ControlSocket when neither started the other.
#pragma once

#include <optional>
#include <string>

#include "comm/control_socket.h"

namespace baton {

/// Listens at a new, random name in the abstract namespace, so it leaves no file. Anyone on the host can see
/// that name, so both ends check the other's user.
class LocalListener {
 public:
  LocalListener();

  const std::string& name() const { return name_; }
  /// The next caller of our user, of those who have called already. It does not wait.
  std::optional<ControlSocket> accept() const;

 private:
  std::string name_;
  FileDescriptor socket_;
};

/// Does not wait to be accepted. Throws std::runtime_error, in which the listener is called `who`.
ControlSocket call_local_listener(const std::string& name, const std::string& who);

}  // namespace baton
