// A thread takes a *piece* of a row at a time. What it notes of each *block* in it lets the serial parts skip
// nearly all blocks.
#include "kernels/cpu/logit_row.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/cpu/layout.h"
#include "kernels/noise.h"

namespace baton::cpu {
namespace {

constexpr int kPiece = 8 * kDrawBlock;

float just_below(float value) { return std::nextafter(value, kMinusInfinity); }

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

float Race::bar() const { return static_cast<float>(std::log(best_ * kMargin)); }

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

bool LogitRow::may_reach(size_t block, float scale, double log_weight) const {
  return (maxima_[block] - most_) * scale >= log_weight - 0.01;
}

/// Calls visit(candidate, weight) for each token of the block that weighs enough.
template <class Visit>
void LogitRow::for_weights(size_t block, const Draw& draw, const Visit& visit) const {
  const Range tokens = tokens_of(block);
  alignas(64) float weights[kDrawBlock];
  kernels_.exponentials(part(tokens), most_, draw.scale, weights);
  for (Token token = tokens.begin; token < tokens.end; ++token) {
    const float weight = weights[token - tokens.begin];
    if (weight >= draw.least) visit(Candidate{token, values_[token]}, weight);
  }
}

// The nucleus is never listed. The winner among all tokens wins in it too, if it belongs. If not, which
// happens about 1 - top_p of the time, the nucleus lies among the likelier tokens, and those race again.
Token LogitRow::draw(float scale, float least, double top_p, uint64_t key) {
  // Tokens this light cannot, all together, outweigh what top_p leaves out. That is most of a vocabulary.
  const double light =
      std::log(std::max<double>(least, (1 - top_p) / 2 / static_cast<double>(values_.size())));
  bounds_.resize(maxima_.size());
  for_pieces([&](Range tokens, Piece&) {
    for (int block = tokens.begin / kDrawBlock; block * kDrawBlock < tokens.end; ++block) {
      const Range own = tokens_of(block);
      for (int token = own.begin; next_values_ != nullptr && token < own.end; token += kLanes)
        __builtin_prefetch(next_values_ + token, 0, 2);
      bounds_[block] = may_reach(block, scale, light)
                           ? kernels_.race_bound(part(own), most_, scale, key, own.begin)
                           : kMinusInfinity;
    }
  });
  const Draw draw{scale, least, top_p, key};
  for (Candidate rejected{0, kMinusInfinity};;) {
    const Token winner = race(draw, rejected);
    if (winner < 0 || top_p >= 1 || winner == likeliest()) return winner;
    const Candidate candidate{winner, values_[winner]};
    const std::optional<bool> verdict = roughly_in_nucleus(draw, candidate);
    if (verdict ? *verdict : in_nucleus(draw, candidate)) return winner;
    rejected = candidate;
  }
}

Token LogitRow::race(const Draw& draw, const Candidate& rejected) const {
  Race race(draw.key);
  const auto enter_block = [&](size_t block) {
    for_weights(block, draw, [&](const Candidate& candidate, float weight) {
      if (candidate < rejected) race.enter(candidate.token, weight);
    });
    return race.bar();
  };
  const size_t favourite = std::ranges::max_element(bounds_) - bounds_.begin();
  float bar = enter_block(favourite);
  for (size_t block = 0; block < bounds_.size(); ++block) {
    if (bounds_[block] > bar && maxima_[block] >= rejected.value && block != favourite)
      bar = enter_block(block);
  }
  return race.winner();
}

/// Nothing if the token is too near the edge to tell, which a few in a hundred are, or if min_p takes part.
std::optional<bool> LogitRow::roughly_in_nucleus(const Draw& draw, const Candidate& candidate) {
  if (draw.least > FLT_MIN) return {};
  for_pieces([&](Range tokens, Piece& piece) {
    const int middle = std::clamp(candidate.token, tokens.begin, tokens.end);
    const RoughMass before =
        kernels_.rough_mass(part({tokens.begin, middle}), most_, draw.scale, just_below(candidate.value));
    const RoughMass after =
        kernels_.rough_mass(part({middle, tokens.end}), most_, draw.scale, candidate.value);
    piece.rough = {before.all + after.all, before.above + after.above};
  });
  double above = 0, rest = 0;
  for (const Piece& piece : pieces_) {
    above += piece.rough.above;
    rest += piece.rough.all - piece.rough.above;
  }
  constexpr double kRounding = 1e-4;
  if (above / (above + rest / RoughMass::kSlack) + kRounding < draw.top_p) return true;
  if (above / (above + rest * RoughMass::kSlack) - kRounding > draw.top_p) return false;
  return {};
}

bool LogitRow::in_nucleus(const Draw& draw, const Candidate& candidate) {
  const double light = std::log(std::max(draw.least, 0x1p-40F));  // 0 in fixed point
  for_pieces([&](Range tokens, Piece& piece) {
    int64_t all = 0, above = 0;
    for (int block = tokens.begin / kDrawBlock; block * kDrawBlock < tokens.end; ++block) {
      if (!may_reach(block, draw.scale, light)) continue;
      for_weights(block, draw, [&](const Candidate& other, float weight) {
        const bool likelier =
            other.token < candidate.token ? other.value >= candidate.value : other.value > candidate.value;
        all += fixed_point(weight);
        above += fixed_point(weight) * int64_t{likelier};  // a branch would be mispredicted
      });
    }
    piece.mass = all;
    piece.mass_above = above;
  });
  int64_t all = 0, above = 0;
  for (const Piece& piece : pieces_) {
    all += piece.mass;
    above += piece.mass_above;
  }
  return above < nucleus_mass(draw.top_p, all);
}

}  // namespace baton::cpu
