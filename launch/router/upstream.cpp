#include "launch/router/upstream.h"

// clang-format off
#include <utility>  // Asio 1.74 uses std::exchange without including this
// clang-format on

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/write.hpp>
#include <unordered_set>
#include <vector>

#include "common/futex.h"
#include "engine/http/transport/alarm.h"

namespace baton::router {
namespace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using namespace std::chrono_literals;

constexpr auto kConnectLimit = 5s;
constexpr auto kIdleLimit = 60s;       // less than a server's own, so that it is we who close
constexpr size_t kMaxIdleLinks = 256;  // to each server
constexpr size_t kMaxFetchedBytes = 4096;

/// A request as it is sent. Whoever writes it holds on to it.
struct Outgoing {
  std::string head;
  std::shared_ptr<const std::string> body;
};

/// Connections with the same key can serve the same calls.
std::string link_key(const Address& address) {
  return address.tls ? fmt::format("{}/{}", address.text(), address.tls->fingerprint) : address.text();
}

bool is_shortage(ErrorCode error) {
  const int number = error.category() == boost::system::system_category() ? error.value() : 0;
  return number == EMFILE || number == ENFILE || number == ENOBUFS || number == ENOMEM;
}

class Collector final : public ReplySink {
 public:
  explicit Collector(std::function<void(const Fetched&)> done) : done_(std::move(done)) {}

  void on_head(ReplyHead head) override { reply_.status = head.status; }
  void on_body(std::string_view bytes) override {
    reply_.text += bytes.substr(0, kMaxFetchedBytes - reply_.text.size());
  }
  void on_end() override { done_(reply_); }
  void on_failure(const UpstreamFailure& failure) override {
    done_({.text = failure.cause, .our_fault = failure.our_fault});
  }

 private:
  std::function<void(const Fetched&)> done_;
  Fetched reply_;
};

}  // namespace

struct Upstream::Pool {
  /// An idle one, or else a new one.
  std::shared_ptr<Link> link_to(const Address& address);

  asio::io_context& io;
  const std::string via;
  std::optional<http::TlsContext> tls;
  const size_t most_links;
  std::unordered_set<std::shared_ptr<Link>> links;
  std::map<std::string, std::vector<Link*>> idle;  // by link_key; the last one used comes last
};

/// A connection, and the call that it is serving. An idle one keeps reading, and so sees the server close.
class Upstream::Link final : public UpstreamCall, public std::enable_shared_from_this<Link> {
 public:
  Link(Pool& pool, const Address& address) : pool_(pool), address_(address), name_(link_key(address)) {}

  void start(Outgoing request, Seconds timeout, std::shared_ptr<ReplySink> sink) {
    leave_idle_list();
    request_ = std::make_shared<const Outgoing>(std::move(request));
    sink_ = std::move(sink);
    timeout_ = timeout;
    deadline_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(timeout);
    may_be_stale_ = socket_.is_open();
    delivered_ = false;
    may_be_stale_ ? write() : connect();
  }

  void set_paused(bool paused) override {
    paused_ = paused;
    read();
  }

  void cancel() override {
    const auto self = shared_from_this();
    close_socket();
    alarm_.cancel();
    leave_idle_list();
    pool_.links.erase(self);
    sink_.reset();
  }

 private:
  /// A handler that does nothing once the socket that it was meant for has been closed.
  auto then(void (Link::*action)(ErrorCode, size_t)) {
    return [self = shared_from_this(), socket = sockets_, action](ErrorCode error, size_t size = 0) {
      if (socket == self->sockets_) (*self.*action)(error, size);
    };
  }

  void close_socket() {
    ErrorCode ignored;
    ignored = socket_.close(ignored);
    ++sockets_;
    reading_ = writing_ = false;
  }

  void connect() {
    alarm_.set(std::min<Clock::duration>(kConnectLimit, deadline_ - Clock::now()),
               [self = shared_from_this()] { self->fail("connecting timed out"); });
    const asio::ip::tcp::endpoint endpoint(asio::ip::make_address(address_.host), address_.port);
    socket_.async_connect(endpoint, then(&Link::on_connected));
  }

  void on_connected(ErrorCode error, size_t) {
    if (error) return fail(error.message(), is_shortage(error));
    error = socket_.set_option(asio::ip::tcp::no_delay(true), error);
    if (address_.tls)
      tls_.emplace(pool_.tls ? *pool_.tls : pool_.tls.emplace(http::TlsOptions{}), *address_.tls);
    write();
  }

  void write() {
    alarm_.set(deadline_ - Clock::now(), [self = shared_from_this()] {
      self->fail(fmt::format("no complete answer in {} s", self->timeout_.count()));
    });
    reader_.emplace();
    delivered_ = true;
    tls_ ? write_sealed() : write_plain();
    read();
  }

  void write_plain() {
    writing_ = true;
    const std::array<asio::const_buffer, 2> bytes{
        asio::buffer(request_->head), request_->body ? asio::buffer(*request_->body) : asio::const_buffer()};
    asio::async_write(socket_, bytes,
                      [request = request_, done = then(&Link::on_written)](ErrorCode error, size_t size) {
                        done(error, size);
                      });
  }

  void write_sealed() {
    tls_->put(request_->head);
    if (request_->body) tls_->put(*request_->body);
    write_records();
  }

