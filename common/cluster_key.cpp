#include "common/cluster_key.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <array>

#include "common/errors.h"
#include "common/hash.h"

namespace baton {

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

}  // namespace baton
