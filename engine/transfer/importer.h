// The decode side: asks prefill instances to fill the scheduler's leases, and decides how each ends.
//
// A lease holds once every rank here has reported it and the prefill engine has said Done. Anything else ends
// in a fallback: a refusal, a rank's error, the connection's end, or a timeout without a word about it.
// A prefill instance that has fallen silent is not waited for again until it speaks, or for a while.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/transfer/pairing.h"
#include "engine/transfer/transfer_context.h"

namespace baton {

class Importer {
 public:
  /// How many timeouts that while is.
  static constexpr int kTimeoutsToCool = 6;

  explicit Importer(const TransferContext& context) : context_(context) {}

  void begin(Import import, Clock::time_point now);
  /// The scheduler has closed the lease.
  void revoke(LeaseId lease);

  /// Whether this is one of its connections. The next three require that.
  bool owns(PeerId peer) const { return links_.contains(peer); }
  void on_opened(PeerId peer);
  /// Throws InputError for a malformed message, which then has changed nothing.
  void on_message(PeerId peer, std::string_view bytes, Clock::time_point now);
  void on_closed(PeerId peer, peer::Fallback reason, const std::string& cause, Clock::time_point now);

  void on_report(const TransferReport& report, Clock::time_point now);
  /// Renews leases and gives up on the silent. It has nothing to do before `deadline`.
  void tick(Clock::time_point now);
  Deadline deadline() const;

  /// For the sequences whose prompts have come since the last call.
  std::vector<Progress> take_arrivals() { return std::exchange(arrivals_, {}); }
  std::vector<PeerId> peers() const { return peers_of(links_); }
  size_t open_leases() const { return leases_.size(); }

 private:
  struct Link {
    PeerAddress address;
    std::optional<Pairing> pairing;
    Deadline due;  // of the handshake, and then of the next renewal; the maximum if there is none to make
    Clock::time_point heard;  // its last message
  };
  struct Lease {
    Import import;
    PeerId peer{};
    std::string source;  // the prefill instance's address
    Clock::time_point granted;
    Deadline expires;
    bool ordered = false, crossing = false;
    std::optional<peer::Done> done;
    std::set<int> reported;  // ranks
  };

  std::optional<PeerId> link_to(const PeerAddress& address, Clock::time_point now);
  /// The numbers of the connection's leases that have had no Done.
  std::vector<uint64_t> awaited_from(PeerId peer) const;
  Lease* awaited(PeerId peer, uint64_t number);
  void order(Lease& lease, Link& link, Clock::time_point now);
  void renew(PeerId peer, Link& link, Clock::time_point now);
  Clock::duration renewal_interval(const Link& link) const;
  void check(const peer::Done& done, const Lease& lease) const;
  void complete_if_whole(Lease& lease, Clock::time_point now);
  /// Starts the cool-down, if the lease has waited long with no word on its connection.
  void note_silence(const Lease& lease, Clock::time_point now);
  void cancel(const Lease& lease, std::optional<peer::Fallback> reason);
  void fall_back(Lease& lease, peer::Fallback reason, const std::string& cause);

  const TransferContext& context_;
  std::map<PeerId, Link> links_;
  std::map<uint64_t, Lease> leases_;  // by number
  std::vector<Progress> arrivals_;
  std::map<PeerAddress, Deadline> cooling_;  // until when
};

}  // namespace baton