  void write_records() {
    if (writing_ || !socket_.is_open()) return;
    const auto records = std::make_shared<const std::string>(tls_->take());
    if (records->empty()) return;
    writing_ = true;
    asio::async_write(
        socket_, asio::buffer(*records),
        [records, done = then(&Link::on_written)](ErrorCode error, size_t size) { done(error, size); });
  }

  // A failure is left to the reading side, since the server may have answered first.
  void on_written(ErrorCode error, size_t) {
    writing_ = error.failed();
    if (tls_) write_records();
  }

  void read() {
    if (reading_ || paused_ || !socket_.is_open()) return;
    reading_ = true;
    socket_.async_read_some(asio::buffer(chunk_), then(&Link::on_read));
  }

  void on_read(ErrorCode error, size_t size) {
    reading_ = false;
    if (!sink_) return cancel();
    if (error) return on_closed(error);
    std::string_view bytes(chunk_.data(), size);
    std::string plain;
    try {
      if (tls_) bytes = plain = tls_->receive(bytes);
    } catch (const http::TlsError& failure) {
      return fail(failure.what());
    }
    if (tls_) write_records();
    if (!bytes.empty()) {
      may_be_stale_ = false;
      hand_over(reader_->read(bytes));
    }
    read();
  }

  void on_closed(ErrorCode error) {
    if (std::exchange(may_be_stale_, false)) {  // it may have been closed as idle while our request travelled
      close_socket();
      return connect();
    }
    if (error != asio::error::eof) return fail(error.message());
    if (reader_->ends_at_close()) return finish();
    fail("it closed the connection");
  }

  /// The sink may cancel in any of its calls.
  void hand_over(ReplyReader::Reading reading) {
    const std::shared_ptr<ReplySink> sink = sink_;
    if (reading.head) sink->on_head(std::move(*reading.head));
    if (sink_ && !reading.body.empty()) sink->on_body(reading.body);
    if (!sink_) return;
    if (!reading.fault.empty()) return fail("its reply is not HTTP: " + reading.fault);
    if (reader_->done()) finish();
  }

  void finish() {
    const std::shared_ptr<ReplySink> sink = std::exchange(sink_, nullptr);
    std::vector<Link*>& idle = pool_.idle[name_];
    if (reader_->leaves_connection_fit() && !writing_ && idle.size() < kMaxIdleLinks) {
      idle.push_back(this);
      request_.reset();
      paused_ = false;
      alarm_.set(kIdleLimit, [self = shared_from_this()] { self->cancel(); });
    } else {
      cancel();
    }
    sink->on_end();
  }

  void fail(std::string cause, bool our_fault = false) {
    const std::shared_ptr<ReplySink> sink = sink_;
    const bool delivered = delivered_ && (!tls_ || tls_->established());
    cancel();
    sink->on_failure({std::move(cause), delivered, Clock::now() >= deadline_, our_fault});
  }

  void leave_idle_list() {
    const auto list = pool_.idle.find(name_);
    if (list == pool_.idle.end()) return;
    std::erase(list->second, this);
    if (list->second.empty()) pool_.idle.erase(list);
  }

  Pool& pool_;
  const Address address_;
  const std::string name_;
  asio::ip::tcp::socket socket_{pool_.io};
  std::optional<http::TlsSession> tls_;
  http::Alarm alarm_{pool_.io};
  uint64_t sockets_ = 0;  // closed so far
  bool reading_ = false, writing_ = false, paused_ = false;
  std::array<char, 16384> chunk_;

  std::shared_ptr<const Outgoing> request_;
  std::shared_ptr<ReplySink> sink_;  // null while idle
  std::optional<ReplyReader> reader_;
  Seconds timeout_{};
  Deadline deadline_;
  bool may_be_stale_ = false, delivered_ = false;
};

std::shared_ptr<Upstream::Link> Upstream::Pool::link_to(const Address& address) {
  if (const auto found = idle.find(link_key(address)); found != idle.end())
    return found->second.back()->shared_from_this();
  if (links.size() >= most_links && !idle.empty()) idle.begin()->second.front()->cancel();
  return *links.insert(std::make_shared<Link>(*this, address)).first;
}

Upstream::Upstream(asio::io_context& io, std::string via, std::optional<http::TlsContext> tls, size_t links)
    : pool_(new Pool{io, std::move(via), std::move(tls), links}) {}

Upstream::~Upstream() {
  while (!pool_->links.empty()) (*pool_->links.begin())->cancel();
}

std::shared_ptr<UpstreamCall> Upstream::send(const Address& address, const UpstreamRequest& request,
                                             Seconds timeout, std::shared_ptr<ReplySink> sink) {
  const std::shared_ptr<Link> link = pool_->link_to(address);
  link->start({head_of(request, address.text(), pool_->via), request.body}, timeout, std::move(sink));
  return link;
}

void Upstream::fetch(const Address& address, const UpstreamRequest& request, Seconds timeout,
                     std::function<void(const Fetched&)> done) {
  send(address, request, timeout, std::make_shared<Collector>(std::move(done)));
}

Fetched fetch_once(const Address& address, const UpstreamRequest& request, Seconds timeout,
                   const std::stop_token& stop, const std::optional<http::TlsContext>& tls) {
  asio::io_context io(1);
  Upstream upstream(io, "", tls, 1);
  Fetched result{.text = "cancelled"};
  upstream.fetch(address, request, timeout, [&](const Fetched& reply) {
    result = reply;
    io.stop();
  });
  const std::stop_callback on_stop(stop, [&io] { io.stop(); });
  io.run();
  return result;
}

}  // namespace baton::router
