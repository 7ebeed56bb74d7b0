#include "engine/http/transport/connection.h"

#include <poll.h>

#include <array>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <optional>

#include "common/log.h"
#include "engine/http/transport/alarm.h"
#include "engine/http/transport/connections.h"
#include "engine/http/transport/request_reader.h"

namespace baton::http {
namespace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using Progress = Exchange::Progress;
using namespace std::chrono_literals;

constexpr size_t kMaxReadAhead = 65536;  // of pipelined requests, while an earlier one is answered
constexpr size_t kKeptOutputBytes = 16384;

/// A read is pending in every phase, which is how a hang-up is seen at once.
class TcpConnection final : public Connection, public std::enable_shared_from_this<TcpConnection> {
 public:
  TcpConnection(asio::io_context& io, Connections& all, asio::ip::tcp::socket socket)
      : io_(io), all_(all), socket_(std::move(socket)), read_alarm_(io), write_alarm_(io), turn_alarm_(io) {}

  void start() {
    if (all_.tls) tls_.emplace(*all_.tls);
    read_alarm_.set(all_.limits.read, method(&TcpConnection::close));
    if (!all_.place(*this)) turn_alarm_.set(all_.limits.turn, method(&TcpConnection::end_turn));
    read();
  }

  /// Sends what the exchange has queued, and goes on to the next request once a reply has left.
  void flush() {
    if (exchange_ && exchange_->progress() == Progress::kOverflowed) close();
    while (phase_ != Phase::kClosed && !blocked_) {
      if (sent_ == output_.size()) {
        if (output_.capacity() > kKeptOutputBytes) std::string().swap(output_);
        output_.clear();
        sent_ = 0;
        const Progress progress = exchange_ ? exchange_->take(output_) : Progress::kOpen;
        if (tls_) output_ = sealed(output_, progress == Progress::kCompleteThenClose);
        if (output_.empty()) return on_flushed(progress);
      }
      ErrorCode error;
      sent_ += socket_.write_some(asio::buffer(output_) + sent_, error);
      if (error == asio::error::would_block) {
        await_writable();
      } else if (error) {
        close();
      }
    }
  }

  bool busy() const override { return reader_ || exchange_; }

  void stop() override {
    if (exchange_) exchange_->cut_short();
    flush();
  }

  void close() override {
    if (std::exchange(phase_, Phase::kClosed) == Phase::kClosed) return;
    const auto self = shared_from_this();
    ErrorCode ignored;
    ignored = socket_.close(ignored);
    for (Alarm* alarm : {&read_alarm_, &write_alarm_, &turn_alarm_}) alarm->cancel();
    reader_.reset();
    if (exchange_) end_exchange();
    all_.remove(self);
  }

 private:
  enum class Phase { kReading, kReplying, kLingering, kClosed };

  std::function<void()> method(void (TcpConnection::*action)()) {
    return [self = shared_from_this(), action] { (*self.*action)(); };
  }

  std::string_view unread() const { return {static_cast<const char*>(input_.data().data()), input_.size()}; }

  void read() {
    if (reading_ || client_closed_ || phase_ == Phase::kClosed) return;
    if (input_.size() >= kMaxReadAhead) return poll_for_hang_up();
    reading_ = true;
    socket_.async_read_some(asio::buffer(chunk_), [self = shared_from_this()](ErrorCode error, size_t size) {
      self->on_read(error, size);
    });
  }

  void on_read(ErrorCode error, size_t size) {
    reading_ = false;
    if (error == asio::error::eof) {
      client_closed_ = true;
      return close_if_deserted();
    }
    if (error || phase_ == Phase::kClosed) return close();
    const std::string_view bytes(chunk_.data(), size);
    if (phase_ != Phase::kLingering) tls_ ? take_records(bytes) : take_input(bytes);
    read();
  }

  void take_input(std::string_view bytes) {
    input_.commit(asio::buffer_copy(input_.prepare(bytes.size()), asio::buffer(bytes.data(), bytes.size())));
    if (phase_ == Phase::kReading) parse();
  }

  void take_records(std::string_view bytes) {
    if (!std::exchange(greeted_, true) && !TlsSession::can_begin_with(bytes.front())) {
      tls_.reset();
      return refuse(Error(400, "this port speaks HTTPS, so its address begins with https://"));
    }
    try {
      take_input(tls_->receive(bytes));
    } catch (const TlsError& error) {
      log::debug("dropping a client: {}", error.what());
      if (exchange_ || blocked_) return close();
      ErrorCode ignored;
      socket_.write_some(asio::buffer(tls_->take()), ignored);  // the alert that tells it why
      return linger();
    }
    flush();
    client_closed_ = tls_->closed_by_peer();
    close_if_deserted();
  }

  /// The records of `plain`, after any that the handshake has left.
  std::string sealed(std::string_view plain, bool last) {
    tls_->put(plain);
    if (last) tls_->close();
    return tls_->take();
  }

  // With the read-ahead full no read can be pending, and Asio has no other way to wait for a FIN.
  void poll_for_hang_up() {
    if (phase_ != Phase::kReplying || exchange_->progress() != Progress::kOpen) return;
    pollfd state{.fd = socket_.native_handle(), .events = POLLRDHUP};
    if (::poll(&state, 1, 0) > 0) return close();
    read_alarm_.set(250ms, method(&TcpConnection::poll_for_hang_up));
  }

