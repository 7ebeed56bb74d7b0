// An instance's side of a handover. It notes each update for the router, and goes on from the notes of the
// instances that had the call before it. It knows nothing of an API's wording.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "engine/http/call.h"
#include "engine/http/fields.h"
#include "engine/http/transport/exchange.h"

namespace baton {

class Engine;

class Handover {
 public:
  /// Nothing unless a router asks for one. Throws http::Error 403 if the request does not prove `key`, and
  /// InputError. The body of `fields` must outlive the result.
  static std::optional<Handover> read(const http::Message& message, Fields& fields, std::string_view key);

  /// Puts in what the router, and the call's first instance, have settled. Throws InputError.
  void settle(Origin& origin) const;

  /// The rest of `call`, which was read with `origin`, as a stream of frames. Throws InputError.
  Call continue_call(Call call, const Origin& origin, const Engine& engine) const;

 private:
  Handover(const Json& member, http::Dialect dialect);

  http::Dialect dialect_;
  uint64_t seed_;
  double age_seconds_;
  std::span<const Json> notes_;
};

}  // namespace baton
