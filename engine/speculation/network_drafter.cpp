#include <optional>

#include "engine/speculation/drafter.h"

namespace baton {
namespace {

/// A network's guesses are known only where they were paid for. So what is known fades while none are made,
/// and the estimate returns to a hopeful one, which leads to another try.
class NetworkDrafter final : public Drafter {
 public:
  explicit NetworkDrafter(Odds& all) : all_(all) {}

  Offer offer(const TokenHistory&, int limit) override {
    if (!lag_) return {};
    const double each = own_.estimate(all_.estimate(kHope, 10), 12);
    Offer offer{.lag = *lag_};
    for (double chance = each; std::ssize(offer.chances) < limit; chance *= each)
      offer.chances.push_back(chance);
    return offer;
  }

  void on_output(const RunOutput& output) override {
    lag_ = output.drafter_lag;
    const int accepted = static_cast<int>(output.tokens.size()) - 1;
    for (int i = 0; i < output.guessed && i <= accepted; ++i) {
      own_.add(i < accepted, kOwnMemory);
      all_.add(i < accepted, kSharedMemory);
    }
    if (output.guessed > 0) return;
    own_.fade(kOwnMemory);
    all_.fade(kSharedMemory);
  }

 private:
  static constexpr double kHope = 0.75, kOwnMemory = 50, kSharedMemory = 500;

  Odds& all_;
  Odds own_;
  std::optional<int> lag_;
};

}  // namespace

DrafterFactory network_drafters() {
  return [all = std::make_shared<Odds>()] { return std::make_unique<NetworkDrafter>(*all); };
}

}  // namespace baton
