#include "worker/process/distant_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "common/address.h"
#include "common/errors.h"
#include "common/log.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// A step's output can hold a logprob for every token at every position of a prompt.
constexpr size_t kMaxMessageBytes = size_t{2} << 30;

class DistantLine final : public EngineLine {
 public:
  DistantLine(const EngineAddress& engine, const ParallelConfig& parallel)
      : pulse_(std::min<Clock::duration>(
            100ms, std::chrono::ceil<Clock::duration>(parallel.stall_timeout_seconds * 1s / 16))),
        channel_(open_peer_channel(
            line_options(is_ipv6(engine.hosts.at(0)) ? "::" : "0.0.0.0", engine.key, parallel),
            [this](PeerEvent event) { hear(std::move(event)); })) {}

  /// Every call ends by itself, at the channel's timeout.
  void call(const EngineAddress& engine, int job_rank) {
    {
      const std::lock_guard lock(mutex_);
      for (const std::string& host : engine.hosts) calls_[channel_->connect(host, engine.port)] = host;
    }
    while (!wait({}, Clock::now() + 1h, [this] { return engine_ || calls_.empty(); })) continue;
    const std::lock_guard lock(mutex_);
    if (!engine_)
      reject("cannot reach the engine at port {} of {}", engine.port, fmt::join(failures_, ", or of "));
    send(LineFrame::kHello, wire::encode(job_rank));
  }

  WorkerSetup await_setup() override { return wire::decode<WorkerSetup>(await_order()); }
  CacheOrder await_cache_order() override { return wire::decode<CacheOrder>(await_order()); }
  void report(const WorkerReport& report) override { send(LineFrame::kReport, wire::encode(report)); }

  std::optional<std::string> receive(std::chrono::microseconds spin, Deadline deadline) override {
    if (!wait(spin, deadline, [this] { return !steps_.empty(); })) return {};
    return take(steps_);
  }
  void answer(std::string_view output) override { send(LineFrame::kAnswer, output); }
  Futex& progress() override { return progress_; }

  bool tend() override {
    send(LineFrame::kProgress, wire::encode(progress_.load()));
    return !lost_.wait_while(0, {}, Clock::now() + pulse_);
  }

 private:
  void send(LineFrame kind, std::string_view body) { channel_->send(*engine_, line_frame(kind, body)); }

  void hear(PeerEvent event) {
    const std::lock_guard lock(mutex_);
    if (event.peer == engine_) {
      hear_engine(event);
    } else if (event.kind == PeerEvent::Kind::kClosed) {
      if (const auto call = calls_.extract(event.peer))
        failures_.push_back(fmt::format("{} ({})", call.mapped(), event.text));
    } else if (!engine_ && calls_.contains(event.peer)) {
      engine_ = event.peer;
    } else {
      channel_->close(event.peer, "another address has answered");
    }
    bell_.add(1);
  }

  void hear_engine(const PeerEvent& event) {
    if (event.kind == PeerEvent::Kind::kClosed) {
      log::info("the line to the engine has ended: {}", event.text);
      lost_.store(1);
    } else if (!event.text.empty()) {
      (event.text[0] == static_cast<char>(LineFrame::kOrder) ? orders_ : steps_)
          .push_back(event.text.substr(1));
    }
  }

  /// False at the deadline. `done` is asked under the lock.
  bool wait(std::chrono::microseconds spin, Deadline deadline, const auto& done) {
    while (true) {
      const uint32_t seen = bell_.load();  // before looking, so that no ring in between is missed
      if (const std::lock_guard lock(mutex_); done()) return true;
      if (!bell_.wait_while(seen, spin, deadline)) return false;
    }
  }

  std::string take(std::deque<std::string>& messages) {
    const std::lock_guard lock(mutex_);
    if (messages.empty()) throw std::runtime_error("the engine is gone");
    std::string message = std::move(messages.front());
    messages.pop_front();
    return message;
  }

  std::string await_order() {
    while (!wait({}, Clock::now() + 1h, [this] { return !orders_.empty() || lost_.load() != 0; })) continue;
    return take(orders_);
  }

  Futex progress_, bell_, lost_;
  const Clock::duration pulse_;
  std::mutex mutex_;
  std::map<PeerId, std::string> calls_;
  std::vector<std::string> failures_;
  std::optional<PeerId> engine_;            // it does not change once `call` has returned
  std::deque<std::string> orders_, steps_;  // the engine bounds them, by the steps that it keeps in flight
  const std::unique_ptr<PeerChannel> channel_;  // last, so that its thread ends first
};

}  // namespace

// A rank that is silent during a step is for the stall limit to name, so that comes first.
PeerChannelOptions line_options(const std::string& host, const std::string& key,
                                const ParallelConfig& parallel) {
  const std::chrono::duration<double> patience(std::min(parallel.stall_timeout_seconds * 1.25 + 5, 1e6));
  return {.host = host,
          .cluster_key = key,
          .timeout = std::chrono::ceil<std::chrono::milliseconds>(patience),
          .max_message_bytes = kMaxMessageBytes,
          .max_queued_bytes = 4 * kMaxMessageBytes,
          .max_connections = 4096};
}

std::unique_ptr<EngineLine> call_engine(const EngineAddress& engine, int job_rank,
                                        const ParallelConfig& parallel) {
  auto line = std::make_unique<DistantLine>(engine, parallel);
  line->call(engine, job_rank);
  return line;
}

}  // namespace baton
