// An instance's side of its membership.
#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "common/futex.h"
#include "engine/http/transport/tls.h"
#include "launch/router/registration.h"

namespace baton::router {

/// Registers every second from a thread of its own, so the router may start later, restart, or drop the
/// instance for a while. It logs only what has changed since the last time.
class Registrar {
 public:
  /// Asked each time, since weights may change.
  using Instances = std::function<std::vector<Registration>()>;

  /// `router` may have a name for its host. Where an instance's host is a wildcard, it gives the address by
  /// which it reaches the router. It presents the first key and the certificate of `access`.
  Registrar(Address router, std::string cluster_key, const http::Access& access, Instances instances);
  /// Leaves the router, and waits half a second at most for that.
  ~Registrar();

  /// The instance will not leave. The router takes that for an end in good order, and would let a request
  /// that has caused the failure end many more.
  void fail() { failed_ = true; }

 private:
  void run(const std::stop_token& stop);
  /// Throws with the cause of a failure.
  void register_all(const std::stop_token& stop);
  Registration as_seen_from_router(Registration about) const;
  void post(const std::string& path, const Registration& about, Deadline deadline,
            const std::stop_token& stop) const;

  const Address router_;
  const std::string key_, api_key_;
  const std::optional<http::TlsContext> tls_;
  const Instances instances_;
  std::optional<Address> resolved_;  // the router's, at the last attempt
  bool failed_ = false;
  std::jthread thread_;
};

}  // namespace baton::router
