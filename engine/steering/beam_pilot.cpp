#include <algorithm>
#include <utility>

#include "engine/steering/beam_search.h"
#include "engine/steering/pilot.h"

namespace baton {
namespace {

/// A round begins when each live beam has a sequence, and ends when the last has returned its logits.
class BeamPilot final : public Pilot {
 public:
  BeamPilot(const Request& request, Lengths lengths, const Parts& parts)
      : parts_(parts),
        search_(request, lengths.max_output, parts.sampled_vocabulary),
        choices_(request.choices),
        edits_(request.edit_logits) {}

  void start(SequenceId first) override { begin_round({first}); }

  void steer(Progress& progress) override {
    if (progress.logits.empty()) return;
    const auto beam = std::ranges::find(sequences_, progress.id) - sequences_.begin();
    logits_.at(beam) = std::make_shared<const std::vector<float>>(std::exchange(progress.logits, {}));
    if (std::ranges::count(logits_, nullptr) > 0) return;
    edits_ ? ask() : end_round({});
  }

  void resume(std::vector<float> logits) override { end_round(logits); }
  void abort() override { report(); }
  int rounds() const override { return search_.length(); }

 private:
  void begin_round(std::vector<SequenceId> sequences) {
    sequences_ = std::move(sequences);
    logits_.assign(sequences_.size(), nullptr);
  }

  void ask() {
    LogitsToEdit question;
    for (size_t beam = 0; beam < logits_.size(); ++beam) {
      question.tokens.push_back(search_.tokens_of(beam));
      question.logits.insert(question.logits.end(), logits_[beam]->begin(), logits_[beam]->end());
    }
    parts_.reply.ask(std::move(question));
  }

  void end_round(std::span<const float> edited) {
    const std::optional<std::vector<BeamSearcher::Move>> moves = search_.advance(logits_, edited);
    if (!moves) return parts_.reply.fail(kNoTokenLeft);
    if (moves->empty()) return report();
    std::vector<Branch> branches;
    for (const auto [parent, token] : *moves) branches.push_back({sequences_[parent], token});
    begin_round(parts_.scheduler.branch(branches));
  }

  /// The reply ends each beam by its own rules, which are the search's. The others it aborts.
  void report() {
    std::vector<FoundBeam> found = search_.best(choices_);
    for (int choice = 0; choice < choices_; ++choice) {
      FoundBeam beam = choice < std::ssize(found) ? std::move(found[choice]) : FoundBeam();
      parts_.reply.add_tokens(choice, std::move(beam.tokens), std::move(beam.logits));
      parts_.reply.set_beam_score(choice, beam.logprob_sum, beam.score);
    }
    parts_.reply.abort();
  }

  const Parts parts_;
  BeamSearcher search_;
  const int choices_;
  const bool edits_;
  std::vector<SequenceId> sequences_;  // of each live beam
  std::vector<SharedLogits> logits_;   // likewise; null until they have come
};

}  // namespace

std::unique_ptr<Pilot> make_beam_pilot(const Request& request, Lengths lengths, const Pilot::Parts& parts) {
  return std::make_unique<BeamPilot>(request, lengths, parts);
}

}  // namespace baton
