#include "launch/router/upstream.h"

// clang-format off
#include <utility>  // Asio 1.74 uses std::exchange without including this
// clang-format on

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <unordered_set>
#include <vector>

#include "common/futex.h"
#include "engine/http/transport/alarm.h"

namespace baton::router {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using ErrorCode = boost::system::error_code;
using namespace std::chrono_literals;

constexpr auto kConnectLimit = 5s;
constexpr auto kIdleLimit = 60s;       // less than a server's own, so that it is we who close
constexpr size_t kMaxIdleLinks = 256;  // to each server
constexpr size_t kMaxHeadBytes = 65536, kMaxFetchedBytes = 4096;

/// A request as it is sent. Whoever writes it holds on to it.
struct Outgoing {
  std::string head;
  std::shared_ptr<const std::string> body;
};

Outgoing serialise(const Address& address, const UpstreamRequest& request, const std::string& via) {
  std::string head =
      fmt::format("{} {} HTTP/1.1\r\nHost: {}\r\n", request.method, request.target, address.text());
  Headers headers = request.headers;
  if (!via.empty()) headers["via"] += (headers["via"].empty() ? "1.1 " : ", 1.1 ") + via;
  const size_t length = request.body ? request.body->size() : 0;
  if (length > 0 || request.method != "GET") headers["content-length"] = std::to_string(length);
  for (const auto& [name, value] : headers) head.append(name).append(": ").append(value).append("\r\n");
  return {head + "\r\n", request.body};
}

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
  asio::io_context& io;
  const std::string via;
  std::optional<http::TlsContext> tls;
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
  using Parser = beast::http::response_parser<beast::http::buffer_body>;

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
    expect_reply();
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

  void expect_reply() {
    parser_.emplace();
    parser_->header_limit(kMaxHeadBytes);
    parser_->body_limit(std::numeric_limits<uint64_t>::max());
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
    const std::string_view bytes(chunk_.data(), size);
    const size_t before = input_.size();
    try {
      tls_ ? input_.append(tls_->receive(bytes)) : input_.append(bytes);
    } catch (const http::TlsError& failure) {
      return fail(failure.what());
    }
    if (tls_) write_records();
    if (input_.size() > before) {
      may_be_stale_ = false;
      parse();
    }
    read();
  }

  void on_closed(ErrorCode error) {
    if (std::exchange(may_be_stale_, false)) {  // it may have been closed as idle while our request travelled
      close_socket();
      return connect();
    }
    if (error != asio::error::eof) return fail(error.message());
    if (parser_->is_header_done() && parser_->need_eof()) return finish();
    fail("it closed the connection");
  }

  /// The sink may cancel in any of its calls.
  void parse() {
    const std::shared_ptr<ReplySink> sink = sink_;
    std::string body(input_.size(), '\0');
    size_t used = 0, decoded = 0;
    ErrorCode error;
    while (sink_ && !error && used < input_.size() && !parser_->is_done()) {
      const bool in_head = !parser_->is_header_done();
      auto& room = parser_->get().body();
      room.data = body.data() + decoded;
      room.size = body.size() - decoded;
      used += parser_->put(asio::buffer(input_) + used, error);
      decoded = body.size() - room.size;
      if (error || !in_head) continue;
      parser_->get().result_int() < 200 ? expect_reply() : sink->on_head(head());
    }
    input_.erase(0, used);
    if (sink_ && decoded > 0) sink->on_body(std::string_view(body).substr(0, decoded));
    if (!sink_) return;
    if (error == beast::http::error::need_more && input_.size() <= kMaxHeadBytes) return;
    if (error) return fail("its reply is not HTTP: " + error.message());
    if (parser_->is_done()) finish();
  }

  ReplyHead head() const {
    ReplyHead head{.status = static_cast<int>(parser_->get().result_int())};
    for (const auto& field : parser_->get()) {
      std::string name(field.name_string());
      if (field.name() == beast::http::field::content_type) {
        head.content_type = std::string(field.value());
      } else if (field.name() != beast::http::field::date && !is_hop_by_hop(name)) {
        head.headers.emplace(std::move(name), std::string(field.value()));
      }
    }
    return head;
  }

  void finish() {
    const std::shared_ptr<ReplySink> sink = std::exchange(sink_, nullptr);
    std::vector<Link*>& idle = pool_.idle[name_];
    if (parser_->keep_alive() && !writing_ && input_.empty() && idle.size() < kMaxIdleLinks) {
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
  std::string input_;

  std::shared_ptr<const Outgoing> request_;
  std::shared_ptr<ReplySink> sink_;  // null while idle
  std::optional<Parser> parser_;
  Seconds timeout_{};
  Deadline deadline_;
  bool may_be_stale_ = false, delivered_ = false;
};

Upstream::Upstream(asio::io_context& io, std::string via, std::optional<http::TlsContext> tls)
    : pool_(new Pool{io, std::move(via), std::move(tls)}) {}

Upstream::~Upstream() {
  while (!pool_->links.empty()) (*pool_->links.begin())->cancel();
}

std::shared_ptr<UpstreamCall> Upstream::send(const Address& address, const UpstreamRequest& request,
                                             Seconds timeout, std::shared_ptr<ReplySink> sink) {
  const auto idle = pool_->idle.find(link_key(address));
  const std::shared_ptr<Link> link =
      idle != pool_->idle.end() ? idle->second.back()->shared_from_this()
                                : *pool_->links.insert(std::make_shared<Link>(*pool_, address)).first;
  link->start(serialise(address, request, pool_->via), timeout, std::move(sink));
  return link;
}

void Upstream::fetch(const Address& address, const UpstreamRequest& request, Seconds timeout,
                     std::function<void(const Fetched&)> done) {
  send(address, request, timeout, std::make_shared<Collector>(std::move(done)));
}

Fetched fetch_once(const Address& address, const UpstreamRequest& request, Seconds timeout,
                   const std::stop_token& stop, const std::optional<http::TlsContext>& tls) {
  asio::io_context io(1);
  Upstream upstream(io, "", tls);
  Fetched result{.text = "cancelled"};
  upstream.fetch(address, request, timeout, [&](const Fetched& reply) {
    result = reply;
    io.stop();
  });
  const std::stop_callback on_stop(stop, [&io] { io.stop(); });
  io.run();
  return result;
}

bool is_hop_by_hop(std::string_view name) {
  static constexpr const char* kNames[] = {"connection",
                                           "content-length",
                                           "expect",
                                           "host",
                                           "keep-alive",
                                           "proxy-authenticate",
                                           "proxy-authorization",
                                           "proxy-connection",
                                           "te",
                                           "trailer",
                                           "transfer-encoding",
                                           "upgrade"};
  return std::ranges::any_of(
      kNames, [&](const char* other) { return beast::iequals({name.data(), name.size()}, other); });
}

}  // namespace baton::router
