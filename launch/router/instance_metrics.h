// An instance's metrics through the router, for a client that reaches only the router.
#pragma once

#include <memory>
#include <string_view>

#include "launch/router/roster.h"

namespace baton::router {

/// `address` is as in the router's own metrics, and may be percent-encoded. Throws http::Error 404 unless a
/// registered instance has it.
void pass_on_metrics(std::string_view address, const Roster& roster, Upstream& upstream, Seconds timeout,
                     std::shared_ptr<http::Exchange> exchange);

}  // namespace baton::router
