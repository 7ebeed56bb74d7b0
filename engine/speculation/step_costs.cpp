#include "engine/speculation/step_costs.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace baton {
namespace {

constexpr double kFirstSlope = 0.1, kLeastSlope = 0.005, kMostSlope = 1.5;
constexpr double kLeastEvidence = 0.2, kMostEvidence = 16;
constexpr double kSinking = 0.9997;  // in each step: to a half in 2,300
constexpr double kQuickSinking = 0.97;
constexpr int kCleanSteps = 3;
constexpr int kFullPromptRows = 24;  // fewer say more about reading the weights than about a row

/// A step that was interrupted moves the mean only a little.
void blend(double& mean, double value) {
  mean = mean == 0 ? value : mean + 0.15 * (std::min(value, 2 * mean) - mean);
}

}  // namespace

StepCosts::StepCosts(double drafter_size) : drafter_size_(drafter_size) {
  for (Load& load : loads_) {
    for (Piece& piece : load.pieces) piece.slope = kFirstSlope;
    load.drafter_pass = 0.6 * drafter_size;
  }
}

size_t StepCosts::class_of(int decodes) {
  return std::min<size_t>(std::bit_width(static_cast<unsigned>(decodes - 1)),
                          std::tuple_size_v<decltype(loads_)> - 1);
}

bool StepCosts::needs_plain_step(int decodes) const {
  const Load& now = load(decodes);
  return now.since_plain >= 1 + now.plain_evidence * now.plain_evidence / 8;
}

double StepCosts::step(int decodes, int drafts) const {
  const double each = 1.0 * drafts / decodes;
  double cost = 1;
  for (int i = 0; kBends[i] < each; ++i)
    cost += load(decodes).pieces[i].slope * (std::min(each, kBends[i + 1]) - kBends[i]);
  return cost;
}

double StepCosts::drafter_row(int decodes) const {
  const Load& now = load(decodes);
  const bool measured = prompt_row_seconds_ > 0 && now.plain_seconds > 0;
  return drafter_size_ * (measured ? prompt_row_seconds_ / now.plain_seconds : now.pieces[0].slope / decodes);
}

// The pieces between the two steps share the error, each as far as it is still in doubt.
void StepCosts::compare(const TimedStep& fewer, const TimedStep& more) {
  const int decodes = more.decodes;
  const double from = 1.0 * fewer.drafts / decodes, to = 1.0 * more.drafts / decodes;
  const double seen = step(decodes, fewer.drafts) * more.seconds / fewer.seconds;
  const double error = std::clamp((seen - step(decodes, more.drafts)) / (to - from), -1.0, 1.0);
  Load& now = loads_[class_of(decodes)];
  auto& pieces = now.pieces;
  const bool from_plain = fewer.drafts == 0;
  if (from_plain) now.plain_evidence = std::min(now.plain_evidence + std::min(to, 1.0), kMostEvidence);
  double least_slope = kMostSlope;
  for (int i = 0; i < kPieces; ++i) {
    Piece& piece = pieces[i];
    const double overlap = std::min(to, kBends[i + 1]) - std::max(from, kBends[i]);
    if (overlap > 0) {
      const double weight = std::min(overlap, 1.0);
      piece.evidence = std::clamp(piece.evidence + weight, kLeastEvidence + weight, kMostEvidence);
      const double evidence =
          from_plain ? std::min(piece.evidence, kLeastEvidence + now.plain_evidence) : piece.evidence;
      piece.slope = std::clamp(piece.slope + error * weight / evidence, kLeastSlope, kMostSlope);
    } else if (i > 0 && piece.evidence == 0) {
      piece.slope = least_slope;
    }
    least_slope = std::min(least_slope, piece.slope);
  }
}

void StepCosts::record(const TimedStep& timed) {
  const std::optional<TimedStep> before = std::exchange(last_, {});
  if (timed.seconds <= 0) return;
  if (timed.prompt_rows >= kFullPromptRows)
    blend(prompt_row_seconds_, timed.seconds / (timed.prompt_rows + timed.decodes + timed.drafts));
  if (timed.prompt_rows > 0 || timed.decodes == 0) return;
  last_ = timed;

  if (before && before->decodes == timed.decodes && before->drafts != timed.drafts)
    before->drafts < timed.drafts ? compare(*before, timed) : compare(timed, *before);
  Load& now = loads_[class_of(timed.decodes)];
  now.since_plain =
      timed.drafts == 0 ? 0 : now.since_plain + std::min(1.0 * timed.rejected / timed.decodes, 1.0);
  const double plain = timed.seconds / step(timed.decodes, timed.drafts);
  blend(now.plain_seconds, plain);
  if (timed.drafter_passes > 0) blend(now.drafter_pass, timed.drafter_seconds / timed.drafter_passes / plain);
  now.drafter_pass *= kSinking;
  // One interrupted step can make longer drafts look dear. While all are accepted, little is lost by a retry.
  now.clean_steps = timed.drafts > 0 && timed.rejected == 0 ? now.clean_steps + 1 : 0;
  for (int i = 0; i < kPieces; ++i) {
    Piece& piece = now.pieces[i];
    const bool retry = now.clean_steps >= kCleanSteps && kBends[i] * timed.decodes >= timed.drafts;
    const double sinking = retry ? kQuickSinking : kSinking;
    piece.slope = std::max(piece.slope * sinking, kLeastSlope);
    piece.evidence *= sinking * sinking;
  }
}

}  // namespace baton
