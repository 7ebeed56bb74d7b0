// Who may use a port, and how. docs/operations.md explains the flags behind these.
#pragma once

#include <string>
#include <vector>

namespace baton::http {

struct TlsOptions {
  /// Of clients' certificates, numbered as in Python's ssl module.
  static constexpr int kNone = 0, kOptional = 1, kRequired = 2;

  std::string certfile;  // empty: the port speaks plain HTTP
  std::string keyfile;   // empty: the key is in `certfile`
  std::string ca_certs;  // whose signatures are trusted
  std::string ciphers;   // OpenSSL's list, for TLS 1.2
  int cert_reqs = kNone;

  bool enabled() const { return !certfile.empty(); }
};

/// What a caller expects of a server's certificate.
struct TlsPeer {
  std::string name;         // a trusted authority has signed it for this name or address
  std::string fingerprint;  // or, if this is not empty, it has this SHA-256
};

/// "*" in a list stands for all.
struct CorsOptions {
  std::vector<std::string> origins;  // none: CORS is off
  std::vector<std::string> methods = {"*"}, headers = {"*"};
  bool credentials = false;
};

struct Access {
  std::vector<std::string> api_keys;  // none: every route is open
  CorsOptions cors;
  TlsOptions tls;
};

}  // namespace baton::http
