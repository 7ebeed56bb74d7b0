// What drafts add to the time of a step, as measured at each load.
#pragma once

#include <array>
#include <optional>

namespace baton {

/// A step that has been run.
struct TimedStep {
  int decodes = 0, drafts = 0, rejected = 0, prompt_rows = 0;
  int drafter_passes = 0;  // 0 also where the drafter had a lag to make up
  double seconds = 0;      // without the drafter's
  double drafter_seconds = 0;
};

/// Costs are shares of a plain step with as many decodes. They come from comparing neighbouring steps, so
/// they hold while contexts grow or the machine slows down. They start low, and sink while nothing is
/// measured, so whatever might pay gets tried.
class StepCosts {
 public:
  /// `drafter_size` is as SpeculativeConfig::size, or 0 where the workers have no drafter.
  explicit StepCosts(double drafter_size);

  void record(const TimedStep& step);

  /// Steps with drafts show only how they compare with each other, so now and then one must have none.
  /// Only rejected drafts can make a step a loss, so only they bring that on.
  bool needs_plain_step(int decodes) const;

  /// Of a whole step with so many drafts, 1 with none.
  double step(int decodes, int drafts) const;
  /// Of one pass of the workers' drafter.
  double drafter_pass(int decodes) const { return load(decodes).drafter_pass; }
  /// Of one row of its lag.
  double drafter_row(int decodes) const;

 private:
  /// In drafts for each decode. A step's cost is linear between two of these.
  static constexpr std::array kBends{0.0, 1.0, 2.0, 3.0, 5.0, 7.0, 11.0, 15.0, 1e9};
  static constexpr int kPieces = kBends.size() - 1;

  struct Piece {
    double slope = 0;
    double evidence = 0;  // with none, it has the least slope of those before it
  };
  struct Load {
    std::array<Piece, kPieces> pieces;
    double plain_seconds = 0, drafter_pass = 0;
    double plain_evidence = 0;  // from comparisons with a plain step
    double since_plain = 0;     // steps, each as far as it wasted a row for each decode
    int clean_steps = 0;        // in a row, whose drafts were all accepted
  };

  static size_t class_of(int decodes);
  const Load& load(int decodes) const { return loads_[class_of(decodes)]; }
  void compare(const TimedStep& fewer, const TimedStep& more);

  double drafter_size_;
  std::array<Load, 12> loads_;  // 1 decode, 2, up to 4, up to 8 and so on
  double prompt_row_seconds_ = 0;
  std::optional<TimedStep> last_;
};

}  // namespace baton
