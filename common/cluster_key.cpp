#include "common/cluster_key.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <array>
#include <memory>

#include "common/address.h"
#include "common/errors.h"
#include "common/hash.h"

namespace baton {
namespace {

std::string address_text(int family, const void* address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  BATON_CHECK(::inet_ntop(family, address, text.data(), text.size()) != nullptr);
  return text.data();
}

}  // namespace

std::string random_nonce() {
  std::array<uint8_t, kNonceSize / 2> bytes{};
  BATON_CHECK(RAND_bytes(bytes.data(), bytes.size()) == 1);
  return to_hex(bytes);
}

std::string prove_key(std::string_view key, std::string_view purpose,
                      std::initializer_list<std::string_view> parts) {
  std::string text = fmt::format("{}:{}", purpose.size(), purpose);
  for (const std::string_view part : parts) text += fmt::format("{}:{}", part.size(), part);
  Digest digest{};
  BATON_CHECK(HMAC(EVP_sha256(), key.empty() ? "" : key.data(), static_cast<int>(key.size()),
                   reinterpret_cast<const uint8_t*>(text.data()), text.size(), digest.data(),
                   nullptr) != nullptr);
  return to_hex(digest);
}

bool is_valid_proof(std::string_view proof, std::string_view key, std::string_view purpose,
                    std::initializer_list<std::string_view> parts) {
  return proof.size() == kProofSize &&
         CRYPTO_memcmp(proof.data(), prove_key(key, purpose, parts).data(), kProofSize) == 0;
}

bool is_loopback(std::string_view host) {
  const std::optional<std::string> address = parse_address(host);
  return address && (address->starts_with("127.") || address == "::1");
}

std::optional<std::string> parse_address(std::string_view host) {
  if (host == "localhost") return "127.0.0.1";
  if (host.find('\0') != std::string_view::npos) return {};
  const std::string text(without_brackets(host));
  if (in_addr v4{}; ::inet_pton(AF_INET, text.c_str(), &v4) == 1) return address_text(AF_INET, &v4);
  in6_addr v6{};
  if (::inet_pton(AF_INET6, text.c_str(), &v6) != 1) return {};
  return IN6_IS_ADDR_V4MAPPED(&v6) ? address_text(AF_INET, &v6.s6_addr[12]) : address_text(AF_INET6, &v6);
}

std::string resolve_address(std::string_view host) {
  if (const std::optional<std::string> address = parse_address(host)) return *address;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = host.find('\0') != std::string_view::npos
                        ? EAI_NONAME
                        : ::getaddrinfo(std::string(host).c_str(), nullptr, &hints, &first);
  if (error != 0) reject("cannot look up '{}': {}", host, ::gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);
  for (const addrinfo* found = first; found; found = found->ai_next) {
    if (found->ai_family == AF_INET)
      return address_text(AF_INET, &reinterpret_cast<const sockaddr_in*>(found->ai_addr)->sin_addr);
  }
  return address_text(AF_INET6, &reinterpret_cast<const sockaddr_in6*>(first->ai_addr)->sin6_addr);
}

}  // namespace baton
