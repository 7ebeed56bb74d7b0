// The routes of --dynamic-load-weight, with FastDeploy's paths and replies, and vLLM's other paths for them.
#pragma once

#include "engine/http/transport/routes.h"
#include "engine/http/transport/work_pool.h"

namespace baton {

class WeightControl;

class ControlRoutes {
 public:
  /// `control` must outlive it. Close that first, or the end waits for the call in progress.
  explicit ControlRoutes(WeightControl& control);

  void add_to(http::Routes& routes);
  /// Throws Error 503 while there is nothing to compute with.
  void require_awake() const;

 private:
  WeightControl& control_;
  http::WorkPool pool_;  // of its own, since a call may wait for minutes
};

}  // namespace baton
