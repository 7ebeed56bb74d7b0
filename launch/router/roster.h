// The instances that a router knows, and the watch over their health.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/http/transport/server.h"
#include "launch/router/placement.h"
#include "launch/router/router_metrics.h"
#include "launch/router/upstream.h"

namespace baton::router {

/// Only the server's I/O thread may use it. An instance gets no requests from its first failed check until it
/// passes one, and is dropped after three in a row.
class Roster {
 public:
  static constexpr size_t kMaxInstances = 4096;
  static constexpr int kMaxFailedChecks = 3;

  enum class Trouble {
    kDoubtful,  // it has left or failed a check, so its open requests may be better off elsewhere
    kLost,      // they will not be answered
  };
  using TroubleHandler = std::function<void(const Instance&, Trouble, const std::string& cause)>;
  /// Gets why the instance was refused, or an empty string.
  using JoinHandler = std::function<void(const std::string& refusal)>;

  Roster(const Options& options, http::Server& server, Upstream& upstream, RouterMetrics& metrics,
         TroubleHandler on_trouble);

  const std::vector<InstancePtr>& instances() const { return instances_; }

  /// Takes the instance if its role suits the mode and it passes a check. It replaces one of the same name.
  void join(const Registration& about, JoinHandler done);
  /// Takes an instance that is part of this process, and so is never dropped.
  void adopt(const Registration& about);
  /// An instance that has taken its place meanwhile stays.
  void leave(const Registration& about);
  /// A request to it has failed, which counts as a failed check. It is checked again at once.
  void suspect(const InstancePtr& instance, const std::string& cause);

 private:
  struct Watch {
    int failures = 0;
    bool checking = false, permanent = false;
  };

  InstancePtr find(const Registration& about) const;
  std::string admit(const Registration& about);
  void add(const Registration& about, Watch watch);
  void remove(const InstancePtr& instance);
  void probe(const Address& address, std::function<void(const std::string& fault, bool ours)> done);
  void check(const InstancePtr& instance);
  void check_all_later();
  void set_health(const InstancePtr& instance, const std::string& fault);

  const Options& options_;
  http::Server& server_;
  Upstream& upstream_;
  RouterMetrics& metrics_;
  const TroubleHandler on_trouble_;
  std::vector<InstancePtr> instances_;
  std::map<InstancePtr, Watch> watches_;  // one for each instance
};

}  // namespace baton::router
