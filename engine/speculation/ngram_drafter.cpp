#include <algorithm>
#include <array>

#include "engine/speculation/drafter.h"
#include "engine/speculation/ngram_index.h"

namespace baton {
namespace {

/// The longer a match has lasted, the likelier it goes on. Each class of lengths has odds of its own.
constexpr std::array kShortestOfClass{1, 2, 3, 4, 6, 9, 16, 32};
constexpr std::array kUsualOdds{0.15, 0.3, 0.45, 0.55, 0.7, 0.8, 0.9, 0.95};
using OddsByLength = std::array<Odds, kUsualOdds.size()>;

size_t class_of(int length) {
  return std::ranges::upper_bound(kShortestOfClass, length) - kShortestOfClass.begin() - 1;
}

/// Every token of the output shows whether the guess at it was right, drafted or not. So it learns for free.
class NgramDrafter final : public Drafter {
 public:
  NgramDrafter(const SpeculativeConfig& config, OddsByLength& all)
      : index_(config.min_ngram, config.max_ngram), all_(all) {}

  Offer offer(const TokenHistory& history, int limit) override {
    while (index_.size() < std::ssize(history.prompt)) index_.append(history.prompt[index_.size()]);
    while (index_.size() < history.size()) learn(history.output[index_.size() - history.prompt.size()]);
    Offer offer;
    double chance = 1;
    for (int ahead = 0; ahead < limit && index_.match_length() > 0; ++ahead) {
      const size_t kind = class_of(index_.match_length() + ahead);
      chance *= own_[kind].estimate(all_[kind].estimate(kUsualOdds[kind], 20), 6);
      offer.chances.push_back(chance);
      offer.tokens.push_back(index_.guess(ahead));
    }
    return offer;
  }

 private:
  void learn(Token token) {
    if (index_.match_length() > 0) {
      const size_t kind = class_of(index_.match_length());
      own_[kind].add(index_.guess(0) == token, 100);
      all_[kind].add(index_.guess(0) == token, 1000);
    }
    index_.append(token);
  }

  NgramIndex index_;
  OddsByLength& all_;
  OddsByLength own_;
};

}  // namespace

DrafterFactory ngram_drafters(const SpeculativeConfig& config) {
  return [config, all = std::make_shared<OddsByLength>()] {
    return std::make_unique<NgramDrafter>(config, *all);
  };
}

}  // namespace baton
