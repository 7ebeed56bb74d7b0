#include "launch/library/ranks.h"

#include <dlfcn.h>

#include <set>

#include "comm/local_socket.h"
#include "comm/wire.h"
#include "common/errors.h"
#include "common/host.h"
#include "launch/library/local_engine.h"
#include "launch/library/threads.h"
#include "launch/mpi/launcher.h"
#include "launch/mpi/plugin.h"

namespace baton {
namespace {

/// For a rank to arrive, and for one that is busy in a callback to listen again.
constexpr std::chrono::minutes kPatience{10};

/// A message goes in pieces, and each begins with one of these.
constexpr char kMore = '+', kLast = '.';

struct Card {
  std::string host;
  std::vector<int> cpus;
  std::string listener;  // the leader's
};
BATON_WIRE_FIELDS(Card, host, cpus, listener)

struct StartReport {
  std::optional<std::string> error;
  bool bad_input = false;
};
BATON_WIRE_FIELDS(StartReport, error, bad_input)

bool send_whole(const ControlSocket& socket, std::string_view message) {
  do {
    const std::string_view piece = message.substr(0, ControlSocket::kMaxBytes - 1);
    message.remove_prefix(piece.size());
    if (!socket.send((message.empty() ? kLast : kMore) + std::string(piece), {}, Clock::now() + kPatience))
      return false;
  } while (!message.empty());
  return true;
}

}  // namespace

Ranks Ranks::meet(const StartOptions& options) {
  Ranks ranks;
  const std::optional<mpi::Launch> launch = mpi::find_launch();
  if (!launch || launch->size == 1) return ranks;
  void* plugin = mpi::open_mpi_plugin(find_worker_program(options).parent_path());
  const std::unique_ptr<ProcessGroup> group(
      reinterpret_cast<decltype(&baton_mpi_join)>(::dlsym(plugin, "baton_mpi_join"))(kPatience));
  mpi::check_same_job(*launch, *group);
  ranks.rank_ = launch->rank;
  ranks.size_ = launch->size;

  std::optional<LocalListener> listener;
  const Card own{mpi::host_name(), allowed_cpus(), ranks.leads() ? listener.emplace().name() : ""};
  std::vector<Card> cards;
  std::set<int> cpus;
  for (const std::string& bytes : mpi::gather_texts(*group, wire::encode(own), kPatience)) {
    const Card& card = cards.emplace_back(wire::decode<Card>(bytes));
    cpus.insert(card.cpus.begin(), card.cpus.end());
    if (card.host == cards.front().host) continue;
    reject(
        "rank 0 is on {} and rank {} on {}, but the library's ranks must share a host; 'baton serve' can "
        "span several",
        cards.front().host, cards.size() - 1, card.host);
  }
  ranks.cpus_.assign(cpus.begin(), cpus.end());

  // One at a time, so that the leader knows who has called, and all hear of a call that has failed.
  for (int caller = 1; caller < ranks.size_; ++caller) {
    std::string error;
    try {
      if (caller == ranks.rank_)
        ranks.lines_.push_back({0, call_local_listener(cards.front().listener, "rank 0")});
    } catch (const std::runtime_error& failure) {
      error = failure.what();
    }
    error = mpi::gather_texts(*group, error, kPatience)[caller];
    if (!error.empty()) reject("rank {} cannot join: {}", caller, error);
    if (listener) ranks.lines_.push_back({caller, listener->accept().value()});
  }
  return ranks;
}

void Ranks::start_together(const std::function<void()>& start, const WaitHook& hook) {
  if (!leads()) {
    const auto report = wire::decode<StartReport>(hear(hook));
    if (report.bad_input) throw std::invalid_argument(*report.error);
    if (report.error) throw std::runtime_error("rank 0 could not start: " + *report.error);
    return;
  }
  try {
    start();
  } catch (const std::exception& error) {
    const bool bad_input = dynamic_cast<const std::invalid_argument*>(&error) != nullptr;
    if (!lines_.empty()) tell(wire::encode(StartReport{error.what(), bad_input}));
    throw;
  }
  tell(wire::encode(StartReport{}));
}

void Ranks::tell(std::string_view message) {
  std::erase_if(lines_, [&](const Line& line) {
    std::string reason = "has left";
    try {
      if (send_whole(line.socket, message)) return false;
    } catch (const std::runtime_error& error) {
      reason = fmt::format("does not listen ({})", error.what());
    }
    if (!loss_) loss_ = fmt::format("rank {} {}", line.rank, reason);
    return true;
  });
}

std::string Ranks::hear(const WaitHook& hook) const {
  const ControlSocket& leader = lines_.front().socket;
  for (std::string message;;) {
    const bool closed = leader.peer_closed();  // asked first, since what it has sent is still to be read
    if (const auto piece = leader.receive(Clock::now() + kHookInterval)) {
      message.append(piece->bytes, 1);
      if (piece->bytes.front() == kLast) return message;
    } else if (closed) {
      throw std::runtime_error("rank 0 has left");
    } else if (hook) {
      hook();
    }
  }
}

}  // namespace baton
