// What every generation route turns its body into: requests for the engine, and a way to word the reply.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/http/transport/error.h"
#include "engine/request.h"

namespace baton {

/// What is settled once for a call, whichever instances answer it.
struct Origin {
  std::string request_id;
  int64_t created = 0;  // Unix time
  std::chrono::steady_clock::time_point arrived;
  std::optional<uint64_t> seed;  // from which requests that have none get theirs; unset: from the engine
  /// Replace those of the body, unless there are none. A chat template may have put the date in them.
  std::vector<std::vector<Token>> prompts;
};

/// One API's wording of a reply. Used by one thread at a time. Its state must follow from the updates alone,
/// since a call that moves here is brought up to date by replaying them.
class ReplyFormat {
 public:
  virtual ~ReplyFormat() = default;

  /// The server-sent events, if any, for an update of the request at index `request`.
  virtual std::string events(size_t request, RequestUpdate update) = 0;
  /// What follows the last update.
  virtual std::string closing_events() = 0;
  /// What ends a stream that has failed.
  virtual std::string failure_events(const http::Error& error) = 0;

  /// The unstreamed reply. `joined` has each request's updates joined into one, with its choices in order.
  virtual std::string body(std::vector<RequestUpdate> joined) = 0;

  /// Whether a token's logprobs may go out with the events of a later update.
  virtual bool holds_tokens_back() const = 0;
};

struct Call {
  std::vector<Request> requests;  // each has passed Engine::check; with none, the reply has no choice
  bool stream = false;
  std::string stream_type = "text/event-stream; charset=utf-8";
  std::unique_ptr<ReplyFormat> format;
};

/// Adds a later update of a choice to an earlier one.
void join(ChoiceUpdate& earlier, ChoiceUpdate later);
/// Likewise for a request. `earlier.choices` is indexed by choice, and grows as needed.
void join(RequestUpdate& earlier, RequestUpdate later);

}  // namespace baton
