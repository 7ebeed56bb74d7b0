// Where one sequence's drafts come from, and how likely each is to be accepted.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cache_manager/prefix_cache.h"
#include "comm/step.h"
#include "common/config.h"

namespace baton {

/// The drafts that could follow a sequence's last token.
struct Offer {
  std::vector<double> chances;  // for each: that it and all before it are accepted
  std::vector<Token> tokens;    // empty where the workers make them
  int lag = 0;                  // rows that the workers' drafter must compute first
};

class Drafter {
 public:
  virtual ~Drafter() = default;

  /// At most `limit` drafts. Each call's history extends the last one's.
  virtual Offer offer(const TokenHistory& history, int limit) = 0;
  /// A run of the sequence has sampled.
  virtual void on_output(const RunOutput& /*output*/) {}
};

/// Makes a sequence's drafter. Each starts from what the earlier ones have learnt, and must not outlive this.
using DrafterFactory = std::function<std::unique_ptr<Drafter>()>;

/// Guesses that the text goes on as it did where its last few tokens last occurred.
DrafterFactory ngram_drafters(const SpeculativeConfig& config);
/// Stands for the network that the workers run.
DrafterFactory network_drafters();

/// How often something has come true lately.
class Odds {
 public:
  /// `memory` is about the number of trials that count.
  void add(bool hit, double memory) {
    fade(memory);
    hits_ += hit ? 1 : 0;
    trials_ += 1;
  }
  void fade(double memory) {
    hits_ -= hits_ / memory;
    trials_ -= trials_ / memory;
  }
  /// `prior` counts as `weight` trials.
  double estimate(double prior, double weight) const { return (hits_ + prior * weight) / (trials_ + weight); }

 private:
  double hits_ = 0, trials_ = 0;
};

}  // namespace baton
