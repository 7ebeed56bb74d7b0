#include <algorithm>
#include <array>
#include <optional>

#include "engine/speculation/bookmark.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/ngram_index.h"

namespace baton {
namespace {

/// The longer a match has lasted, the likelier it goes on. Each class of lengths has odds of its own: first
/// those of an n-gram's match, and then those of a passage that is taken up again after an edit.
constexpr std::array kShortestOfClass{0, 1, 2, 3, 4, 6, 9, 16, 32};
constexpr std::array kUsualOdds{0.0, 0.15, 0.3,  0.45, 0.55, 0.7,  0.85, 0.95, 0.97,
                                0.3, 0.7,  0.85, 0.9,  0.93, 0.95, 0.95, 0.95, 0.97};
using OddsByLength = std::array<Odds, kUsualOdds.size()>;

/// An earlier place that the text may go on from.
struct Lead {
  int place = 0, length = 0;
  bool edited = false;

  size_t class_at(int ahead) const {
    const size_t kind = std::ranges::upper_bound(kShortestOfClass, length + ahead) - kShortestOfClass.begin();
    return kind - 1 + (edited ? kShortestOfClass.size() : 0);
  }
};

/// Every token of the output shows whether the guess at it was right, drafted or not. So it learns for free.
class NgramDrafter final : public Drafter {
 public:
  NgramDrafter(const SpeculativeConfig& config, OddsByLength& all)
      : index_(config.min_ngram, config.max_ngram), all_(all) {}

  Offer offer(const TokenHistory& history, int limit) override {
    while (index_.size() < std::ssize(history.prompt)) append(history.prompt[index_.size()]);
    while (index_.size() < history.size()) learn(history.output[index_.size() - history.prompt.size()]);
    const std::optional<Lead> lead = best_lead();
    Offer offer;
    double chance = 1;
    for (int ahead = 0; lead && ahead < limit; ++ahead) {
      chance *= odds(lead->class_at(ahead));
      offer.chances.push_back(chance);
      offer.tokens.push_back(index_.read(lead->place, ahead));
    }
    return offer;
  }

 private:
  double odds(size_t kind) const {
    return own_[kind].estimate(all_[kind].estimate(kUsualOdds[kind], 20), 12);
  }

  std::optional<Lead> best_lead() const {
    std::optional<Lead> lead;
    if (index_.match_length() > 0) lead = {index_.follower(), index_.match_length()};
    if (!bookmark_.edited()) return lead;
    const Lead resumed{bookmark_.place(), bookmark_.run(), true};
    const bool rival = lead && lead->place != resumed.place;
    return rival && odds(lead->class_at(0)) > odds(resumed.class_at(0)) ? *lead : resumed;
  }

  void append(Token token) {
    index_.append(token);
    bookmark_.follow(index_);
  }

  void learn(Token token) {
    if (const std::optional<Lead> lead = best_lead()) {
      const bool right = index_.read(lead->place, 0) == token;
      own_[lead->class_at(0)].add(right, 100);
      all_[lead->class_at(0)].add(right, 1000);
    }
    append(token);
  }

  NgramIndex index_;
  Bookmark bookmark_;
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
