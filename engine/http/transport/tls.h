// TLS 1.2 and 1.3 as a filter of bytes. It does no I/O, so a connection works alike with it and without.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "engine/http/transport/access.h"

struct ssl_ctx_st;
struct ssl_st;

namespace baton::http {

/// A process's certificate, and whom it trusts. It serves both ends of a connection, and copies share it.
class TlsContext {
 public:
  /// With `system_authorities` and no `ca_certs` it trusts those that the system does. Throws InputError
  /// naming the flag.
  explicit TlsContext(const TlsOptions& options, bool system_authorities = false);

  /// The SHA-256 of its certificate, in hexadecimal. It must have one.
  std::string fingerprint() const;

 private:
  friend class TlsSession;
  std::shared_ptr<ssl_ctx_st> context_;
};

class TlsError : public std::runtime_error {
 public:
  explicit TlsError(const std::string& cause) : std::runtime_error("TLS failed: " + cause) {}
};

/// One end of one connection.
class TlsSession {
 public:
  /// The server's end.
  explicit TlsSession(const TlsContext& context);
  /// The caller's end. Nothing that is `put` leaves before the server has shown itself to be `peer`.
  TlsSession(const TlsContext& context, const TlsPeer& peer);

  /// Whether a connection's first byte can begin a handshake.
  static bool can_begin_with(char byte) { return byte == 0x16; }

  /// Takes bytes from the socket, and returns the plain text that they complete. After a TlsError only `take`
  /// is of use: it may hold an alert for the peer.
  std::string receive(std::string_view records);
  void put(std::string_view plain);
  /// Tells the peer, once, that nothing more will come.
  void close();
  /// The bytes that are due on the socket. Any of the calls above may have added some.
  std::string take();

  bool established() const { return established_; }
  bool closed_by_peer() const { return closed_by_peer_; }

 private:
  void shake_hands();
  void collect();
  [[noreturn]] void fail();

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::string fingerprint_;  // that the peer must have, unless it is empty
  std::string early_, due_;
  bool established_ = false, closed_ = false, closed_by_peer_ = false;
};

}  // namespace baton::http
