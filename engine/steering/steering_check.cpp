#include "engine/steering/steering_check.h"

#include <cmath>

#include "common/errors.h"
#include "engine/scheduler/capacity.h"

namespace baton {
namespace {

constexpr double kMaxLengthPenalty = 16;

void refuse_with_beams(bool asked, std::string_view field, std::string_view hint = "") {
  if (asked) reject_field(field, "{} cannot be used with beam search{}", field, hint);
}

void check_guarantee(int width, Lengths lengths, const RequestLimits::Guarantee& room) {
  if (width > room.seats) {
    reject_field("beam_width",
                 "beam_width is {}, but guaranteed_no_evict needs a seat for each beam, and "
                 "--max-num-seqs and --max-num-batched-tokens give {}",
                 width, room.seats);
  }
  if (const int64_t blocks = blocks_at_longest(room.pool, lengths, width); blocks > room.pool.blocks) {
    reject_field("max_tokens",
                 "max_tokens is {}, so {} beams may take {} KV blocks, but guaranteed_no_evict can "
                 "promise only the pool's {}",
                 lengths.max_output, width, blocks, room.pool.blocks);
  }
}

void check_beams(const Request& request, const BeamSearch& beams, Lengths lengths,
                 const RequestLimits& limits) {
  if (beams.width < 1 || beams.width > kMaxChoices)
    reject_field("beam_width", "beam_width must be from 1 to {}, not {}", kMaxChoices, beams.width);
  if (request.choices > beams.width)
    reject_field("n", "n is {}, but the search has only {} beams", request.choices, beams.width);
  if (!(std::abs(beams.length_penalty) <= kMaxLengthPenalty)) {
    reject_field("length_penalty", "length_penalty must be from -{0} to {0}, not {1}", kMaxLengthPenalty,
                 beams.length_penalty);
  }
  check_copies(request, beams.width, "beam_width");  // each beam goes through the lists in each round
  const SamplingParams& sampling = request.sampling;
  refuse_with_beams(!request.text.stop.empty(), "stop", ", which looks at no text; stop at token ids");
  if (request.guide)
    reject_field("use_beam_search",
                 "beam search cannot be used with structured output or a budget for reasoning");
  refuse_with_beams(sampling.temp_scaled_logprobs, "temp_scaled_logprobs");
  refuse_with_beams(sampling.top_p_normalized_logprobs, "top_p_normalized_logprobs");
  refuse_with_beams(sampling.logprobs && !limits.raw_logprobs, "logprobs",
                    " unless --logprobs-mode is raw_logprobs");
  if (limits.guarantee) check_guarantee(beams.width, lengths, *limits.guarantee);
}

// Output logits leave with their tokens, but those of beams are kept to the end: a row for each beam and
// round.
void check_memory(const Request& request, Lengths lengths, int vocabulary) {
  const int64_t rounds = request.output_logits ? lengths.max_output : 1;
  const int64_t beam_rows = request.beams ? request.beams->width * rounds : 0;
  const int64_t prompt_rows = request.prompt_logits ? lengths.prompt : 0;
  const int64_t bytes = (beam_rows + prompt_rows) * vocabulary * int64_t{sizeof(float)};
  if (bytes <= kMaxHeldLogitBytes) return;
  const char* field = prompt_rows >= beam_rows ? "prompt_logits"
                      : request.output_logits  ? "output_logits"
                                               : "beam_width";
  reject_field(field, "{} would have {} rows of {} logits held at once, which is {} bytes; the limit is {}",
               field, beam_rows + prompt_rows, vocabulary, bytes, kMaxHeldLogitBytes);
}

}  // namespace

void check_steering(const Request& request, Lengths lengths, const RequestLimits& limits) {
  const char* wish = request.beams           ? "beam search"
                     : request.edit_logits   ? "edit_logits"
                     : request.prompt_logits ? "prompt_logits"
                                             : nullptr;
  if (wish == nullptr) return;
  if (lengths.max_output == 0)
    reject_field("max_tokens", "max_tokens must be at least 1 for {}, not 0", wish);
  if (!request.resumed.empty())
    reject_field("resumed", "resumed cannot be used with {}; start the request again", wish);
  if (request.beams) {
    check_beams(request, *request.beams, lengths, limits);
  } else if (request.edit_logits && request.choices > 1) {
    reject_field("n", "n must be 1 for edit_logits without beam search, not {}", request.choices);
  }
  check_memory(request, lengths, limits.vocabulary);
}

}  // namespace baton
