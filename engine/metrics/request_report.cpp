#include "engine/metrics/request_report.h"

#include <algorithm>

#include "common/log_events.h"
#include "common/timeline.h"

namespace baton {
namespace {

using Moment = std::optional<Clock::time_point>;

double seconds(Clock::duration duration) {
  return static_cast<double>(std::chrono::round<std::chrono::microseconds>(duration).count()) / 1e6;
}

Moment earliest(std::span<const ChoiceTimeline> choices, Moment ChoiceTimeline::* moment) {
  Moment first;
  for (const ChoiceTimeline& choice : choices) {
    if (const Moment& its = choice.*moment; its && (!first || its < first)) first = its;
  }
  return first;
}

}  // namespace

std::string_view client_id(std::string_view id) {
  for (const std::string_view prefix : {"cmpl-", "chatcmpl-", "embd-", "resp_", "msg_"}) {
    if (id.starts_with(prefix)) return id.substr(prefix.size());
  }
  return id;
}

void report(const EndedRequest& request, Clock::time_point now) {
  if (!log::requests_logged() && !timeline::enabled()) return;
  const Clock::time_point arrived = request.choices.front().arrived;
  const Moment scheduled = earliest(request.choices, &ChoiceTimeline::scheduled);
  const Moment first_token = earliest(request.choices, &ChoiceTimeline::first_token);
  int generated = 0;
  for (const ChoiceTimeline& choice : request.choices) generated += choice.tokens;
  Json::Object fields{{"outcome", request.outcome},
                      {"prompt_tokens", request.prompt_tokens},
                      {"cached_tokens", request.cached_tokens},
                      {"generated_tokens", generated}};
  if (timeline::enabled()) {
    std::vector<timeline::Phase> phases{{"queue", arrived}};
    if (scheduled) phases.push_back({"prompt", *scheduled});
    if (scheduled && first_token) phases.push_back({"output", *first_token});
    Json::Object args = fields;
    args.emplace_back("request_id", client_id(request.id));
    timeline::flight("request", arrived, args, phases);
  }
  if (!log::requests_logged()) return;
  const double queued = seconds(scheduled.value_or(now) - arrived), whole = seconds(now - arrived);
  const auto waited = first_token ? std::optional(seconds(*first_token - arrived)) : std::nullopt;
  fields.insert(fields.end(),
                {{"queue_seconds", queued}, {"first_token_seconds", waited}, {"seconds", whole}});
  log::request(
      client_id(request.id),
      fmt::format("ended ({}) in {:.3f} s: {} prompt tokens, {} cached, {} generated; queued {:.3f} s{}{}{}",
                  request.outcome, whole, request.prompt_tokens, request.cached_tokens, generated, queued,
                  waited ? fmt::format(", first token at {:.3f} s", *waited) : "",
                  request.cause.empty() ? "" : "; ", request.cause),
      std::move(fields));
}

void report(const EndedTransfer& transfer) {
  if (!log::requests_logged() && !timeline::enabled()) return;
  Json::Object fields{
      {"outcome", transfer.outcome}, {"prompt_tokens", transfer.prompt_tokens}, {"lease", transfer.lease}};
  if (timeline::enabled()) {
    Json::Object args = fields;
    args.emplace_back("request_id", transfer.id);
    timeline::flight(transfer.sending ? "prefill" : "await prefill", transfer.began, args);
  }
  if (!log::requests_logged() || !transfer.sending) return;
  const double whole = seconds(Clock::now() - transfer.began);
  fields.emplace_back("seconds", whole);
  log::request(transfer.id,
               fmt::format("ended its prefill ({}) in {:.3f} s: {} prompt tokens", transfer.outcome, whole,
                           transfer.prompt_tokens),
               std::move(fields));
}

}  // namespace baton