  /// A surplus client that is silent or slow would keep those behind it from their answer.
  void end_turn() {
    if (all_.place(*this)) return;
    if (phase_ == Phase::kLingering) return close();
    turn_alarm_.set(all_.limits.turn, method(&TcpConnection::end_turn));
    if (phase_ == Phase::kReading) refuse(Error::too_many_clients());
  }

  void close_if_deserted() {
    const bool answered = exchange_ && exchange_->progress() != Progress::kOpen;
    if (client_closed_ && !answered) close();
  }

  void parse() {
    if (all_.stopping()) return;
    if (!reader_) {
      // Some clients follow a body with a blank line.
      input_.consume(unread().find_first_not_of("\r\n"));
      if (input_.size() == 0) return;
      reader_.emplace(all_.limits, all_.uploading);
    }
    try {
      const bool had_head = reader_->has_head();
      input_.consume(reader_->consume(unread()));
      if (reader_->done()) return dispatch();
      // A stranger is turned away before its body takes any of the memory for uploads.
      if (!had_head && reader_->has_head() && !all_.guard.admits(reader_->head())) return dispatch();
    } catch (const std::exception& failure) {
      return refuse(Error::from(failure));
    }
    read_alarm_.set(reader_->patience(), [self = shared_from_this()] {
      self->refuse(Error(408, "the request took too long to arrive"));
    });
    if (reader_->take_expectation()) {
      constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
      output_ += tls_ ? sealed(kContinue, false) : std::string(kContinue);
      flush();
    }
  }

  void open_exchange(Exchange::Framing framing) {
    phase_ = Phase::kReplying;
    reader_.reset();
    read_alarm_.cancel();
    exchange_ = std::make_shared<Exchange>(framing, all_.limits.unsent_bytes, [this] {
      asio::post(io_, [self = shared_from_this()] { self->flush(); });
    });
  }

  void end_exchange() {
    const std::shared_ptr<Exchange> exchange = std::exchange(exchange_, nullptr);
    exchange->disconnect();
    all_.note_reply_ended(*this, exchange->status());
  }

  void dispatch() {
    const bool whole = reader_->done();
    Exchange::Framing framing = reader_->framing();
    Message message = reader_->take_message();
    framing.dialect = dialect_of(message.path);
    message.late = all_.is_late(*this);
    message.surplus = !all_.place(*this);
    if (all_.draining() || message.surplus) framing.keep_alive = false;
    closes_at_once_ = message.surplus && whole && input_.size() == 0;
    ErrorCode ignored;
    message.local_address = socket_.local_endpoint(ignored).address().to_string();
    open_exchange(framing);
    try {
      if (all_.guard.screen(message, *exchange_)) all_.handler(std::move(message), exchange_);
    } catch (const std::exception& failure) {
      exchange_->fail(Error::from(failure));
    }
  }

  void refuse(const Error& error) {
    open_exchange({.keep_alive = false});
    exchange_->fail(error);
  }

  void await_writable() {
    blocked_ = true;
    write_alarm_.set(all_.limits.write, method(&TcpConnection::close));
    socket_.async_wait(asio::socket_base::wait_write, [self = shared_from_this()](ErrorCode) {
      self->blocked_ = false;
      self->write_alarm_.cancel();
      self->flush();
    });
  }

  void on_flushed(Progress progress) {
    if (all_.stopping() || progress == Progress::kOverflowed) return close();
    if (progress == Progress::kOpen) return;
    end_exchange();
    if (closes_at_once_) return close();
    if (progress == Progress::kComplete) {
      phase_ = Phase::kReading;
      read_alarm_.set(all_.limits.idle, method(&TcpConnection::close));
      parse();
    } else {
      linger();
    }
    close_if_deserted();
    read();
  }

  // Closing with unread input sends a reset, which can destroy the reply (a 413, say) before it is read.
  void linger() {
    phase_ = Phase::kLingering;
    reader_.reset();
    input_.clear();
    ErrorCode ignored;
    ignored = socket_.shutdown(asio::socket_base::shutdown_send, ignored);
    read_alarm_.set(all_.limits.read, method(&TcpConnection::close));
  }

  asio::io_context& io_;
  Connections& all_;
  asio::ip::tcp::socket socket_;
  Alarm read_alarm_, write_alarm_, turn_alarm_;
  Phase phase_ = Phase::kReading;
  bool reading_ = false, blocked_ = false, client_closed_ = false;
  bool closes_at_once_ = false;  // it has nothing unread to linger for, and others wait for its descriptor

  std::optional<TlsSession> tls_;
  bool greeted_ = false;  // its first byte has come

  std::array<char, 8192> chunk_;
  boost::beast::flat_buffer input_;
  std::optional<RequestReader> reader_;

  std::shared_ptr<Exchange> exchange_;
  std::string output_;
  size_t sent_ = 0;
};

}  // namespace

void Connection::open(asio::io_context& io, Connections& all, int descriptor, bool ipv6) {
  asio::ip::tcp::socket socket(io);
  ErrorCode error;
  if (socket.assign(ipv6 ? asio::ip::tcp::v6() : asio::ip::tcp::v4(), descriptor, error)) {
    ::close(descriptor);
    return;
  }
  if (socket.non_blocking(true, error)) return;
  const auto connection = std::make_shared<TcpConnection>(io, all, std::move(socket));
  all.add(connection);
  connection->start();
}

}  // namespace baton::http
