// Keeps the place in a passage that the output copies, across the small edits that break an n-gram match.
#pragma once

#include "engine/speculation/ngram_index.h"

namespace baton {

class Bookmark {
 public:
  /// Call it after each `append`.
  void follow(const NgramIndex& index) {
    if (placed_) step(index);
    const int length = index.match_length();
    if (length < kPassage || (placed_ && (index.follower() == place_ || length <= run_))) return;
    *this = {};
    placed_ = true;
    place_ = index.follower();
    run_ = length;
  }

  /// Whether the output has left its passage, and has come back to it or may yet.
  bool edited() const { return placed_ && edited_; }
  /// Of the token that should come next.
  int place() const { return place_; }
  /// The tokens copied since the last edit.
  int run() const { return run_; }

 private:
  static constexpr int kPassage = 8;      // tokens of a match
  static constexpr int kLongestEdit = 4;  // in tokens left out, and in tokens put in

  void step(const NgramIndex& index) {
    const Token token = index.read(index.size() - 1, 0);
    if (index.read(place_, 0) == token) {
      ++place_;
      if (++run_ >= kLongestEdit) strayed_ = 0;
      return;
    }
    // A few tokens may have agreed by chance, so the search starts again where the passage was left.
    if (strayed_ == 0) left_at_ = place_;
    place_ = left_at_;
    edited_ = true;
    run_ = 0;
    placed_ = ++strayed_ <= kLongestEdit;
    for (int skipped = 0; skipped <= kLongestEdit && place_ + skipped + 1 < index.size(); ++skipped) {
      if (index.read(place_, skipped) != token) continue;
      place_ += skipped + 1;
      run_ = 1;
      return;
    }
  }

  bool placed_ = false, edited_ = false;
  int place_ = 0, run_ = 0;
  int left_at_ = 0, strayed_ = 0;  // the edit under way: its place, and the tokens that did not follow
};

}  // namespace baton
