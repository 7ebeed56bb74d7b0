// What a proxy needs to know of server-sent events.
#pragma once

#include <string_view>

namespace baton::router {

inline bool is_event_stream(std::string_view content_type) {
  return content_type.starts_with("text/event-stream");
}

/// The length of the whole events at the start of `text`. None ends within its first `searched` bytes.
size_t whole_events(std::string_view text, size_t searched);

/// The status in the first event if that is an error, and otherwise 0.
int opening_error_status(std::string_view events);

}  // namespace baton::router
