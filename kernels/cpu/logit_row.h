// The passes over a whole row of logits. A row is cut into fixed pieces, whose results are merged in order,
// so one thread and many give the same bits.
#pragma once

#include <span>
#include <vector>

#include "common/ids.h"
#include "kernels/cpu/rows/kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace baton::cpu {

struct Candidate {
  Token token;
  float value;

  /// The likelier comes first.
  bool operator<(const Candidate& other) const {
    return value > other.value || (value == other.value && token < other.token);
  }
};

/// The draw of kernels/sample.h, among the tokens that are entered in any order.
class Race {
 public:
  explicit Race(uint64_t key) : key_(key) {}

  void enter(Token token, double weight);
  /// False only if no token whose weight over its noise is at most `bound` can still win.
  bool is_open_to(float bound) const { return bound > 0 && bound >= best_ * kMargin; }
  Token winner() const { return winner_; }

 private:
  static constexpr double kMargin = 0.999;  // covers rounding

  uint64_t key_;
  double best_ = 0;
  Token winner_ = -1;
};

/// Of `total`, the mass that top_p asks for. A token is in the nucleus if likelier ones hold less than this.
int64_t nucleus_mass(double top_p, int64_t total);

class LogitRow {
 public:
  explicit LogitRow(const RowKernels& kernels) : kernels_(kernels) {}

  /// The values must stay as they are while the row is used. Without a pool, the caller does every piece.
  void open(std::span<const float> values, ThreadPool* pool);

  /// The largest value that is a number, or -infinity.
  float most() const { return most_; }
  Token likeliest() const;
  /// The `count` likeliest possible tokens below `vocabulary`, in order.
  void find_best(size_t count, int vocabulary, std::vector<Candidate>& best);
  /// How many tokens below `vocabulary` are likelier.
  int count_likelier(Token token, int vocabulary);

  /// Gives each token the weight exp((value - most) * scale), and returns their sum.
  double weigh(float scale);
  /// Draws from the nucleus of the tokens that weigh at least `least`, which is positive. -1 if there is
  /// none.
  Token draw(float scale, float least, double top_p, uint64_t key);

 private:
  struct alignas(64) Piece {
    float total;
    int likelier;
    Mass mass;
  };

  template <class Work>
  void for_pieces(const Work& work);
  std::span<const float> part(Range tokens) const { return values_.subspan(tokens.begin, tokens.size()); }
  Range tokens_of(size_t block) const;
  Token race(const Candidate& rejected, float least, uint64_t key) const;
  Mass mass_above(Token token, float least);

  const RowKernels& kernels_;
  ThreadPool* pool_ = nullptr;
  std::span<const float> values_;
  float most_ = 0;
  std::vector<float> weights_;          // by token
  std::vector<float> maxima_, bounds_;  // by block, of the values and of RowKernels::race_bound
  std::vector<float> ranked_maxima_;
  std::vector<Piece> pieces_;
};

}  // namespace baton::cpu
