// The passes over a whole row of logits. A row is cut into fixed pieces, whose results are merged in order,
// so one thread and many give the same bits.
#pragma once

#include <optional>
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
  /// A token cannot win if ln(weight / noise) is below this, with room for rounding.
  float bar() const;
  Token winner() const { return winner_; }

 private:
  static constexpr double kMargin = 0.999;  // covers rounding

  uint64_t key_;
  double best_ = 0;
  Token winner_ = -1;
};

/// Weights lie in [0, 1], so the sum over a vocabulary of up to 2^22 fits.
constexpr int64_t fixed_point(float weight) { return static_cast<int64_t>(weight * 0x1p40F); }

/// Of `total`, the mass that top_p asks for. A token is in the nucleus if likelier ones hold less than this.
int64_t nucleus_mass(double top_p, int64_t total);

class LogitRow {
 public:
  explicit LogitRow(const RowKernels& kernels) : kernels_(kernels) {}

  /// The values must stay as they are while the row is used. Without a pool, the caller does every piece.
  void open(std::span<const float> values, ThreadPool* pool);

  /// A row as long, which will probably be opened next, or null. A draw prefetches it.
  void expect(const float* values) { next_values_ = values; }

  /// The largest value that is a number, or -infinity.
  float most() const { return most_; }
  Token likeliest() const;
  /// The `count` likeliest possible tokens below `vocabulary`, in order.
  void find_best(size_t count, int vocabulary, std::vector<Candidate>& best);
  /// How many tokens below `vocabulary` are likelier.
  int count_likelier(Token token, int vocabulary);

  /// A token's weight is exp((value - most) * scale). Returns their sum.
  double weigh(float scale);
  /// Draws from the nucleus of the tokens that weigh at least `least`, which is positive. -1 if there is
  /// none.
  Token draw(float scale, float least, double top_p, uint64_t key);

 private:
  struct alignas(64) Piece {
    float total;
    int likelier;
    RoughMass rough;
    int64_t mass, mass_above;
  };

  struct Draw {
    float scale, least;
    double top_p;
    uint64_t key;
  };

  template <class Work>
  void for_pieces(const Work& work);
  std::span<const float> part(Range tokens) const { return values_.subspan(tokens.begin, tokens.size()); }
  Range tokens_of(size_t block) const;
  bool may_reach(size_t block, float scale, double log_weight) const;
  template <class Visit>
  void for_weights(size_t block, const Draw& draw, const Visit& visit) const;
  Token race(const Draw& draw, const Candidate& rejected) const;
  std::optional<bool> roughly_in_nucleus(const Draw& draw, const Candidate& candidate);
  bool in_nucleus(const Draw& draw, const Candidate& candidate);

  const RowKernels& kernels_;
  ThreadPool* pool_ = nullptr;
  std::span<const float> values_;
  const float* next_values_ = nullptr;
  float most_ = 0;
  std::vector<float> maxima_, bounds_;  // by block, of the values and of RowKernels::race_bound
  std::vector<float> ranked_maxima_;
  std::vector<Piece> pieces_;
};

}  // namespace baton::cpu
