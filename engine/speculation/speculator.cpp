#include "engine/speculation/speculator.h"

#include <algorithm>

namespace baton {
namespace {

/// A lag of a few rows hides in the drafter's first pass.
constexpr int kSmallLag = 4;

/// An answer is taken to go on for as long as it has, or for a paragraph.
int horizon_of(const Sequence& sequence) {
  return std::min(sequence.room_for_drafts() + 1, std::max<int>(sequence.output.size(), 64));
}

}  // namespace

Speculator::Speculator(const SpeculativeConfig& config, Scheduler& scheduler, const std::string& model_name,
                       Censor censor)
    : config_(config),
      scheduler_(scheduler),
      censor_(std::move(censor)),
      costs_(config.on_workers() ? config.size : 0) {
  if (config.method == "ngram") make_drafter_ = ngram_drafters(config);
  if (config.on_workers()) make_drafter_ = network_drafters();

  const metrics::Labels labels{{"engine", "0"}, {"model_name", model_name}};
  verified_ = &registry_.counter("vllm:spec_decode_num_drafts_total", "Runs that verified drafts.", labels);
  drafted_ = &registry_.counter("vllm:spec_decode_num_draft_tokens_total", "Draft tokens.", labels);
  accepted_ =
      &registry_.counter("vllm:spec_decode_num_accepted_tokens_total", "Accepted draft tokens.", labels);
  for (int position = 0; position < config.draft_limit(); ++position) {
    metrics::Labels at = labels;
    at.emplace_back("position", std::to_string(position));
    accepted_at_.push_back(&registry_.counter("vllm:spec_decode_num_accepted_tokens_per_pos_total",
                                              "Accepted draft tokens, by their place in the draft.", at));
  }
}

Offer Speculator::censored(const Sequence& sequence, Offer offer) const {
  if (!censor_ || !sequence.job().guide) return offer;
  const std::optional<int> admitted = censor_(sequence, offer.tokens);
  if (!admitted) return {};
  if (!offer.tokens.empty()) offer.chances.resize(*admitted);
  offer.tokens.resize(*admitted);
  return offer;
}

std::vector<int> Speculator::choose(std::span<const Bid> bids, int decodes) const {
  if (config_.adaptive) return choose_draft_lengths(bids, decodes, costs_);
  std::vector<int> lengths;
  for (const Bid& bid : bids) lengths.push_back(static_cast<int>(bid.offer.chances.size()));
  return lengths;
}

bool Speculator::prepare() {
  const bool overlaps = scheduler_.has_steps_in_flight();
  if (!overlaps) flights_.clear();  // a reset may have dropped some
  if (!make_drafter_) return true;
  if (std::ranges::any_of(flights_, &Flight::verifies)) return false;
  std::erase_if(drafters_, [this](const auto& entry) { return !scheduler_.contains(entry.first); });

  std::vector<SequenceId> ids;
  std::vector<Bid> bids;
  int decodes = 0;
  bool prompts = false;
  for (const Sequence* sequence : scheduler_.running()) {
    prompts |= sequence->prompt_rows() > 0;
    if (!sequence->decoding()) continue;
    ++decodes;
    const int limit = std::min(config_.draft_limit(), sequence->room_for_drafts());
    if (limit <= 0) continue;
    std::unique_ptr<Drafter>& drafter = drafters_[sequence->id];
    if (!drafter) drafter = make_drafter_();
    if (sequence->output.empty()) continue;
    ids.push_back(sequence->id);
    bids.push_back({censored(*sequence, drafter->offer(sequence->history(), limit)), horizon_of(*sequence)});
  }
  catching_up_ = false;
  // A step that computes a prompt has no arithmetic to spare.
  if (bids.empty() || (prompts && config_.adaptive)) return true;
  if (config_.adaptive && !overlaps && costs_.needs_plain_step(decodes)) return true;

  const std::vector<int> lengths = choose(bids, decodes);
  for (size_t i = 0; i < bids.size(); ++i) {
    if (lengths[i] == 0) continue;
    if (overlaps) return false;
    const Offer& offer = bids[i].offer;
    catching_up_ |= offer.lag > kSmallLag;
    if (offer.tokens.empty()) {
      scheduler_.order_guesses(ids[i], lengths[i]);
    } else {
      scheduler_.propose(ids[i], {offer.tokens.begin(), offer.tokens.begin() + lengths[i]});
    }
  }
  return true;
}

void Speculator::on_submit(const StepRequest& step, Clock::time_point now) {
  Flight& flight =
      flights_.emplace_back(Flight{.step = step.id, .submitted = now, .catches_up = catching_up_});
  for (const Run& run : step.runs) {
    flight.drafts.push_back(static_cast<int>(run.drafts.size()));
    flight.verifies |= !run.drafts.empty() || run.guesses > 0;
    (run.count == 1 ? flight.decodes : flight.prompt_rows) += run.count;
  }
}

void Speculator::count(int drafts, int accepted) {
  verified_->add(1);
  drafted_->add(drafts);
  accepted_->add(accepted);
  for (int position = 0; position < accepted && position < std::ssize(accepted_at_); ++position)
    accepted_at_[position]->add(1);
}

void Speculator::on_output(const ModelRunnerOutput& output, Clock::time_point now) {
  const Clock::time_point free_since = std::exchange(last_output_, now);
  std::erase_if(flights_, [&](const Flight& flight) { return flight.step < output.step; });
  if (flights_.empty() || flights_.front().step != output.step) return;
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();

  TimedStep timed{.decodes = flight.decodes,
                  .prompt_rows = flight.prompt_rows,
                  .drafter_seconds = static_cast<double>(output.drafter_micros) / 1e6};
  timed.seconds = std::chrono::duration<double>(now - std::max(flight.submitted, free_since)).count() -
                  timed.drafter_seconds;
  for (size_t i = 0; i < output.runs.size() && i < flight.drafts.size(); ++i) {
    const RunOutput& run = output.runs[i];
    const int drafts = flight.drafts[i] + run.guessed;
    timed.drafts += drafts;
    if (!flight.catches_up) timed.drafter_passes = std::max(timed.drafter_passes, run.guessed);
    if (run.tokens.empty()) continue;
    const int accepted = static_cast<int>(run.tokens.size()) - 1;
    timed.rejected += drafts - accepted;
    if (drafts > 0) count(drafts, accepted);
    if (const auto found = drafters_.find(run.id); found != drafters_.end()) found->second->on_output(run);
  }
  costs_.record(timed);
}

}  // namespace baton
