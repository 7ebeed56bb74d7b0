// The real scheduler and protocol, driven as the engine's loop drives them, in a simulated world.
#pragma once

#include <list>

#include "engine/transfer/splitwise.h"
#include "tests/engine/scheduler/rig.h"
#include "tests/engine/transfer/network.h"
#include "tests/engine/transfer/ranks.h"

namespace baton::test {

inline constexpr int kFleetVocabulary = 4;  // small, so that prompts often meet in a prefix cache

struct InstanceSetup {
  std::string role;
  int port = 0;  // its ranks take the next ones
  RanksSetup workers{.pool = {64, 4}};
  SchedulerLimits limits{.max_sequences = 8, .max_rows = 32, .max_prompt_rows = 16};  // but for the pool
  std::function<void(TransferSettings&)> adjust;

  PeerAddress address() const { return {"127.0.0.1", port}; }
};

class Instance {
 public:
  Instance(World& world, Network& network, Fabric& fabric, const InstanceSetup& setup);

  /// Returns a number for the request, counting from 0.
  int submit(const Job& job, int choices = 1);
  void abort(int request);
  void reset();
  /// See Splitwise::on_hold. Its own requests and steps go on.
  void hold(bool held, bool frozen);
  /// Its workers die, and others are ready after `outage`. Does nothing while that lasts.
  void replace_workers(milliseconds outage);
  /// Its peers find out after `noticed_after`, or else never.
  void kill(std::optional<milliseconds> noticed_after);

  /// Fails the run unless every request has ended, as it would have alone unless it was aborted, and nothing
  /// is held any more. Of a dead instance it checks only what had come.
  void check_end() const;

  bool alive() const { return alive_; }
  int requests() const { return static_cast<int>(requests_.size()); }
  const Outcome& outcome(int request) const { return outcomes_.at(requests_.at(request).ids.front()); }
  SchedulerStats stats() const { return scheduler_.stats(); }
  const peer::Hello& hello() const { return settings_.self; }
  /// The sum of the samples whose lines start with "baton:" and `series`.
  int metric(std::string_view series) const;
  int fallbacks() const { return metric("kv_transfer_fallbacks_total"); }
  int fallbacks(const std::string& reason) const {
    return metric("kv_transfer_fallbacks_total{reason=\"" + reason);
  }

  const InstanceSetup setup;
  int replacements = 0;
  int rows = 0;             // that it has computed
  int own_prompt_rows = 0;  // of those, for its requests' prompts but for their last tokens
  std::vector<LeaseGrant> leases;

 private:
  struct Request {
    Job job;
    std::vector<SequenceId> ids;
    bool aborted = false;
  };

  Ranks* start_ranks();
  void hear(PeerEvent event);
  void turn();
  void record(const StepRequest& step);
  void commit(ModelRunnerOutput output);
  void advance(const std::vector<Progress>& progress);

  World& world_;
  Network& network_;
  Fabric& fabric_;
  std::list<Ranks> groups_;  // the dead too, since events name them
  Ranks* ranks_;
  PeerChannel& channel_;
  Scheduler scheduler_;
  TransferMetrics metrics_;
  TransferSettings settings_;
  Splitwise splitwise_;
  std::vector<Request> requests_;
  std::map<SequenceId, int> request_of_;
  std::map<SequenceId, Outcome> outcomes_;
  int in_flight_ = 0;
  Deadline alarm_ = Deadline::max();
  bool alive_ = true;
  std::optional<std::vector<PeerEvent>> unread_;  // set while the workers are being replaced
};

struct Fleet {
  explicit Fleet(uint32_t seed = 0);

  Instance& start(const InstanceSetup& setup) {
    return instances.emplace_back(world, network, fabric, setup);
  }
  /// Runs until nothing more happens, and checks every instance.
  void finish();

  World world;
  Network network{world};
  Fabric fabric;
  std::list<Instance> instances;
};

}  // namespace baton::test
