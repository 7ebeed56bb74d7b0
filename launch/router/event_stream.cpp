#include "launch/router/event_stream.h"

#include "common/errors.h"
#include "common/json.h"

namespace baton::router {

size_t whole_events(std::string_view text, size_t searched) {
  for (size_t end = text.size(); end > searched; --end) {
    const std::string_view start = text.substr(0, end);
    if (start.ends_with("\n\n") || start.ends_with("\n\r\n")) return end;
  }
  return 0;
}

int opening_error_status(std::string_view events) {
  if (!events.starts_with("data: {\"error\"")) return 0;
  events.remove_prefix(events.find('{'));
  try {
    return static_cast<int>(Json::parse(events.substr(0, events.find('\n')))["error"]["code"].as_int());
  } catch (const InputError&) {
    return 0;
  }
}

}  // namespace baton::router
