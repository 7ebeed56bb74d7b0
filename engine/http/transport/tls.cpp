#include "engine/http/transport/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>
#include <utility>

#include "common/address.h"
#include "common/errors.h"
#include "common/files.h"
#include "common/hash.h"

namespace baton::http {
namespace {

constexpr size_t kRecordBytes = 16384;

/// The oldest error is the cause. The queue is the thread's, so it is left empty for the next connection.
std::string take_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "an unknown error";
}

std::string fingerprint_of(const X509* certificate) {
  Digest digest{};
  if (certificate == nullptr || X509_digest(certificate, EVP_sha256(), digest.data(), nullptr) != 1)
    return "";
  return to_hex(digest);
}

void load_identity(SSL_CTX* context, const TlsOptions& options) {
  const std::string& keyfile = options.keyfile.empty() ? options.certfile : options.keyfile;
  open_file(options.certfile);  // for a better message than OpenSSL's
  open_file(keyfile);
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });  // or it would prompt
  if (SSL_CTX_use_certificate_chain_file(context, options.certfile.c_str()) != 1)
    reject("--ssl-certfile {} is not a usable certificate in PEM form ({})", options.certfile, take_error());
  if (SSL_CTX_use_PrivateKey_file(context, keyfile.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    reject("--ssl-keyfile: {} must hold the certificate's key, in PEM form and with no password ({})",
           keyfile, take_error());
  }
}

}  // namespace

TlsContext::TlsContext(const TlsOptions& options, bool system_authorities)
    : context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  if (context == nullptr) throw TlsError(take_error());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  // Clients resume by tickets, which cost us no memory.
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  constexpr std::array<unsigned char, 5> kName{'b', 'a', 't', 'o', 'n'};
  SSL_CTX_set_session_id_context(context, kName.data(), kName.size());

  if (options.enabled()) load_identity(context, options);
  if (!options.ciphers.empty() && SSL_CTX_set_cipher_list(context, options.ciphers.c_str()) != 1)
    reject("--ssl-ciphers is '{}', which names no cipher of OpenSSL's ({})", options.ciphers, take_error());
  if (!options.ca_certs.empty()) {
    open_file(options.ca_certs);
    if (SSL_CTX_load_verify_locations(context, options.ca_certs.c_str(), nullptr) != 1)
      reject("--ssl-ca-certs {} holds no certificate in PEM form ({})", options.ca_certs, take_error());
  } else if (system_authorities) {
    SSL_CTX_set_default_verify_paths(context);
  }
  if (options.cert_reqs != TlsOptions::kNone) {
    const bool required = options.cert_reqs == TlsOptions::kRequired;
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | (required ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0), nullptr);
  }
}

std::string TlsContext::fingerprint() const {
  return fingerprint_of(SSL_CTX_get0_certificate(context_.get()));
}

TlsSession::TlsSession(const TlsContext& context) : ssl_(SSL_new(context.context_.get()), SSL_free) {
  BATON_CHECK(ssl_ != nullptr);
  SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_accept_state(ssl_.get());
}

TlsSession::TlsSession(const TlsContext& context, const TlsPeer& peer) : TlsSession(context) {
  SSL* ssl = ssl_.get();
  fingerprint_ = peer.fingerprint;
  SSL_set_connect_state(ssl);
  SSL_set_verify(ssl, fingerprint_.empty() ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
  if (fingerprint_.empty()) {
    BATON_CHECK(!peer.name.empty() && SSL_set1_host(ssl, peer.name.c_str()) == 1);
    if (parse_address(peer.name) != peer.name) SSL_set_tlsext_host_name(ssl, peer.name.c_str());
  }
  SSL_do_handshake(ssl);  // writes the greeting
  collect();
}

std::string TlsSession::receive(std::string_view records) {
  ERR_clear_error();
  BIO_write(SSL_get_rbio(ssl_.get()), records.data(), static_cast<int>(records.size()));
  if (!established_) shake_hands();
  std::string plain;
  std::array<char, kRecordBytes> record;
  while (established_ && !closed_by_peer_) {
    const int size = SSL_read(ssl_.get(), record.data(), record.size());
    const int error = SSL_get_error(ssl_.get(), size);
    if (error == SSL_ERROR_WANT_READ) break;
    closed_by_peer_ = error == SSL_ERROR_ZERO_RETURN;
    if (size > 0) {
      plain.append(record.data(), size);
    } else if (!closed_by_peer_) {
      fail();
    }
  }
  // Else a peer that never reads could have our answers to its own records pile up.
  if (BIO_ctrl_pending(SSL_get_wbio(ssl_.get())) > 16 * kRecordBytes)
    throw TlsError("the peer does not read");
  return plain;
}

void TlsSession::shake_hands() {
  const int result = SSL_do_handshake(ssl_.get());
  if (SSL_get_error(ssl_.get(), result) == SSL_ERROR_WANT_READ) return;
  if (result != 1) fail();
  if (!fingerprint_.empty() && fingerprint_of(SSL_get0_peer_certificate(ssl_.get())) != fingerprint_)
    throw TlsError("its certificate is not the one that it registered with");
  established_ = true;
  put(std::exchange(early_, {}));
}

// A record at a time, since the memory under OpenSSL's output never shrinks.
void TlsSession::put(std::string_view plain) {
  if (!established_) {
    early_ += plain;
    return;
  }
  for (size_t at = 0; at < plain.size(); at += kRecordBytes) {
    const std::string_view piece = plain.substr(at, kRecordBytes);
    if (SSL_write(ssl_.get(), piece.data(), static_cast<int>(piece.size())) <= 0) return ERR_clear_error();
    collect();
  }
}

void TlsSession::close() {
  if (established_ && !std::exchange(closed_, true) && SSL_shutdown(ssl_.get()) < 0) ERR_clear_error();
}

std::string TlsSession::take() {
  collect();
  return std::exchange(due_, {});
}

void TlsSession::collect() {
  BIO* output = SSL_get_wbio(ssl_.get());
  const size_t held = due_.size(), added = BIO_ctrl_pending(output);
  due_.resize(held + added);
  if (added > 0) BIO_read(output, due_.data() + held, static_cast<int>(added));
}

void TlsSession::fail() {
  const std::string cause = take_error();
  const long verdict = SSL_get_verify_result(ssl_.get());
  if (verdict == X509_V_OK || !fingerprint_.empty()) throw TlsError(cause);
  throw TlsError(fmt::format("its certificate is refused: {}; see --ssl-ca-certs",
                             X509_verify_cert_error_string(verdict)));
}

}  // namespace baton::http
