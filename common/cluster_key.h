// The secret that the instances of a fleet share. It is never sent: a peer shows that it holds the key by
// answering a random challenge. Without a key, only loopback addresses are bound or reached.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace baton {

/// Nonces and proofs are hexadecimal text of these lengths.
inline constexpr size_t kNonceSize = 32, kProofSize = 64;

/// A challenge that nobody can predict.
std::string random_nonce();

/// HMAC-SHA-256 of `purpose` and `parts`, each after its length. Give each side of each protocol its own
/// purpose, so that no proof can be reflected or used elsewhere. The key may be empty.
std::string prove_key(std::string_view key, std::string_view purpose,
                      std::initializer_list<std::string_view> parts);

/// Whether `proof` is what prove_key gives. The time it takes says nothing of where they differ.
bool is_valid_proof(std::string_view proof, std::string_view key, std::string_view purpose,
                    std::initializer_list<std::string_view> parts);

}  // namespace baton
