// What the engine asks of the workers in one step, and what comes back.
//
// A step holds only what changed. A worker keeps each admitted sequence's tokens and block table, and
// appends the tokens that it samples, so a step may run a token that the engine has not yet seen.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "comm/kv_transfer.h"
#include "comm/sampling_params.h"
#include "common/ids.h"

namespace baton {

/// A sequence that the workers do not hold: new, resumed, or back after preemption.
struct Admission {
  SequenceId id{};
  int choice = 0;             // its index among the request's n; enters the random numbers
  std::vector<Token> tokens;  // the prompt, then the output so far
  int prompt_length = 0;
  SamplingParams sampling;

  bool operator==(const Admission&) const = default;
};

/// `to` becomes a copy of `from`, in every layer, before the step's forward pass. The swap space's blocks are
/// numbered after the pool's, and appear only here.
/// A step's copies are made in order: one may read, or overwrite, a block of an earlier one.
struct BlockCopy {
  BlockId from{}, to{};

  bool operator==(const BlockCopy&) const = default;
};

/// One sequence's share of a step. A sequence has at most one in a step.
struct Run {
  SequenceId id{};
  /// Computes positions [start, start + count) of the sequence's tokens; KV before `start` must be cached.
  int start = 0;
  int count = 0;
  /// Entries of the block table from index `first_new_block` on. They replace what was there, and what
  /// came after. With no entries the table stays as it is.
  int first_new_block = 0;
  std::vector<BlockId> new_blocks;

  /// Chooses the next token. Requires that start + count is the sequence's length.
  bool sample = false;
  /// With `sample`: guesses at the following tokens, computed as further rows. Each is accepted when it
  /// equals what is sampled in its place, so 1 to drafts.size() + 1 tokens come back. The KV of a rejected
  /// draft is dead: the next run starts at the last token returned, and overwrites it.
  std::vector<Token> drafts;
  /// With `sample`: the step's StepMasks hold this run's masks, and sampling waits for them.
  bool masked = false;

  /// Returns the logprob of each prompt token that a row of this run predicts: positions
  /// [start + 1, min(start + count + 1, prompt_length)). Requires SamplingParams::prompt_logprobs.
  bool score_prompt = false;
  /// Return the logits, and the hidden states after the final norm, of this many of the last rows.
  int logits_rows = 0;
  int hidden_rows = 0;
  /// Adds those hidden states, in order, to a sum that the sequence has kept since position 0. Only the run
  /// that reaches the sequence's end returns anything: one row, the sum. Requires hidden_rows == count.
  bool sum_hidden = false;
  /// With `sample`, and no drafts: the token is chosen from these logits, and not from the model's.
  std::vector<float> given_logits;
  /// With `sample`, one row and no drafts: the workers' drafter makes up to this many, and they are verified.
  int guesses = 0;

  bool operator==(const Run&) const = default;
};

/// Applied in the order of its members. With no runs it only updates the workers' records.
struct StepRequest {
  uint64_t id = 0;
  TransferOrders transfers;
  std::vector<SequenceId> released;  // finished, aborted or preempted; the same id may be admitted again
  std::vector<Admission> admitted;
  std::vector<BlockCopy> copies;
  std::vector<Run> runs;

  bool operator==(const StepRequest&) const = default;
};

/// Follows a step that has a masked run, and may be sent while its forward pass is under way.
struct StepMasks {
  uint64_t step = 0;
  /// One for each sampled row (1 + drafts) of each masked run, in order. Bit t % 32 of word t / 32 allows
  /// token t; tokens past the last word are not allowed.
  std::vector<std::vector<uint32_t>> allowed;

  bool operator==(const StepMasks&) const = default;
};

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;  // may be -infinity in the processed modes

  bool operator==(const TokenLogprob&) const = default;
};

/// A token at one position. All but `token` are filled only when logprobs were asked for.
struct ScoredToken {
  Token token = 0;
  float logprob = 0;
  int rank = 0;                   // 1 for the likeliest; among equals the lowest id comes first
  std::vector<TokenLogprob> top;  // likeliest first

  bool operator==(const ScoredToken&) const = default;
};

struct RunOutput {
  SequenceId id{};
  std::vector<ScoredToken> tokens;  // empty without Run::sample
  std::vector<ScoredToken> prompt;  // see Run::score_prompt
  std::vector<float> logits;        // [logits_rows, vocabulary]
  std::vector<float> hidden;        // [hidden_rows, hidden size]
  /// A token could not be sampled or scored: every one was ruled out, or the model gave NaN. `prompt` and
  /// `tokens` end before that row, and the sequence must be released. A run already planned for it is
  /// harmless.
  bool stuck = false;
  int guessed = 0;  // the drafts that were made for Run::guesses
  /// With `sample`: the rows that the drafter had yet to compute, after its work in this step.
  int drafter_lag = 0;

  bool operator==(const RunOutput&) const = default;
};

struct ModelRunnerOutput {
  uint64_t step = 0;
  std::vector<RunOutput> runs;  // one for each of StepRequest::runs, in order
  int64_t drafter_micros = 0;   // the time that Run::guesses took
  /// It only tells the guesses, as each run's `tokens`, since their masks depend on them.
  bool preview = false;

  bool operator==(const ModelRunnerOutput&) const = default;
};

}  // namespace baton
