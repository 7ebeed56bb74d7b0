// What an LLM and its batches share: the engine, until it is closed, and the server's readers of requests.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <stdexcept>

#include "baton/llm.h"
#include "engine/http/call.h"
#include "launch/library/boundary.h"
#include "launch/library/local_engine.h"

namespace baton {

class BATON_HIDDEN LLM::Server {
 public:
  Server(EngineOrder order, const StartOptions& start) : local_(std::in_place, std::move(order), start) {}

  /// Calls `work` with the engine, which stays open meanwhile. Throws once it is closed.
  template <class Work>
  auto use(Work work) {
    const std::shared_lock lock = enter();
    if (!lock) throw std::runtime_error("the LLM is closed");
    return work(*local_);
  }
  /// Does nothing once it is closed.
  void abort(const std::vector<RequestHandle>& handles);

  /// For a route that runs the model. Throws std::invalid_argument.
  Call read(std::string_view route, std::string_view body);

  void close();

 private:
  /// It owns nothing once the closing has begun, so that users cannot keep that waiting.
  std::shared_lock<std::shared_mutex> enter();

  std::mutex closing_;
  std::atomic<bool> closed_ = false;
  std::shared_mutex users_;
  std::optional<LocalEngine> local_;
  std::atomic<uint64_t> calls_ = 0;
};

}  // namespace baton
