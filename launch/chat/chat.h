// `baton chat`: a conversation at a terminal, or through pipes.
#pragma once

#include "launch/chat/options.h"
#include "launch/client/server.h"

namespace baton::chat {

/// Replies go to standard output, and all else to standard error. `serve` is run as client::Server says. At a
/// terminal a failed message is only reported; otherwise it throws InputError or std::runtime_error.
void run_chat(const Options& options, const client::Serve& serve);

}  // namespace baton::chat
