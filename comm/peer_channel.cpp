// One socket accepts all callers, and each call that we make has a socket of its own. One thread owns them.
#include "comm/peer_channel.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "comm/peer_session.h"
#include "comm/zmq_stream.h"
#include "common/address.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/log.h"

namespace baton {
namespace {

constexpr int kMaxLookups = 16;
constexpr int kPiecesInATurn = 256;  // of one socket, so that a flood holds up nothing else
constexpr auto kWarningInterval = std::chrono::seconds(1);
constexpr const char* kOverfilled = "too many bytes are waiting to be sent";

struct Order {
  enum class Kind { kConnect, kResolved, kSend, kClose, kStop };

  Kind kind = Kind::kStop;
  PeerId peer{};
  std::string text;  // a host, its address, a message or a reason
  int port = 0;
};

/// Carries orders to the channel's thread. A name's lookup cannot be cancelled, so it may outlive the
/// channel.
class Mailbox {
 public:
  explicit Mailbox(size_t max_queued_bytes) : max_queued_bytes_(max_queued_bytes) {
    if (!bell_) throw_errno("eventfd");
  }

  void post(Order order) {
    const std::lock_guard lock(mutex_);
    if (order.kind == Order::Kind::kSend) {
      size_t& queued = queued_[order.peer];
      if (queued > max_queued_bytes_) return;
      queued += sizeof order + order.text.size();
      if (queued > max_queued_bytes_) order = {Order::Kind::kClose, order.peer, kOverfilled};
    }
    if (orders_.empty()) ::eventfd_write(bell_.get(), 1);
    orders_.push_back(std::move(order));
  }

  std::vector<Order> take() {
    const std::lock_guard lock(mutex_);
    if (eventfd_t rings = 0; !orders_.empty()) ::eventfd_read(bell_.get(), &rings);
    queued_.clear();
    return std::exchange(orders_, {});
  }

  int bell() const { return bell_.get(); }

  std::atomic<int> lookups = 0;

 private:
  const size_t max_queued_bytes_;
  const FileDescriptor bell_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::mutex mutex_;
  std::vector<Order> orders_;
  std::map<PeerId, size_t> queued_;
};

struct Connection {
  Connection(PeerSession::Side side, const PeerChannelOptions& options)
      : ours(side == PeerSession::Side::kCaller), session(side, options, Clock::now()) {}

  const bool ours;  // we called
  PeerSession session;
  std::unique_ptr<ZmqStream> dialled;
  std::string route, address;  // empty until TCP has connected
  Backlog backlog = std::make_shared<std::atomic<size_t>>(0);
};

class ZmqPeerChannel final : public PeerChannel {
 public:
  ZmqPeerChannel(const PeerChannelOptions& options, std::function<void(PeerEvent)> on_event)
      : options_(options),
        on_event_(std::move(on_event)),
        address_(resolve_address(options.host)),
        port_(listener_.listen(address_, options.port)) {}

  ~ZmqPeerChannel() override { mailbox_->post({Order::Kind::kStop}); }

  int port() const override { return port_; }

  PeerId connect(const std::string& host, int port) override {
    const PeerId peer{next_id_++};
    mailbox_->post({Order::Kind::kConnect, peer, host, port});
    return peer;
  }
  void send(PeerId peer, std::string message) override {
    mailbox_->post({Order::Kind::kSend, peer, std::move(message)});
  }
  void close(PeerId peer, std::string reason) override {
    mailbox_->post({Order::Kind::kClose, peer, std::move(reason)});
  }

 private:
  void run() {
    for (;;) {
      wait();
      for (const Order& order : mailbox_->take()) {
        if (order.kind == Order::Kind::kStop) return say_goodbye();
        obey(order);
      }
      read_listener();
      for (auto at = connections_.begin(); at != connections_.end();) {
        auto& [peer, connection] = *at;
        if (connection.dialled) read_dialled(peer, connection);
        connection.session.tick(Clock::now());
        flush(connection);
        if (connection.session.ending()) retire(peer, connection);
        at = connection.session.ending() ? connections_.erase(at) : std::next(at);
      }
    }
  }

  void wait() {
    std::vector<ZmqStream*> streams{&listener_};
    Deadline deadline = Deadline::max();
    for (const auto& [peer, connection] : connections_) {
      if (connection.dialled) streams.push_back(connection.dialled.get());
      deadline = std::min(deadline, connection.session.next_tick());
    }
    ZmqStream::wait(streams, mailbox_->bell(), deadline);
  }

  void obey(const Order& order) {
    if (order.kind == Order::Kind::kConnect) return call(order.peer, order.text, order.port);
    const auto found = connections_.find(order.peer);
    if (found == connections_.end() || found->second.session.ending()) return;
    Connection& connection = found->second;
    if (order.kind == Order::Kind::kResolved) dial(connection, order.text, order.port);
    if (order.kind == Order::Kind::kSend) connection.session.send(order.text);
    if (order.kind == Order::Kind::kClose) connection.session.end(order.text);
  }

  Connection& add(PeerId peer, PeerSession::Side side) {
    return connections_.try_emplace(peer, side, options_).first->second;
  }

  bool is_overfull(bool ours) const {
    return std::ranges::count_if(connections_, [&](const auto& entry) {
             return entry.second.ours == ours && !entry.second.session.ending();
           }) > options_.max_connections;
  }

