#include "launch/library/active_requests.h"

#include "launch/library/boundary.h"
#include "launch/library/engine_order.h"

namespace baton {

executor::Response error_response(uint64_t id, std::string error) {
  return {.request_id = id, .error_msg = std::move(error), .result = {.is_final = true}};
}

ActiveRequests::ActiveRequests(Front front, EngineOrder order, const executor::ExecutorConfig& config,
                               const StartOptions& options, StepFeed& feed)
    : front_(front),
      max_beam_width_(config.max_beam_width),
      keeps_request_stats_(config.request_stats_max_iterations > 0),
      feed_(feed),
      engine_(std::move(order), options),
      statistics_(engine_.config().scheduler) {
  at_boundary([&] { check_attention_window(config.kv_cache_config, engine_.engine()); });
  engine_.engine().on_step([&feed](const StepReport& step) { feed.end_step(step); });
}

std::vector<executor::Response> ActiveRequests::add(std::vector<NewRequest> requests) {
  std::vector<executor::Response> errors;
  if (requests.empty()) return errors;
  engine_.engine().submit_together([&] {
    for (NewRequest& request : requests) {
      try {
        submit(request);
      } catch (const InputError& error) {
        errors.push_back(error_response(request.id, describe_refusal(error, front_)));
      }
    }
  });
  return errors;
}

void ActiveRequests::submit(NewRequest& asked) {
  Engine& engine = engine_.engine();
  const int vocabulary = engine.model().spec.vocab_size;
  Request request = make_engine_request(asked.id, asked.request, vocabulary, max_beam_width_);
  request.edit_logits = static_cast<bool>(asked.post_processor);
  if (request.edit_logits && engine_.config().scheduler.batching == "static")
    reject("a logits post-processor needs in-flight batching, and cannot be used with static batches (V1)");
  const std::optional<RequestHandle> handle = engine.submit(
      std::move(request), [&feed = feed_, id = asked.id, serial = ++serial_](RequestUpdate update) {
        feed.add({id, serial, std::move(update)});
      });
  if (!handle) reject("the queue is full: it holds {} sequences", Engine::kMaxOpenChoices);
  active_.emplace(asked.id, Active{serial_, *handle, Outputs(asked.request, vocabulary, front_),
                                   std::move(asked.post_processor)});
}

bool ActiveRequests::is_stale(const StepFeed::Update& news) const {
  const auto found = active_.find(news.id);
  return found == active_.end() || found->second.serial != news.serial;
}

ActiveRequests::Iteration ActiveRequests::advance(std::chrono::milliseconds patience) {
  const auto of_stopped_requests = [this](const StepFeed::Batch& batch) {
    const auto stale = [this](const StepFeed::Update& news) { return is_stale(news); };
    return batch.step &&
           (batch.updates.empty() ? active_.empty() : std::ranges::all_of(batch.updates, stale));
  };
  StepFeed::Batch batch = feed_.take(patience);
  while (of_stopped_requests(batch)) batch = feed_.take({});

  Iteration iteration;
  if (batch.step) iteration.stats = statistics_.count(*batch.step, count());
  for (StepFeed::Update& news : batch.updates) {
    if (!is_stale(news)) apply(std::move(news), iteration);
  }
  if (!keeps_request_stats_) return iteration;
  for (const auto& [id, request] : active_) {
    using enum executor::RequestStage;
    const int tokens = request.outputs.tokens_generated();
    iteration.requests.push_back({id, tokens == 0 ? kQueued : kGenerationInProgress, tokens});
  }
  return iteration;
}

void ActiveRequests::apply(StepFeed::Update news, Iteration& iteration) {
  const uint64_t id = news.id;
  Active& request = active_.at(id);
  if (!news.update.error.empty())
    return iteration.responses.push_back(fail(id, std::move(news.update.error)));
  const bool last = news.update.last;
  std::optional<LogitsToEdit> to_edit = std::exchange(news.update.to_edit, {});
  if (std::optional<executor::Result> result = request.outputs.add(std::move(news.update)))
    iteration.responses.push_back({.request_id = id, .result = std::move(*result)});
  if (last) {
    if (keeps_request_stats_)
      iteration.requests.push_back(
          {id, executor::RequestStage::kGenerationComplete, request.outputs.tokens_generated()});
    active_.erase(id);
  } else if (auto error = to_edit ? edit(id, request, std::move(*to_edit)) : std::nullopt) {
    iteration.responses.push_back(fail(id, std::move(*error)));
  }
}

std::optional<std::string> ActiveRequests::edit(uint64_t id, const Active& request,
                                                LogitsToEdit asked) const {
  const int64_t rows = std::ssize(asked.tokens);
  const HostTensor given = HostTensor::of({1, rows, std::ssize(asked.logits) / rows}, asked.logits);
  HostTensor logits = given;
  if (auto error =
          failure_of("the logits post-processor", [&] { request.post_processor(id, logits, asked.tokens); }))
    return error;
  if (logits.type() != given.type() || logits.shape() != given.shape() || logits.size() != given.size())
    return fmt::format("the logits post-processor left {} in place of {}", describe(logits), describe(given));
  std::ranges::copy(logits.values<const float>(), asked.logits.begin());
  engine_.engine().resume(request.handle, std::move(asked.logits));
  return std::nullopt;
}

std::optional<executor::Response> ActiveRequests::stop(uint64_t id) {
  const auto found = active_.find(id);
  if (found == active_.end()) return std::nullopt;
  Active& request = found->second;
  engine_.engine().abort(request.handle);
  if (request.outputs.has_beams()) return std::nullopt;
  executor::Response response{.request_id = id, .result = request.outputs.cut_short()};
  active_.erase(found);
  return response;
}

executor::Response ActiveRequests::fail(uint64_t id, std::string error) {
  engine_.engine().abort(active_.at(id).handle);
  active_.erase(id);
  return error_response(id, std::move(error));
}

std::vector<executor::Response> ActiveRequests::fail_all(const std::string& error) {
  std::vector<executor::Response> responses;
  while (!active_.empty()) responses.push_back(fail(active_.begin()->first, error));
  return responses;
}

}  // namespace baton
