// The bound on the generation requests that are open at once. A server's replicas share one.
#pragma once

#include <fmt/core.h>

#include <memory>
#include <mutex>

#include "engine/http/transport/error.h"

namespace baton {

/// Any thread may use it. It must be held by a shared_ptr.
class Quota : public std::enable_shared_from_this<Quota> {
 public:
  /// What a request keeps while it is open, such as its prompt and stop strings, grows with its body.
  static constexpr size_t kMaxBytes = size_t{1} << 30;

  /// Holds a request's place until it is reset.
  using Ticket = std::shared_ptr<void>;

  /// -1: any number.
  explicit Quota(int max_requests) : max_requests_(max_requests) {}

  /// Throws http::Error 429. A request that is `under_way`, since another instance has begun its reply, is
  /// counted but not held to the number.
  Ticket take(size_t body_bytes, bool under_way) {
    {
      const std::lock_guard lock(mutex_);
      if (max_requests_ >= 0 && requests_ >= max_requests_ && !under_way) {
        throw http::Error(
            429, fmt::format("the server has {} open requests (--max-concurrency); try again", requests_));
      }
      if (body_bytes > kMaxBytes - bytes_)
        throw http::Error(429, "the server has too many large requests open; try again");
      ++requests_;
      bytes_ += body_bytes;
    }
    return {this, [self = shared_from_this(), body_bytes](void*) { self->give_back(body_bytes); }};
  }

 private:
  void give_back(size_t body_bytes) {
    const std::lock_guard lock(mutex_);
    --requests_;
    bytes_ -= body_bytes;
  }

  const int max_requests_;
  std::mutex mutex_;
  int requests_ = 0;
  size_t bytes_ = 0;
};

}  // namespace baton
