// The prefill side: runs decode instances' orders as jobs of the scheduler, and answers each.
//
// An export ends when every rank here has reported it, or fails. It also ends when its decode engine cancels
// it, goes away or stops renewing it, so no peer can hold blocks here by silence.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "engine/transfer/pairing.h"
#include "engine/transfer/transfer_context.h"

namespace baton {

class Exporter {
 public:
  /// Once a prompt has been computed, its ranks have this many timeouts to get the rest across.
  static constexpr int kTimeoutsToDrain = 3;

  explicit Exporter(const TransferContext& context) : context_(context) {}

  /// These pass over a connection that it does not know, or has closed.
  void on_opened(PeerId peer, std::string address, Clock::time_point now);
  /// Throws InputError for a malformed message, which then has changed nothing.
  void on_message(PeerId peer, std::string_view bytes, Clock::time_point now);
  void on_closed(PeerId peer, peer::Fallback reason, const std::string& cause);

  void on_step(const StepRequest& step, Clock::time_point now);
  /// Takes the prompt logprobs of its own sequences out of `progress`.
  void on_commit(uint64_t step, std::span<Progress> progress, Clock::time_point now);
  void on_report(const TransferReport& report, Clock::time_point now);
  /// The scheduler has ended the export.
  void on_dropped(LeaseId lease);
  /// While it is paused it refuses new orders, which decode then computes itself.
  void set_paused(bool paused) { paused_ = paused; }
  /// Refuses the open ones too.
  void give_back_all();
  /// Gives up on the silent. It has nothing to do before `deadline`.
  void tick(Clock::time_point now);
  Deadline deadline() const;

  std::vector<PeerId> peers() const { return peers_of(links_); }
  size_t open_exports() const { return exports_.size(); }

 private:
  struct Link {
    std::string address;
    std::optional<Pairing> pairing;
    Deadline handshake_due;
    uint64_t last_lease = 0;  // an order that is not above it is a repetition
  };
  struct Export {
    LeaseId lease;
    PeerId peer{};
    SequenceId id{};
    int prompt = 0, first_block = 0;
    int unscored = 0;
    std::vector<ScoredToken> scores;
    Deadline expires, drain_by = Deadline::max();
    std::optional<Clock::time_point> first_send;
    std::optional<uint64_t> last_step;  // the one that has its last send
    std::set<int> reported;             // ranks
    std::string request_id;
    Clock::time_point ordered;
  };

  void greet(PeerId peer, Link& link, std::string_view bytes);
  void accept(PeerId peer, Link& link, peer::Order order, Clock::time_point now);
  void check(const peer::Order& order) const;
  /// Why an order cannot be taken, or an empty string.
  std::string objection_to(const peer::Order& order, const Link& link) const;
  void renew(PeerId peer, peer::Renewal renewal, Clock::time_point now);
  Export* find(LeaseId lease);
  Export* find(PeerId peer, uint64_t number);
  void complete_if_whole(Export& job, Clock::time_point now);
  void refuse(PeerId peer, uint64_t number, peer::Fallback reason, const std::string& cause);
  void fail(Export& job, peer::Fallback reason, const std::string& cause);
  void forget(Export& job, std::string_view outcome);

  const TransferContext& context_;
  std::map<PeerId, Link> links_;
  std::map<LeaseId, Export> exports_;
  std::map<SequenceId, LeaseId> by_sequence_;
  bool paused_ = false;
};

}  // namespace baton
