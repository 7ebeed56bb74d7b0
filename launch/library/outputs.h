// Gathers a request's updates into results: one for each token of a stream, or one at the end.
#pragma once

#include <optional>
#include <vector>

#include "baton/executor.h"
#include "engine/request.h"
#include "launch/library/engine_request.h"

namespace baton {

class Outputs {
 public:
  Outputs(const executor::Request& request, int vocabulary, Front front);

  bool has_beams() const { return beams_.size() > 1; }
  /// Of the best beam, in all.
  int tokens_generated() const { return taken_ + static_cast<int>(beams_.front().tokens.size()); }

  /// Returns a result if one is due.
  std::optional<executor::Result> add(RequestUpdate update);
  /// The final one, for a request that ends here with what it has.
  executor::Result cut_short();

 private:
  /// The lists hold what the next result will have.
  struct Beam {
    executor::Tokens tokens;
    std::vector<float> log_probs, logits;
    float cum_log_prob = 0;
    executor::FinishReason finish = executor::FinishReason::kNotFinished;
  };

  void add(ChoiceUpdate update, Beam& beam) const;
  executor::FinishReason finish(FinishReason reason, Beam& beam) const;
  executor::Result take(bool is_final);
  HostTensor take_generation_logits();

  bool streaming_;
  bool repeats_;  // each result has all log probabilities so far, and the prompt's logits
  executor::OutputConfig wanted_;
  std::optional<Token> end_id_;
  int vocabulary_;
  executor::Tokens prefix_;  // of each output
  std::vector<Beam> beams_;
  std::optional<HostTensor> context_logits_;
  int taken_ = 0;  // tokens of the best beam
};

}  // namespace baton
