#include "kernels/cpu/sampler.h"

#include <cfloat>

#include "kernels/cpu/target.h"
#include "kernels/noise.h"

namespace baton::cpu {
namespace {

// Finite and not zero, so that 0 and -infinity times it are still 0 and -infinity.
float scale_for(double temperature) {
  return temperature == 0 ? 1 : static_cast<float>(std::clamp<double>(1 / temperature, FLT_MIN, FLT_MAX));
}

}  // namespace

void Sampler::run(const Sample& op, std::span<Sampler> samplers, ThreadPool& pool) {
  // A row that is spread out pays for a few barriers, and the rows then go one after another.
  if (const int rows = op.rows.size(); rows * rows < pool.size()) {
    samplers[0].logits_.expect(nullptr);
    for (const SampleRow& row : op.rows) samplers[0].run(op, row, &pool);
  } else {
    pool.for_each(rows, [&](int item, int thread) {
      samplers[thread].logits_.expect(item + 1 < rows ? op.logits.row<float>(op.rows[item + 1].row)
                                                      : nullptr);
      samplers[thread].run(op, op.rows[item], nullptr);
    });
  }
}

void Sampler::run(const Sample& op, const SampleRow& row, ThreadPool* pool) {
  const Values logits(op.logits.row<float>(row.row), op.logits.cols);
  Values scored = logits;
  float scale = row.scored == Scored::kScaled ? scale_for(row.temperature) : 1;
  SampleResult result{.token = row.given.value_or(-1)};
  if (!row.given) {
    const Values values = edit(logits.first(op.vocabulary), row);
    const bool processed = row.alternatives && row.scored == Scored::kProcessed;
    const bool truncated = row.temperature > 0 && (row.min_p > 0 || row.top_k > 0 || row.top_p < 1);
    logits_.open(values, pool);
    result.token = draw(values, row, processed && truncated);
    if (processed && result.token >= 0) {
      scored = truncated ? only_kept(values) : values;
      scale = scale_for(row.temperature);
    }
  }
  auto* out = op.results.row<int32_t>(row.row);
  if (row.alternatives && result.token >= 0) {
    logits_.open(scored, pool);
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

// With `list_kept`, leaves in kept_ the tokens that were drawn from.
Token Sampler::draw(Values values, const SampleRow& row, bool list_kept) {
  if (logits_.most() == kMinusInfinity) return -1;
  if (row.temperature == 0) return logits_.likeliest();

  const float scale = scale_for(row.temperature), least = std::max(row.min_p, FLT_TRUE_MIN);
  const bool has_top_k = row.top_k > 0 && row.top_k < std::ssize(values);
  if (!has_top_k && !list_kept) return logits_.draw(scale, least, row.top_p, row.noise_key);

  kept_.clear();
  if (has_top_k) {
    logits_.find_best(row.top_k, values.size(), best_);
    for (const Candidate& candidate : best_) kept_.push_back({candidate});
  } else {
    kept_.resize(values.size());
    for (Token token = 0; token < std::ssize(values); ++token) kept_[token] = {{token, values[token]}};
  }
  weigh_candidates(scale, least);
  if (row.top_p < 1 && !kept_.empty()) keep_nucleus(row.top_p);
  Race race(row.noise_key);
  for (const Weighted& candidate : kept_) race.enter(candidate.token, candidate.weight);
  return race.winner();
}

// Drops those that weigh less than `least`.
void Sampler::weigh_candidates(float scale, float least) {
  float values[kDrawBlock], weights[kDrawBlock];
  for (size_t first = 0; first < kept_.size(); first += kDrawBlock) {
    const size_t count = std::min<size_t>(kDrawBlock, kept_.size() - first);
    for (size_t i = 0; i < count; ++i) values[i] = kept_[first + i].value;
    kernels_.exponentials({values, count}, logits_.most(), scale, weights);
    for (size_t i = 0; i < count; ++i) kept_[first + i].weight = weights[i];
  }
  std::erase_if(kept_, [&](const Weighted& candidate) { return !(candidate.weight >= least); });
}

void Sampler::keep_nucleus(double top_p) {
  const auto mass = [&](auto first, auto last) {
    int64_t sum = 0;
    for (; first != last; ++first) sum += fixed_point(first->weight);
    return sum;
  };
  const int64_t total = mass(kept_.begin(), kept_.end());
  int64_t wanted = nucleus_mass(top_p, total);
  // Tokens this light cannot, all together, outweigh what is left out. That is most of a vocabulary.
  const int64_t light = (total - wanted) / std::ssize(kept_);
  std::erase_if(kept_, [&](const Weighted& candidate) { return fixed_point(candidate.weight) < light; });

  // The last token kept lies in [low, high), and `wanted` is the mass still to be found from `low` on.
  auto low = kept_.begin(), high = kept_.end();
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
  kept_.erase(high, kept_.end());
}

Sampler::Values Sampler::only_kept(Values values) {
  edited_.assign(values.size(), kMinusInfinity);
  for (const Candidate& candidate : kept_) edited_[candidate.token] = candidate.value;
  return edited_;
}

void Sampler::score(Values values, int vocabulary, float scale, const SampleRow& row, SampleResult& result,
                    int32_t* listed) {
  const float most = logits_.most();
  const double total = logits_.weigh(scale);
  if (!(total >= 1)) {
    result = {.token = -1};
    return;
  }
  const double log_total = portable_log(total);
  const auto logprob = [&](float value) {
    const double exact = row.normalize ? (double{value} - most) * scale - log_total : double{value} * scale;
    return static_cast<float>(std::min<double>(exact, FLT_MAX));  // a logit over a tiny temperature
  };
  result.logprob = logprob(values[result.token]);
  result.rank = 1 + logits_.count_likelier(result.token, vocabulary);

  logits_.find_best(*row.alternatives, vocabulary, best_);
  result.listed = best_.size();
  for (size_t i = 0; i < best_.size(); ++i) {
    const SampleResult::Alternative alternative{best_[i].token, logprob(best_[i].value)};
    std::memcpy(listed + 2 * i, &alternative, sizeof alternative);
  }
}

}  // namespace baton::cpu
