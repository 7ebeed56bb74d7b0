// A guess at what an instance's prefix cache holds, from the prompts that were sent there.
#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace baton::router {

/// The router has no tokenizer, so it deals in bytes. A token, as text or as an id, counts as four.
inline constexpr size_t kBytesPerToken = 4, kChunkBytes = 16 * kBytesPerToken;
inline constexpr size_t kMaxPromptChunks = 8192, kMaxIndexChunks = 131072;

struct PromptKey {
  /// For each whole chunk, a hash of the salt and of all bytes up to the chunk's end.
  std::vector<uint64_t> chunks;
  size_t bytes = 0;

  /// A collision costs a cache miss and nothing more, so the hash is a quick one. `seed` should be secret.
  static PromptKey of(std::string_view prompt, std::string_view salt, uint64_t seed);
};

/// Forgets what was used longest ago, and a prompt's end before its start, as the cache does.
class PrefixIndex {
 public:
  explicit PrefixIndex(size_t capacity) : capacity_(capacity) {}
  PrefixIndex(const PrefixIndex&) = delete;
  PrefixIndex& operator=(const PrefixIndex&) = delete;

  /// How many of the first chunks it holds.
  size_t match(std::span<const uint64_t> chunks) const;
  void add(std::span<const uint64_t> chunks);
  void clear() {
    places_.clear();
    by_age_.clear();
  }
  size_t size() const { return by_age_.size(); }

 private:
  const size_t capacity_;
  std::list<uint64_t> by_age_;  // newest first
  std::unordered_map<uint64_t, std::list<uint64_t>::iterator> places_;
};

}  // namespace baton::router
