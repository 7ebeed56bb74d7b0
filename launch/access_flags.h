// The flags that say who may use a port, which `baton serve` and `baton router` share.
#pragma once

#include "engine/http/transport/access.h"
#include "launch/flag_group.h"

namespace baton {

/// A command that is a client keeps its own --api-key and --ssl-ca-certs.
void add_access_flags(CLI::App& command, http::Access& access);

/// Takes the API keys from the environment if no flag gave any. Throws InputError naming the flag of the
/// first value that cannot work; never quoting a key.
void settle_access(http::Access& access);

}  // namespace baton
