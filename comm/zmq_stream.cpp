#include "comm/zmq_stream.h"

#include <zmq.h>

#include <algorithm>
#include <array>

#include "common/address.h"
#include "common/cluster_key.h"
#include "common/errors.h"

namespace baton {
namespace {

constexpr int kMaxSockets = 4096;
constexpr int kUnreadPieces = 64;  // for each connection, of up to 8 KiB each
constexpr int kLingerMs = 200;     // for a last word
// With reconnection off, ZeroMQ drops what a peer wrote just before it hung up. So it is only put off.
constexpr int kReconnectMs = 24 * 3600 * 1000;

void set_option(void* socket, int name, int value) {
  if (zmq_setsockopt(socket, name, &value, sizeof value) != 0) throw_errno("zmq_setsockopt");
}

/// ZeroMQ gives up on a call that a signal interrupts, even on one that would not block.
int retry(const auto& call) {
  int result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

class Part {
 public:
  Part() { zmq_msg_init(&message_); }
  Part(const Part&) = delete;
  ~Part() { zmq_msg_close(&message_); }

  bool receive(void* socket) {
    return retry([&] { return zmq_msg_recv(&message_, socket, ZMQ_DONTWAIT); }) >= 0;
  }
  std::string bytes() { return {static_cast<const char*>(zmq_msg_data(&message_)), zmq_msg_size(&message_)}; }
  std::string peer_address() const {
    const char* address = zmq_msg_gets(&message_, "Peer-Address");
    return address ? parse_address(address).value_or(address) : "";
  }

 private:
  zmq_msg_t message_{};
};

/// Bytes that ZeroMQ holds, and deletes from its own thread.
struct Loan {
  std::string bytes;
  Backlog backlog;
  std::atomic<size_t> size;  // written last and read first, which shows the hand-over to ThreadSanitizer

  static void end(void*, void* hint) {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(hint));
    const size_t size = loan->size;
    *loan->backlog -= size;
  }
};

}  // namespace

ZmqContext::ZmqContext()
    : context_(zmq_ctx_new(), [](void* context) { retry([&] { return zmq_ctx_term(context); }); }) {
  if (!context_) throw_errno("zmq_ctx_new");
  zmq_ctx_set(get(), ZMQ_MAX_SOCKETS, kMaxSockets);
}

ZmqStream::ZmqStream(const ZmqContext& context, std::chrono::milliseconds patience)
    : context_(context.get()), socket_(open(ZMQ_STREAM)), monitor_(nullptr, zmq_close) {
  set_option(socket_.get(), ZMQ_RCVHWM, kUnreadPieces);
  set_option(socket_.get(), ZMQ_SNDHWM, 0);  // a full pipe could not be closed; the backlog is the bound
  set_option(socket_.get(), ZMQ_RECONNECT_IVL, kReconnectMs);
  set_option(socket_.get(), ZMQ_TCP_MAXRT, static_cast<int>(patience.count()));
}

ZmqStream::~ZmqStream() { stop_monitor(); }

ZmqStream::Socket ZmqStream::open(int type) const {
  Socket socket(zmq_socket(context_, type), zmq_close);
  if (!socket) throw_errno("zmq_socket");
  set_option(socket.get(), ZMQ_LINGER, kLingerMs);
  return socket;
}

int ZmqStream::listen(const std::string& address, int port) {
  set_option(socket_.get(), ZMQ_IPV6, is_ipv6(address));
  const std::string name = "tcp://" + host_and_port(address, port);
  if (retry([&] { return zmq_bind(socket_.get(), name.c_str()); }) != 0) throw_errno(name);
  std::array<char, 128> bound{};
  size_t size = bound.size();
  if (zmq_getsockopt(socket_.get(), ZMQ_LAST_ENDPOINT, bound.data(), &size) != 0) throw_errno(name);
  const std::string text = bound.data();
  return std::stoi(text.substr(text.rfind(':') + 1));
}

void ZmqStream::dial(const std::string& source, const std::string& address, int port) {
  const std::string events = "inproc://" + random_nonce();
  monitor_ = open(ZMQ_PAIR);
  if (zmq_connect(monitor_.get(), events.c_str()) != 0 ||
      zmq_socket_monitor(socket_.get(), events.c_str(), ZMQ_EVENT_CONNECT_RETRIED) != 0) {
    throw_errno("zmq_socket_monitor");
  }
  set_option(socket_.get(), ZMQ_IPV6, is_ipv6(address));
  const bool bound = !source.empty() && is_ipv6(source) == is_ipv6(address);
  const std::string name =
      "tcp://" + (bound ? host_and_port(source, 0) + ';' : "") + host_and_port(address, port);
  if (retry([&] { return zmq_connect(socket_.get(), name.c_str()); }) != 0) throw_errno(name);
}

bool ZmqStream::dial_failed() { return monitor_ && Part().receive(monitor_.get()); }

// ZeroMQ's thread would block on an event that nobody can take, so the events stop first.
void ZmqStream::stop_monitor() {
  if (!monitor_) return;
  zmq_socket_monitor(socket_.get(), nullptr, 0);
  monitor_.reset();
}

std::optional<ZmqStream::Piece> ZmqStream::read() {
  Part route, data;
  if (!route.receive(socket_.get()) || !data.receive(socket_.get())) return {};
  stop_monitor();
  Piece piece{.route = route.bytes(), .bytes = data.bytes()};
  if (piece.bytes.empty()) piece.address = data.peer_address();
  return piece;
}

bool ZmqStream::choose(const std::string& route) {
  return retry([&] {
           return zmq_send(socket_.get(), route.data(), route.size(), ZMQ_SNDMORE | ZMQ_DONTWAIT);
         }) >= 0;
}

void ZmqStream::write(const std::string& route, std::string bytes, const Backlog& backlog) {
  if (!choose(route)) return;
  auto* loan = new Loan{std::move(bytes), backlog};
  zmq_msg_t message;
  BATON_CHECK(zmq_msg_init_data(&message, loan->bytes.data(), loan->bytes.size(), Loan::end, loan) == 0);
  *backlog += loan->bytes.size();
  loan->size = loan->bytes.size();
  if (retry([&] { return zmq_msg_send(&message, socket_.get(), ZMQ_DONTWAIT); }) < 0) zmq_msg_close(&message);
}

void ZmqStream::hang_up(const std::string& route) {
  if (choose(route)) retry([&] { return zmq_send(socket_.get(), "", 0, ZMQ_DONTWAIT); });
}

void ZmqStream::wait(std::span<ZmqStream* const> streams, int descriptor, Deadline deadline) {
  std::vector<zmq_pollitem_t> items{{.fd = descriptor, .events = ZMQ_POLLIN}};
  for (const ZmqStream* stream : streams) {
    items.push_back({.socket = stream->socket_.get(), .events = ZMQ_POLLIN});
    if (stream->monitor_) items.push_back({.socket = stream->monitor_.get(), .events = ZMQ_POLLIN});
  }
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  zmq_poll(items.data(), static_cast<int>(items.size()), std::clamp<long>(left.count(), 0, 3'600'000));
}

}  // namespace baton
