// Beam search as arithmetic on logits. It knows nothing of sequences or steps. docs/beam-search.md has the
// rules.
#pragma once

#include <cmath>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/request.h"
#include "worker/logit_edits.h"

namespace baton {

using SharedLogits = std::shared_ptr<const std::vector<float>>;

struct FoundBeam {
  std::vector<ScoredToken> tokens;
  std::vector<float> logits;  // with Request::output_logits
  float logprob_sum = -HUGE_VALF, score = -HUGE_VALF;
};

class BeamSearcher {
 public:
  /// Requires a normalised request with beams. Only ids below `vocabulary` are chosen.
  BeamSearcher(const Request& request, int max_output, int vocabulary);

  /// The output tokens of each live beam. At first there is one beam, which has none.
  int length() const { return length_; }
  /// The prompt, and a live beam's output.
  std::vector<Token> tokens_of(size_t beam) const;

  /// A live beam: one of the round before, and a token.
  struct Move {
    int parent = 0;
    Token token = 0;
  };
  /// Takes each live beam's logits; `edited`, unless it is empty, holds the rows to use in their place.
  /// Returns the new live beams, best first, or none when the search is over. Returns nothing if it can find
  /// no output.
  std::optional<std::vector<Move>> advance(std::span<const SharedLogits> logits,
                                           std::span<const float> edited = {});

  /// Up to `count`, best first. While the search goes on, live beams count as if they ended here.
  std::vector<FoundBeam> best(int count) const;

 private:
  struct Link {
    ScoredToken scored;
    SharedLogits logits;
  };
  struct Beam {
    std::vector<Token> output;
    std::vector<std::shared_ptr<const Link>> links;  // for each token, if logprobs or logits are wanted
    float logprob_sum = 0;
  };
  struct Candidate {
    Move move;
    float logprob_sum = 0;
  };

  void add_candidates(int beam, std::vector<float> logprobs, std::vector<Candidate>& candidates);
  Beam extend(const Candidate& candidate, const SharedLogits& logits, std::span<const float> logprobs) const;
  bool ends(const Move& move) const;
  double score_at(float logprob_sum, size_t length) const;
  double score(const Beam& beam) const { return score_at(beam.logprob_sum, beam.output.size()); }
  void keep_best(std::vector<Beam>& beams, size_t count) const;
  bool over() const;

  const BeamSearch rules_;
  const int max_output_, vocabulary_;
  const std::vector<std::vector<Token>> stop_sequences_;
  const bool keeps_logits_;
  Admission sequence_;         // the prompt and the sampling rules, as the editor takes them
  std::vector<bool> allowed_;  // empty: all
  LogitEditor editor_;
  int length_ = 0;
  std::vector<Beam> live_{1}, ended_;  // both best first
};

}  // namespace baton
