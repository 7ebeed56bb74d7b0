// One engine's part in a change of weights: it holds requests back, passes orders to the workers, and sees to
// it that no KV outlives the weights that made it. WeightControl decides; this acts, on the engine's thread.
#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "comm/weight_orders.h"
#include "engine/inbox.h"
#include "engine/transfer/peer_service.h"

namespace baton {

struct WeightVersion {
  std::string name;  // empty until there have been weights
  std::string numerics_id;
  uint64_t digest = 0;
};

/// Weights that come with no name keep the present one if they are the same, and else go by their digest.
std::string name_version(const std::string& given, uint64_t digest, const WeightVersion& present);

class WeightSeat {
 public:
  enum class Flow {
    kOpen,
    kHolding,  // new requests wait; reached when all others have ended
    kFrozen,   // no step is planned; reached when none is in flight
  };

  struct Parts {
    const Config& config;
    Inbox& inbox;
    Executor& executor;
    Scheduler& scheduler;
    OpenRequests& requests;
    PeerService& peers;
  };
  explicit WeightSeat(const Parts& parts);

  // Any thread may call these. Each acts after the requests that were submitted before it. A future's promise
  // is broken if the engine has failed or is ending.

  /// Ready when that flow is reached, or another has been asked for.
  std::future<void> set_flow(Flow flow);
  /// One at a time. Those that change what a step would use require kFrozen. `name` is for a kSwitch.
  std::future<WeightOutcome> order(WeightOrder order, std::string name = {});
  /// See OpenRequests::abort_named.
  std::future<std::vector<std::string>> abort(std::optional<std::vector<std::string>> ids);
  WeightVersion version() const;
  std::string metrics() const { return registry_.render(); }

  // The rest is for the engine's thread.

  /// Before planning.
  void poll(Clock::time_point now);
  bool frozen() const { return flow_ == Flow::kFrozen; }
  /// Whether lost workers can stay so for now. New ones would take the memory that a sleep has given away.
  bool dormant() const { return (weights_dropped_ || cache_dropped_) && !order_; }
  void on_workers_lost(const WorkerFailure& failure);
  void close();

 private:
  struct OpenOrder {
    WeightOrder order;
    std::string name;
    std::promise<WeightOutcome> outcome;
    bool sent = false;
  };

  /// The executor's threads ring it, and may outlive the engine's loop.
  struct Bell {
    std::mutex mutex;
    const Parts* parts = nullptr;  // null once closed

    void ring();
  };

  template <class Result, class Task>
  std::future<Result> post(Task task);
  void enter(Flow flow);
  void take_effect(const OpenOrder& done, const WeightOutcome& outcome, Clock::time_point now);
  void adopt(const WeightVersion& version);

  const Parts parts_;
  const std::shared_ptr<Bell> bell_ = std::make_shared<Bell>();
  Flow flow_ = Flow::kOpen;
  std::optional<std::promise<void>> flow_reached_;
  std::optional<OpenOrder> order_;
  bool weights_dropped_, cache_dropped_ = false, closed_ = false;
  mutable std::mutex version_mutex_;
  WeightVersion version_;

  metrics::Registry registry_;
  metrics::Value &switches_, &holding_;
};

}  // namespace baton
