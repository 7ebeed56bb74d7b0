// Follows a growing text, and knows an earlier place where its last tokens occurred.
#pragma once

#include <cstdint>
#include <vector>

#include "common/ids.h"

namespace baton {

/// A token costs a constant time, on average. The index is a hash table that keeps only the latest of the
/// n-grams that collide, so it may miss a match, but never reports a false one.
class NgramIndex {
 public:
  /// Matches are measured up to this length.
  static constexpr int kLongestMatch = 32;

  /// It looks for the last `longest` tokens, and then for fewer, down to `shortest`.
  NgramIndex(int shortest, int longest) : shortest_(shortest), longest_(longest) {}

  /// A match that the token continues is kept, unless a longer one is found.
  void append(Token token);

  int size() const { return static_cast<int>(tokens_.size()); }
  /// How many of the last tokens the match covers; 0 if there is none.
  int match_length() const { return matched_; }
  /// The place just after the match. Requires a match.
  int follower() const { return follower_; }
  /// The token `ahead` of a place in the text. Past the text's end it repeats from there.
  Token read(int place, int ahead) const { return tokens_[place + ahead % (size() - place)]; }

 private:
  /// Calls visit(n, slot) for each n-gram that ends before `end`, shortest first.
  template <class Visit>
  void for_each_slot(int end, Visit visit);
  int common_length(int end) const;
  void grow();

  int shortest_, longest_;
  std::vector<Token> tokens_;
  std::vector<int32_t> ends_;  // by hash: the position after the n-gram; 0: none
  int follower_ = 0, matched_ = 0;
};

}  // namespace baton
