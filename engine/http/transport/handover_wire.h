// What a router and an instance say to each other so that another instance can carry a request on.
// docs/router.md spells it out.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace baton::http::handover {

/// The router asks with this header, whose value is prove_key of the instance's handover key for kPurpose.
inline constexpr const char* kHeader = "x-baton-handover";
inline constexpr std::string_view kPurpose = "baton handover";
/// It also adds this member to the body: {"seed": integer, "age": seconds, "notes": [all notes so far]}.
inline constexpr std::string_view kMember = "baton_handover";

/// The instance answers with frames, under this content type. The client's type follows it, in quotes.
inline constexpr std::string_view kType = "application/x-baton-frames; of=";

// A frame's status. Any other is the reply's own, and ends it.
inline constexpr int kMore = 0;
inline constexpr int kFailed = 502, kLeaving = 503;  // another instance should go on; `reply` is the cause

/// `reply` is for the client. `notes` are JSON values with commas between them, which say what the client
/// has once it has `reply`.
inline std::string frame(int status, std::string_view notes, std::string_view reply) {
  return fmt::format("{} {} {}\n{}{}", status, notes.size(), reply.size(), notes, reply);
}

}  // namespace baton::http::handover
