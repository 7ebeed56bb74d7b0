// A thread takes a *piece* of a row at a time. What it notes of each *block* in it lets the serial parts skip
// nearly all blocks.
#include "kernels/cpu/logit_row.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/layout.h"
#include "kernels/noise.h"

namespace baton::cpu {
namespace {

constexpr int kPiece = 8 * kDrawBlock;
static_assert(kPiece <= kMostForMass);

float just_below(float value) { return std::nextafter(value, kMinusInfinity); }

/// Calls visit(part, bar) for the tokens before `token` and for the others. In each part, a token is likelier
/// than that one exactly if its value is above the bar.
template <class Visit>
void split_at(Range tokens, Candidate token, const Visit& visit) {
  const int middle = std::clamp(token.token, tokens.begin, tokens.end);
  if (middle > tokens.begin) visit(Range{tokens.begin, middle}, just_below(token.value));
  if (middle < tokens.end) visit(Range{middle, tokens.end}, token.value);
}

}  // namespace

void Race::enter(Token token, double weight) {
  // The noise is at least 1 - u, so most tokens lose without a logarithm.
  if (weight < best_ * kMargin * (1 - uniform_noise(key_, token))) return;
  const double result = weight / exponential_noise(key_, token);
  if (result > best_ || (result == best_ && token < winner_)) {
    best_ = result;
    winner_ = token;
  }
}

int64_t nucleus_mass(double top_p, int64_t total) {
  return std::clamp<int64_t>(std::ceil(top_p * static_cast<double>(total)), 1, total);
}

template <class Work>
void LogitRow::for_pieces(const Work& work) {
  const int size = values_.size(), count = pieces_.size();
  const auto one = [&](int index, int) {
    work(Range{index * kPiece, std::min(size, (index + 1) * kPiece)}, pieces_[index]);
  };
  if (pool_ != nullptr) return pool_->for_each(count, one);
  for (int index = 0; index < count; ++index) one(index, 0);
}

Range LogitRow::tokens_of(size_t block) const {
  const int first = block * kDrawBlock;
  return {first, std::min<int>(values_.size(), first + kDrawBlock)};
}

void LogitRow::open(std::span<const float> values, ThreadPool* pool) {
  values_ = values;
  pool_ = pool;
  pieces_.resize(ceil_div<size_t>(values.size(), kPiece));
  maxima_.resize(ceil_div<size_t>(values.size(), kDrawBlock));
  for_pieces([&](Range tokens, Piece&) {
    for (int block = tokens.begin / kDrawBlock; block * kDrawBlock < tokens.end; ++block)
      maxima_[block] = kernels_.maximum(part(tokens_of(block)));
  });
  most_ = kernels_.maximum(maxima_);
}

Token LogitRow::likeliest() const {
  const Range tokens = tokens_of(std::ranges::find(maxima_, most_) - maxima_.begin());
  return std::find(values_.begin() + tokens.begin, values_.end(), most_) - values_.begin();
}

void LogitRow::find_best(size_t count, int vocabulary, std::vector<Candidate>& best) {
  best.clear();
  if (count == 0) return;
  // If `count` blocks each reach some value, no token below it is wanted.
  float bar = kMinusInfinity;
  if (const size_t whole_blocks = vocabulary / kDrawBlock; count <= whole_blocks) {
    ranked_maxima_.assign(maxima_.begin(), maxima_.begin() + whole_blocks);
    std::ranges::nth_element(ranked_maxima_, ranked_maxima_.end() - count);
    bar = just_below(*(ranked_maxima_.end() - count));
  }
  const auto trim = [&] {
    std::nth_element(best.begin(), best.begin() + count - 1, best.end());
    best.resize(count);
    bar = best.back().value;
  };
  for (size_t block = 0; block < maxima_.size(); ++block) {
    if (!(maxima_[block] > bar)) continue;
    const Range tokens = tokens_of(block);
    for (Token token = tokens.begin; token < std::min(tokens.end, vocabulary); ++token) {
      if (values_[token] > bar) best.push_back({token, values_[token]});
    }
    if (best.size() >= 2 * count) trim();
  }
  if (best.size() > count) trim();
  std::sort(best.begin(), best.end());
}

int LogitRow::count_likelier(Token token, int vocabulary) {
  const float own = values_[token];
  for_pieces([&](Range tokens, Piece& piece) {
    int count = 0;
    for (int block = tokens.begin / kDrawBlock; block * kDrawBlock < tokens.end; ++block) {
      if (maxima_[block] < own) continue;
      const int end = std::min(tokens_of(block).end, vocabulary), first = std::min(block * kDrawBlock, end);
      const int middle = std::clamp(token, first, end);
      for (const float value : part({first, middle})) count += value >= own;
      for (const float value : part({middle, end})) count += value > own;
    }
    piece.likelier = count;
  });
  int count = 0;
  for (const Piece& piece : pieces_) count += piece.likelier;
  return count;
}

double LogitRow::weigh(float scale) {
  for_pieces([&](Range tokens, Piece& piece) {
    alignas(64) float weights[kPiece];
    piece.total = kernels_.exponentials(part(tokens), most_, scale, weights);
  });
  double total = 0;
  for (const Piece& piece : pieces_) total += piece.total;
  return total;
}

// The nucleus is never listed. The winner among all tokens wins in it too, if it belongs. If not, which
// happens about 1 - top_p of the time, the nucleus lies among the likelier tokens, and those race again.
Token LogitRow::draw(float scale, float least, double top_p, uint64_t key) {
  weights_.resize(std::max(weights_.size(), round_up<size_t>(values_.size(), kLanes)));
  bounds_.resize(maxima_.size());
  for_pieces([&](Range tokens, Piece&) {
    kernels_.exponentials(part(tokens), most_, scale, &weights_[tokens.begin]);
    for (int first = tokens.begin; first < tokens.end; first += kDrawBlock) {
      bounds_[first / kDrawBlock] =
          kernels_.race_bound(&weights_[first], std::min(kDrawBlock, tokens.end - first), least, key, first);
    }
  });
  for (Candidate rejected{0, kMinusInfinity};;) {
    const Token winner = race(rejected, least, key);
    if (winner < 0 || top_p >= 1) return winner;
    const Mass mass = mass_above(winner, least);
    if (mass.above < nucleus_mass(top_p, mass.all)) return winner;
    rejected = {winner, values_[winner]};
  }
}

Token LogitRow::race(const Candidate& rejected, float least, uint64_t key) const {
  Race race(key);
  const auto enter_block = [&](size_t block) {
    const Range tokens = tokens_of(block);
    for (Token token = tokens.begin; token < tokens.end; ++token) {
      if (Candidate{token, values_[token]} < rejected && weights_[token] >= least)
        race.enter(token, weights_[token]);
    }
  };
  const size_t favourite = std::ranges::max_element(bounds_) - bounds_.begin();
  enter_block(favourite);
  for (size_t block = 0; block < bounds_.size(); ++block) {
    if (race.is_open_to(bounds_[block]) && maxima_[block] >= rejected.value && block != favourite)
      enter_block(block);
  }
  return race.winner();
}

Mass LogitRow::mass_above(Token token, float least) {
  for_pieces([&](Range tokens, Piece& piece) {
    piece.mass = {};
    split_at(tokens, {token, values_[token]}, [&](Range some, float bar) {
      piece.mass += kernels_.mass(part(some), &weights_[some.begin], least, bar);
    });
  });
  Mass mass;
  for (const Piece& piece : pieces_) mass += piece.mass;
  return mass;
}

}  // namespace baton::cpu
