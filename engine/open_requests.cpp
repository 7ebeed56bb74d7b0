#include "engine/open_requests.h"

#include <fmt/core.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <set>
#include <utility>

#include "engine/metrics/request_report.h"

namespace baton {
namespace {

/// The choices that need the workers. If none does and the prompt is to be scored, the first does that.
std::vector<Choice> choices_to_run(Request& request, const Reply& reply) {
  if (request.beams) return std::vector<Choice>(request.beams->width);
  std::vector<Choice> choices;
  for (int index = 0; index < request.choices; ++index) {
    if (!reply.open(index)) continue;
    choices.push_back({.index = index});
    if (!request.resumed.empty()) choices.back().output = std::move(request.resumed[index].output);
  }
  if (choices.empty() && reply.awaits_scores()) choices.emplace_back();
  return choices;
}

/// The first token sees no other, so its hidden state needs none of them run.
std::optional<PoolingType> pooling_to_run(Request& request) {
  if (!request.pooling) return std::nullopt;
  if (request.pooling->type != PoolingType::kCls) return request.pooling->type;
  request.prompt.resize(1);
  return PoolingType::kLast;
}

/// What is wrong with an answer to a LogitsToEdit of `asked` logits, or nothing.
std::string fault_of_edit(const std::vector<float>& logits, size_t asked) {
  if (asked == 0) return "logits were given back, but the request had none waiting to be edited";
  if (logits.size() != asked)
    return fmt::format("{} logits were to be edited, but {} came back", asked, logits.size());
  const auto nan = std::ranges::find_if(logits, [](float logit) { return std::isnan(logit); });
  return nan == logits.end() ? ""
                             : fmt::format("the edited logits have NaN at index {}", nan - logits.begin());
}

/// That of the choice that has ended last.
std::string_view outcome_of(const RequestUpdate& last) {
  if (!last.error.empty()) return "error";
  const auto finish = last.choices.empty() ? std::nullopt : last.choices.back().finish;
  return finish == FinishReason::kAbort ? "abort" : finish == FinishReason::kLength ? "length" : "stop";
}

}  // namespace

void OpenRequests::add(Submission submission) {
  Request& request = submission.request;
  Open opened{.handle = submission.handle,
              .lengths = submission.lengths,
              .reply = std::move(submission.reply),
              .on_update = std::make_shared<UpdateCallback>(std::move(submission.on_update)),
              .timelines = std::vector<ChoiceTimeline>(request.choices, {.arrived = submission.arrived}),
              .id = request.id,
              .versions = numerics_id_.empty() ? VersionLog() : VersionLog(request),
              .beams = request.beams.has_value(),
              .on_seated = std::move(submission.on_seated)};
  Open& open = requests_.emplace(submission.handle, std::move(opened)).first->second;

  const std::vector<Choice> choices = choices_to_run(request, open.reply);
  // Otherwise the first update waits for the first step, which settles cached_tokens.
  if (choices.empty()) return touch(open);
  if (!open.reply.awaits_scores()) request.sampling.prompt_logprobs.reset();
  const std::optional<PoolingType> pooling = pooling_to_run(request);
  const Pilot::Parts parts{scheduler_, open.reply, vocabulary_, sampled_vocabulary_};
  if (open.beams) {
    open.pilot = make_beam_pilot(request, open.lengths, parts);
    request.sampling = {.prompt_logprobs = request.sampling.prompt_logprobs};  // the workers sample nothing
  } else if (request.edit_logits) {
    open.pilot = make_edit_pilot(request, parts);
  }
  const Steering steering = open.beams ? Steering::kBeams : open.pilot ? Steering::kEdits : Steering::kNone;
  open.sequences = scheduler_.add({.prompt = std::move(request.prompt),
                                   .max_output = open.lengths.max_output,
                                   .sampling = std::move(request.sampling),
                                   .priority = request.priority,
                                   .cache_salt = std::move(request.cache_salt),
                                   .prefill = std::move(request.prefill),
                                   .pooling = pooling,
                                   .steering = steering,
                                   .prompt_logits = request.prompt_logits,
                                   .output_logits = request.output_logits,
                                   .guide = std::move(request.guide),
                                   .request_id = std::string(client_id(request.id))},
                                  choices);
  for (size_t i = 0; i < choices.size(); ++i) owners_[open.sequences[i]] = {&open, choices[i].index};
  for (size_t i = 0; i < choices.size() && !request.drafts.empty(); ++i) {
    if (choices[i].output.empty()) scheduler_.propose(open.sequences[i], request.drafts);
  }
  if (open.pilot) open.pilot->start(open.sequences.front());
}

void OpenRequests::abort(RequestHandle handle) {
  const auto found = requests_.find(handle);
  if (found == requests_.end() || found->second.reply.ended()) return;
  Open& request = found->second;
  if (request.pilot) request.pilot->abort();
  request.reply.abort();
  touch(request);
}

void OpenRequests::resume(RequestHandle handle, std::vector<float> logits, Clock::time_point now) {
  const auto found = requests_.find(handle);
  if (found == requests_.end() || found->second.reply.ended()) return;
  Open& request = found->second;
  if (std::string fault = fault_of_edit(logits, request.reply.logits_asked()); !fault.empty()) {
    request.reply.fail(std::move(fault));
  } else {
    std::ranges::replace(logits, HUGE_VALF, FLT_MAX);
    request.reply.answered();
    request.pilot->resume(std::move(logits));
    record_rounds(request, now);
  }
  touch(request);
}

std::vector<std::string> OpenRequests::abort_named(const std::optional<std::vector<std::string>>& ids) {
  const std::set<std::string> wanted = ids ? std::set(ids->begin(), ids->end()) : std::set<std::string>();
  std::set<std::string> aborted;
  for (const auto& [handle, request] : requests_) {
    if (request.reply.ended() || (ids && !wanted.contains(request.id))) continue;
    aborted.insert(request.id);
    abort(handle);
  }
  return {aborted.begin(), aborted.end()};
}

void OpenRequests::set_version(std::string name, std::string numerics_id) {
  version_ = std::move(name);
  numerics_id_ = std::move(numerics_id);
}

void OpenRequests::fail(SequenceId id, const std::string& error) {
  const auto owner = owners_.find(id);
  if (owner == owners_.end()) return;
  Open& request = *owner->second.request;
  request.reply.fail(error);
  touch(request);
}

void OpenRequests::fail_all(const std::string& error) {
  for (auto& [handle, request] : requests_) {
    if (request.reply.ended()) continue;
    request.reply.fail(error);
    touch(request);
  }
}

std::optional<StepRequest> OpenRequests::plan(Clock::time_point now) {
  std::optional<StepRequest> step = scheduler_.plan();
  if (!step) return step;
  metrics_.record_step(*step);
  for (const Admission& admission : step->admitted) mark_scheduled(admission.id, now);
  for (const Import& import : scheduler_.news().imports) mark_scheduled(import.id, now);
  return step;
}

void OpenRequests::mark_scheduled(SequenceId id, Clock::time_point now) {
  const auto owner = owners_.find(id);
  if (owner == owners_.end()) return;
  Open& request = *owner->second.request;
  if (request.timelines[owner->second.choice].scheduled) return;
  request.timelines[owner->second.choice].scheduled = now;
  if (request.on_seated) std::exchange(request.on_seated, nullptr)();
  if (request.beams) std::ranges::fill(request.timelines, ChoiceTimeline(request.timelines.front()));
}

void OpenRequests::advance(std::vector<Progress> progress, Clock::time_point now) {
  for (Progress& made : progress) {
    const auto owner = owners_.find(made.id);
    // It is gone if a sibling failed the request in this same step.
    if (owner != owners_.end()) advance(Owner(owner->second), std::move(made), now);
  }
}

void OpenRequests::advance(const Owner& owner, Progress progress, Clock::time_point now) {
  Open& request = *owner.request;
  Reply& reply = request.reply;
  reply.set_cached_tokens(progress.cached_tokens);
  const bool scored = !progress.prompt.empty();
  reply.add_scores(std::move(progress.prompt));
  if (!progress.pooled.empty()) reply.add_pooled(std::move(progress.pooled));
  if (!progress.prompt_logits.empty()) reply.add_prompt_logits(progress.prompt_logits, vocabulary_);
  if (request.pilot) request.pilot->steer(progress);
  record_rounds(request, now);
  const int taken = reply.add_tokens(owner.choice, std::move(progress.tokens), std::move(progress.logits));
  if (!version_.empty() && (taken > 0 || scored || progress.complete))
    request.versions.add(owner.choice, taken, version_, numerics_id_);
  if (taken > 0 || progress.complete) record_tokens(request, owner.choice, taken, now);
  if (!reply.open(owner.choice) && !reply.awaits_scores()) {
    scheduler_.finish(progress.id);
  } else if (progress.stuck) {
    reply.fail(kNoTokenLeft);
  }
  touch(request);
}

void OpenRequests::record_tokens(Open& request, int choice, int tokens, Clock::time_point now) {
  metrics_.record_tokens(request.timelines[choice], tokens, now);
  if (!std::exchange(request.prompt_counted, true)) metrics_.record_prompt(request.lengths.prompt);
}

// A round of a beam search counts as a token for each choice.
void OpenRequests::record_rounds(Open& request, Clock::time_point now) {
  if (!request.pilot || request.pilot->rounds() == request.rounds) return;
  ++request.rounds;
  if (!version_.empty()) request.versions.add(0, 1, version_, numerics_id_);
  for (int choice = 0; choice < std::ssize(request.timelines); ++choice)
    record_tokens(request, choice, 1, now);
}

// A request that has ended gives back its blocks here, before the next step is planned.
void OpenRequests::touch(Open& request) {
  if (!std::exchange(request.touched, true)) touched_.push_back(&request);
  if (!request.reply.ended()) return;
  // The last first, so that none hands its prompt on to a sibling that is about to go.
  for (std::vector<SequenceId>& ids = request.sequences; !ids.empty(); ids.pop_back()) {
    scheduler_.finish(ids.back());
    owners_.erase(ids.back());
  }
}

std::vector<Delivery> OpenRequests::take_deliveries(Clock::time_point now) {
  std::vector<Delivery> deliveries;
  deliveries.reserve(touched_.size());
  for (Open* request : touched_) {
    request->touched = false;
    std::optional<RequestUpdate> update = request->reply.take_update();
    if (!update) continue;
    update->versions =
        request->beams ? request->versions.of_beams(update->choices) : request->versions.take_news();
    record(*request, *update, now);
    deliveries.push_back({request->handle, std::move(*update), request->on_update});
    if (deliveries.back().update.last) requests_.erase(deliveries.back().handle);
  }
  touched_.clear();
  metrics_.record_state(scheduler_.stats());
  return deliveries;
}

void OpenRequests::record(const Open& request, const RequestUpdate& update, Clock::time_point now) {
  for (const ChoiceUpdate& choice : update.choices) {
    if (!choice.finish) continue;
    metrics_.record_finish(request.timelines[choice.index], *choice.finish, request.lengths, now);
  }
  if (!update.last) return;
  report({.id = request.id,
          .outcome = outcome_of(update),
          .cause = update.error,
          .prompt_tokens = request.lengths.prompt,
          .cached_tokens = update.cached_tokens,
          .choices = request.timelines},
         now);
  if (!update.error.empty()) return;
  const int longest = std::ranges::max(request.timelines, {}, &ChoiceTimeline::tokens).tokens;
  metrics_.record_request(static_cast<int>(request.timelines.size()), longest, request.lengths);
}

}  // namespace baton
