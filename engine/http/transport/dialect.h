// How each API words an error, in a body and at the end of a stream.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "engine/http/transport/error.h"

namespace baton::http {

enum class Dialect { kOpenAi, kResponses, kAnthropic };

Dialect dialect_of(std::string_view path);

std::string error_body(const Error& error, Dialect dialect);

/// The sequence_number of a Responses event whose place in its stream is unknown. It is the last.
inline constexpr int64_t kLastEvent = std::numeric_limits<int32_t>::max();

/// What ends a stream that has failed.
std::string failure_events(const Error& error, Dialect dialect, int64_t sequence_number = kLastEvent);

}  // namespace baton::http
