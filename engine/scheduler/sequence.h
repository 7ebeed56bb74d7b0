// What the scheduler knows of a request and of each of its choices.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cache_manager/cache_manager.h"
#include "comm/step.h"
#include "engine/request.h"

namespace baton {

/// The lease of another instance that a job fills with its prompt's KV, from `first_block` on.
struct Destination {
  ExportStart start;
  int first_block = 0;
};

/// Who has a say in a job's tokens, besides the workers. A sequence of such a job stops at each token: its
/// run returns the logits, and it is then parked until it is answered.
enum class Steering {
  kNone,
  kEdits,  // Scheduler::give_logits answers, and the workers sample
  kBeams,  // Scheduler::branch answers for all of the job's sequences. At first only one has a beam.
};

/// What a request's choices have in common.
struct Job {
  std::vector<Token> prompt;
  int max_output = 0;
  SamplingParams sampling;  // with prompt_logprobs set, the first choice scores the prompt
  int64_t priority = 0;
  std::string cache_salt;
  std::optional<PeerAddress> prefill;      // computes what is lacking of the prompt, until it fails to
  std::optional<Destination> destination;  // makes the job an export; max_output must be 0
  /// The job's one output is its prompt's pooled hidden state; max_output must be 1. kCls is not for here:
  /// it is kLast of the first token.
  std::optional<PoolingType> pooling;
  Steering steering = Steering::kNone;
  bool prompt_logits = false;  // the first choice returns them; max_output must not be 0
  bool output_logits = false;  // each run that samples from the model's logits returns them
  /// Its runs that sample are masked. The masks, and not the workers, then enforce min_tokens.
  std::shared_ptr<const Guide> guide;
  std::string request_id;  // for the logs and timelines of a transfer

  Lengths lengths() const { return {static_cast<int>(prompt.size()), max_output}; }
};

struct Choice {
  int index = 0;
  std::vector<Token> output;  // what it had produced before it came here
};

/// A job's choices, while any is left.
struct Family {
  Job job;
  SequenceId first{};                // the ids are consecutive
  std::optional<int> cached_tokens;  // set when the first is admitted; an import may raise it
  bool progressed = false;           // a Progress has told of cached_tokens, so they are final
  int width = 0;                     // the sequences that it began with
  bool batched = false;              // it has had a seat, so it belongs to the static batch

  bool has_beams() const { return job.steering == Steering::kBeams; }
};

/// Lower is more urgent: priority, then arrival, then choice.
using Urgency = std::pair<int64_t, SequenceId>;

/// Prefill, decode and recomputation are one thing: the positions written chase the sequence's length.
struct Sequence {
  SequenceId id{};
  int choice = 0;
  std::shared_ptr<Family> family;
  std::vector<Token> output;  // the accepted tokens that have come back
  BlockTable table;

  bool running = false;     // it has a seat and blocks; otherwise it waits
  bool on_workers = false;  // they hold a record of it
  int runs_in_flight = 0;
  int unseen = 0;          // runs in flight that sample
  bool verifying = false;  // a run in flight has drafts, or is steered: nothing follows until it is back
  bool parked = false;     // see Steering. It keeps its seat, if it has one, and is given none.
  bool preempted = false;  // that is why it waits
  bool masking = false;    // it has no rows until its next mask is ready
  bool forgoing = false;   // its run in flight was given a mask that allows nothing

  int unscored = 0;                 // trailing prompt tokens whose logprobs it still owes
  std::vector<Token> drafts;        // guesses at what follows `output`
  int guesses = 0;                  // in place of those: how many the workers' drafter is to make
  int logits_owed = 0;              // trailing prompt rows whose logits it still owes
  std::vector<float> given_logits;  // for the token after `output`, until that has come back

  bool importing = false;        // it is seated, and has no rows until its prompt's KV has come
  std::optional<LeaseId> lease;  // on the blocks that it waits for, once a step has granted it
  /// Set once the workers know of its export: the index of the next block to send. A lease cannot be begun
  /// again, so from then on the sequence keeps its seat.
  std::optional<int> next_to_send;

  const Job& job() const { return family->job; }
  Lengths lengths() const { return job().lengths(); }
  Urgency urgency() const { return {job().priority, id}; }
  TokenHistory history() const { return {job().cache_salt, job().prompt, output}; }

  /// On the workers, once the steps in flight have run.
  int length() const { return history().size() + unseen; }
  /// The positions that must hold KV now, or `ahead` tokens from now.
  int positions(int ahead = 0) const { return std::min(length() + ahead, lengths().max_positions()); }
  /// The rows that it could run in the next step.
  int rows() const { return verifying || parked || importing || masking ? 0 : positions() - table.written; }
  bool decoding() const { return rows() == 1 && table.written >= lengths().prompt; }
  int prompt_rows() const { return decoding() ? 0 : rows(); }

  /// The leading rows whose prompt logprobs are not wanted, or not wanted again.
  int scored_rows() const { return lengths().shared_positions() - unscored; }
  /// The first row whose logits it owes, or the prompt's length.
  int first_owed_logits() const { return lengths().prompt - logits_owed; }
  /// Whether the next token is to be sampled from `given_logits`.
  bool answered() const { return !given_logits.empty() && unseen == 0; }
  /// Whether each of its tokens takes a row of logits to or from the workers.
  bool moves_logits() const { return job().output_logits || job().steering != Steering::kNone; }
  /// The most drafts that could follow its last token.
  int room_for_drafts() const { return moves_logits() ? 0 : lengths().max_positions() - length(); }
  bool holds_prompt() const { return running && table.written >= lengths().shared_positions(); }
  bool preemptible() const { return !next_to_send; }
  /// An export never is: it holds its blocks until it is ended.
  bool complete() const {
    return std::ssize(output) == job().max_output && unscored == 0 && !job().destination;
  }
};

}  // namespace baton