  void call(PeerId peer, const std::string& host, int port) {
    Connection& connection = add(peer, PeerSession::Side::kCaller);
    PeerSession& session = connection.session;
    if (port < 1 || port > 65535) return session.end(fmt::format("{} is not a port", port));
    if (options_.cluster_key.empty() && !is_loopback(host))
      return session.end("without a --cluster-key only loopback addresses are reached");
    if (is_overfull(true)) return session.end("too many connections are open");
    if (const auto address = parse_address(host)) return dial(connection, *address, port);
    if (mailbox_->lookups >= kMaxLookups) return session.end("too many names are being looked up");
    ++mailbox_->lookups;
    std::thread([mailbox = mailbox_, peer, host, port] {
      try {
        mailbox->post({Order::Kind::kResolved, peer, resolve_address(host), port});
      } catch (const InputError& error) {
        mailbox->post({Order::Kind::kClose, peer, error.what()});
      }
      --mailbox->lookups;
    }).detach();
  }

  // The peer looks for our ranks at the address that the call came from.
  void dial(Connection& connection, const std::string& address, int port) {
    try {
      connection.dialled = std::make_unique<ZmqStream>(context_, options_.timeout);
      connection.dialled->dial(is_wildcard(address_) ? "" : address_, address, port);
    } catch (const std::system_error& error) {
      connection.session.end(error.what());
    }
  }

  void read_dialled(PeerId peer, Connection& connection) {
    for (int turn = 0; turn < kPiecesInATurn; ++turn) {
      const std::optional<ZmqStream::Piece> piece = connection.dialled->read();
      if (!piece) break;
      take(peer, connection, *piece);
    }
    if (connection.dialled->dial_failed())
      connection.session.end("the connection was refused, or has no route");
  }

  void read_listener() {
    for (int turn = 0; turn < kPiecesInATurn; ++turn) {
      const std::optional<ZmqStream::Piece> piece = listener_.read();
      if (!piece) break;
      if (piece->bytes.empty() && !callers_.contains(piece->route)) accept(piece->route);
      if (const auto caller = callers_.find(piece->route); caller != callers_.end())
        take(caller->second, connections_.at(caller->second), *piece);
    }
  }

  // The oldest caller that has proved nothing gives way, so that idle strangers cannot lock peers out.
  void accept(const std::string& route) {
    const PeerId peer = callers_[route] = PeerId{next_id_++};
    add(peer, PeerSession::Side::kListener);
    if (!is_overfull(false)) return;
    const auto oldest = std::ranges::find_if(connections_, [](const auto& entry) {
      return !entry.second.ours && !entry.second.session.proven() && !entry.second.session.ending();
    });
    oldest->second.session.end("too many connections are open");
  }

  void take(PeerId peer, Connection& connection, const ZmqStream::Piece& piece) {
    PeerSession& session = connection.session;
    if (connection.route.empty()) {
      connection.route = piece.route;
      connection.address = piece.address;
      return;
    }
    if (piece.bytes.empty()) session.end("the connection was lost");
    if (session.ending()) return;
    const bool was_proven = session.proven();
    std::vector<std::string> messages = session.receive(piece.bytes, Clock::now());
    if (session.proven() && !was_proven) on_event_({peer, PeerEvent::Kind::kOpened, connection.address});
    for (std::string& message : messages) on_event_({peer, PeerEvent::Kind::kMessage, std::move(message)});
  }

  void flush(Connection& connection) {
    if (connection.route.empty()) return;
    ZmqStream& stream = connection.ours ? *connection.dialled : listener_;
    for (std::string& frame : connection.session.take_output()) {
      if (*connection.backlog + frame.size() > options_.max_queued_bytes)
        return connection.session.end(kOverfilled);
      stream.write(connection.route, std::move(frame), connection.backlog);
    }
  }

  void retire(PeerId peer, const Connection& connection) {
    const std::string& reason = *connection.session.ending();
    if (!connection.ours) {
      listener_.hang_up(connection.route);
      callers_.erase(connection.route);
    }
    if (connection.ours || connection.session.proven())
      return on_event_({peer, PeerEvent::Kind::kClosed, reason});
    if (Clock::now() < next_warning_) return;
    next_warning_ = Clock::now() + kWarningInterval;
    log::warning("turned away a caller from {} at the port for peers: {}", connection.address, reason);
  }

  void say_goodbye() {
    for (auto& [peer, connection] : connections_) {
      connection.session.end("the instance is shutting down");
      flush(connection);
    }
  }

  const PeerChannelOptions options_;
  const std::function<void(PeerEvent)> on_event_;
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>(options_.max_queued_bytes);
  std::atomic<uint64_t> next_id_ = 1;
  const ZmqContext context_;
  ZmqStream listener_{context_, options_.timeout};
  const std::string address_;
  const int port_;
  std::map<PeerId, Connection> connections_;
  std::map<std::string, PeerId> callers_;  // by their route in the listener
  Deadline next_warning_;
  std::jthread thread_{[this] { run(); }};
};

}  // namespace

std::unique_ptr<PeerChannel> open_peer_channel(const PeerChannelOptions& options,
                                               std::function<void(PeerEvent)> on_event) {
  if (options.cluster_key.empty() && !is_loopback(options.host))
    reject("--host '{}' is not a loopback address, so peers need a --cluster-key", options.host);
  try {
    return std::make_unique<ZmqPeerChannel>(options, std::move(on_event));
  } catch (const std::system_error& error) {
    reject("cannot listen for peers on --pd-comm-port {}: {}", options.port, error.what());
  }
}

}  // namespace baton
