#include "kernels/cpu/sampler.h"

#include <cfloat>

#include "kernels/cpu/target.h"
#include "kernels/noise.h"

namespace baton::cpu {
namespace {

// Weights lie in [0, 1], so the sum over a vocabulary of up to 2^22 fits.
int64_t fixed_point(float weight) { return static_cast<int64_t>(weight * 0x1p40F); }

// Finite and not zero, so that 0 and -infinity times it are still 0 and -infinity.
float scale_for(double temperature) {
  return temperature == 0 ? 1 : static_cast<float>(std::clamp<double>(1 / temperature, FLT_MIN, FLT_MAX));
}

}  // namespace

void Sampler::run(const Sample& op, const SampleRow& row) {
  const Values logits(op.logits.row<float>(row.row), op.logits.cols);
  Values scored = logits;
  float scale = row.scored == Scored::kScaled ? scale_for(row.temperature) : 1;
  SampleResult result{.token = row.given.value_or(-1)};
  if (!row.given) {
    const Values values = edit(logits.first(op.vocabulary), row);
    result.token = draw(values, row);
    if (row.alternatives && row.scored == Scored::kProcessed) {
      const bool truncated = row.temperature > 0 && (row.min_p > 0 || row.top_k > 0 || row.top_p < 1);
      scored = truncated ? only_candidates(values) : values;
      scale = scale_for(row.temperature);
    }
  }
  auto* out = op.results.row<int32_t>(row.row);
  if (row.alternatives && result.token >= 0) {
    score(scored, op.vocabulary, scale, row, result, out + SampleResult::fields(0));
  }
  std::memcpy(out, &result, sizeof result);
}

Sampler::Values Sampler::edit(Values logits, const SampleRow& row) {
  if (row.edits.empty() && !row.allowed) return logits;
  edited_.assign(logits.begin(), logits.end());
  for (const LogitEdit& edit : row.edits) {
    float& value = edited_[edit.token];
    value += edit.bias;
    if (value == kMinusInfinity) continue;
    value = (value > 0 ? value / edit.repetition : value * edit.repetition) - edit.penalty;
    value = std::clamp(value, -FLT_MAX, FLT_MAX);
  }
  for (size_t first = 0; row.allowed && first < edited_.size(); first += 32) {
    uint32_t banned = first / 32 < row.allowed->size() ? ~(*row.allowed)[first / 32] : ~0U;
    for (size_t token = first; banned != 0 && token < edited_.size(); ++token, banned >>= 1) {
      if ((banned & 1) != 0) edited_[token] = kMinusInfinity;
    }
  }
  return edited_;
}

// Leaves in candidates_ the tokens that were drawn from.
Token Sampler::draw(Values values, const SampleRow& row) {
  candidates_.clear();
  const float most = kernels_.maximum(values);
  if (most == kMinusInfinity) return -1;
  if (row.temperature == 0) return std::ranges::find(values, most) - values.begin();

  exponentials(values, most, scale_for(row.temperature));
  const float least = std::max(row.min_p, FLT_TRUE_MIN);
  if (row.top_k > 0) {
    keep_best(values, row.top_k);
    std::erase_if(candidates_,
                  [&](const Candidate& candidate) { return !(weights_[candidate.token] >= least); });
  } else {
    candidates_.resize(values.size());
    size_t count = 0;
    for (Token token = 0; token < std::ssize(values); ++token) {
      candidates_[count] = {token, values[token]};
      count += weights_[token] >= least;
    }
    candidates_.resize(count);
  }
  if (row.top_p < 1 && !candidates_.empty()) keep_nucleus(row.top_p);
  return race(row.noise_key);
}

Sampler::Values Sampler::only_candidates(Values values) {
  edited_.assign(values.size(), kMinusInfinity);
  for (const Candidate& candidate : candidates_) edited_[candidate.token] = candidate.value;
  return edited_;
}

// Makes candidates_ a heap of the `count` likeliest possible tokens, with the least likely on top.
void Sampler::keep_best(Values values, size_t count) {
  candidates_.clear();
  float bar = count > 0 ? kMinusInfinity : HUGE_VALF;
  for (Token token = 0; token < std::ssize(values); ++token) {
    if (!(values[token] > bar)) continue;
    if (candidates_.size() == count) {
      std::pop_heap(candidates_.begin(), candidates_.end());
      candidates_.pop_back();
    }
    candidates_.push_back({token, values[token]});
    std::push_heap(candidates_.begin(), candidates_.end());
    if (candidates_.size() == count) bar = candidates_.front().value;
  }
}

// Keeps each candidate whose betters hold less than top_p of the mass.
void Sampler::keep_nucleus(double top_p) {
  const auto mass = [&](auto first, auto last) {
    int64_t sum = 0;
    for (; first != last; ++first) sum += fixed_point(weights_[first->token]);
    return sum;
  };
  const int64_t total = mass(candidates_.begin(), candidates_.end());
  int64_t wanted = std::clamp<int64_t>(std::ceil(top_p * static_cast<double>(total)), 1, total);
  // Tokens this light cannot, all together, outweigh what is left out. That is most of a vocabulary.
  const int64_t light = (total - wanted) / std::ssize(candidates_);
  std::erase_if(candidates_,
                [&](const Candidate& candidate) { return fixed_point(weights_[candidate.token]) < light; });

  // The last token kept lies in [low, high), and `wanted` is the mass still to be found from `low` on.
  auto low = candidates_.begin(), high = candidates_.end();
  while (high - low > 1) {
    const auto middle = low + (high - low) / 2;
    std::nth_element(low, middle, high);
    const int64_t upper = mass(low, middle);
    if (upper >= wanted) {
      high = middle;
    } else {
      wanted -= upper;
      low = middle;
    }
  }
  candidates_.erase(high, candidates_.end());
}

Token Sampler::race(uint64_t key) const {
  Token winner = -1;
  double best = 0;
  for (const Candidate& candidate : candidates_) {
    const double weight = weights_[candidate.token];
    // The noise is at least 1 - u, so most tokens lose without a logarithm. The margin covers rounding.
    if (weight < best * 0.999 * (1 - uniform_noise(key, candidate.token))) continue;
    const double result = weight / exponential_noise(key, candidate.token);
    if (result > best || (result == best && candidate.token < winner)) {
      best = result;
      winner = candidate.token;
    }
  }
  return winner;
}

float Sampler::exponentials(Values values, float most, float scale) {
  weights_.resize(round_up<size_t>(values.size(), kLanes));
  return kernels_.exponentials(values, most, scale, weights_.data());
}

void Sampler::score(Values values, int vocabulary, float scale, const SampleRow& row, SampleResult& result,
                    int32_t* listed) {
  const float most = kernels_.maximum(values), total = exponentials(values, most, scale);
  if (!(total >= 1)) {
    result = {.token = -1};
    return;
  }
  const double log_total = portable_log(total);
  const auto logprob = [&](float value) {
    const double exact = row.normalize ? (double{value} - most) * scale - log_total : double{value} * scale;
    return static_cast<float>(std::min<double>(exact, FLT_MAX));  // a logit over a tiny temperature
  };
  const float own = values[result.token];
  result.logprob = logprob(own);
  result.rank = 1;
  const int lower = std::min(result.token, vocabulary);
  for (int token = 0; token < lower; ++token) result.rank += values[token] >= own;
  for (int token = lower; token < vocabulary; ++token) result.rank += values[token] > own;

  keep_best(values.first(vocabulary), *row.alternatives);
  std::sort_heap(candidates_.begin(), candidates_.end());
  result.listed = candidates_.size();
  for (size_t i = 0; i < candidates_.size(); ++i) {
    const SampleResult::Alternative alternative{candidates_[i].token, logprob(candidates_[i].value)};
    std::memcpy(listed + 2 * i, &alternative, sizeof alternative);
  }
}

}  // namespace baton::cpu
