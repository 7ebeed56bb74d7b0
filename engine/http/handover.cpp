#include "engine/http/handover.h"

#include <algorithm>
#include <utility>

#include "common/cluster_key.h"
#include "common/errors.h"
#include "engine/engine.h"
#include "engine/http/notes.h"
#include "engine/http/transport/handover_wire.h"

namespace baton {
namespace {

namespace wire = http::handover;
using Moment = std::chrono::steady_clock::time_point;

// Nobody waits for the tokens of an unstreamed reply, so their notes leave in batches.
constexpr std::chrono::milliseconds kBatchTime{50};
constexpr double kMaxAgeSeconds = 1e8;

/// Stands between the engine and a call's own format. That format gets the noted updates and then the
/// engine's, and so cannot tell that the call has moved.
class FramedReply final : public ReplyFormat {
 public:
  FramedReply(Call& call, http::Dialect dialect, const Engine& engine)
      : format_(std::move(call.format)),
        stream_(call.stream),
        dialect_(dialect),
        engine_(engine),
        joined_(call.requests.size()) {
    for (const Request& request : call.requests) {
      const bool needed_again = !stream_ || format_->holds_tokens_back();
      states_.push_back({.noted = !request.pooling,
                         .with_scores = needed_again && request.sampling.logprobs,
                         .ended = std::vector<bool>(request.choices)});
    }
  }

  void add_note(const Json& note) { (notes_ += notes_.empty() ? "" : ",") += note.dump(); }

  /// The client has the events of this update already.
  void replay(NotedUpdate noted, Request& request) {
    // An engine whose weights have no versions could not say where theirs end.
    if (engine_.weight_seat() == nullptr) noted.update.versions.clear();
    request.resumed.resize(request.choices);
    for (const ChoiceUpdate& choice : noted.update.choices) {
      ResumedChoice& resumed = request.resumed[choice.index];
      for (const ScoredToken& scored : choice.tokens) resumed.output.push_back(scored.token);
      resumed.bytes_sent += choice.text.size();
    }
    word(noted.request, std::move(noted.update));
  }

  /// The requests that the engine must run. `events` takes indices among those.
  std::vector<Request> unfinished(std::vector<Request> requests) {
    std::vector<Request> left;
    for (size_t index = 0; index < requests.size(); ++index) {
      if (std::ranges::count(states_[index].ended, false) == 0) continue;
      running_.push_back(index);
      left.push_back(std::move(requests[index]));
    }
    return left;
  }

  std::string events(size_t running, RequestUpdate update) override {
    const size_t request = running_[running];
    const RequestState& state = states_[request];
    std::erase_if(update.choices, [&](const ChoiceUpdate& choice) { return state.ended[choice.index]; });
    if (update.choices.empty()) return {};
    if (!state.noted) return word(request, std::move(update));
    if (!state.cached_tokens) add_note(note_prompt(request, update));
    for (const VersionStart& start : update.versions) add_note(note_version(request, start));
    for (const ChoiceUpdate& choice : update.choices)
      add_note(note_choice(request, choice, state.with_scores));
    const std::string events = word(request, std::move(update));
    if (!stream_ && !batch_is_due()) return {};
    return wire::frame(wire::kMore, std::exchange(notes_, {}), events);
  }

  std::string closing_events() override {
    return wire::frame(200, "", stream_ ? format_->closing_events() : format_->body(std::move(joined_)));
  }

  // What fails while the engine runs on is the request's own fault, and would fail on any instance.
  std::string failure_events(const http::Error& error) override {
    if (error.status() == http::Error::shutting_down().status())
      return wire::frame(wire::kLeaving, "", error.what());
    if (!engine_.running()) return wire::frame(wire::kFailed, "", error.what());
    return stream_ ? wire::frame(200, "", format_->failure_events(error))
                   : wire::frame(error.status(), "", http::error_body(error, dialect_));
  }

  std::string body(std::vector<RequestUpdate> joined) override { return format_->body(std::move(joined)); }
  bool holds_tokens_back() const override { return format_->holds_tokens_back(); }

 private:
  struct RequestState {
    bool noted = true;  // an embedding is not: whoever takes the call over computes it again
    bool with_scores = false;
    std::vector<bool> ended;           // by choice. The engine reports the end of a resumed one again.
    std::optional<int> cached_tokens;  // of its first update, on whichever instance
  };

  std::string word(size_t request, RequestUpdate update) {
    RequestState& state = states_[request];
    update.cached_tokens = *(state.cached_tokens = state.cached_tokens.value_or(update.cached_tokens));
    for (const ChoiceUpdate& choice : update.choices) state.ended[choice.index] = choice.finish.has_value();
    if (stream_) return format_->events(request, std::move(update));
    join(joined_[request], std::move(update));
    return {};
  }

  bool batch_is_due() {
    const Moment now = Moment::clock::now();
    if (now < next_batch_) return false;
    next_batch_ = now + kBatchTime;
    return true;
  }

  const std::unique_ptr<ReplyFormat> format_;
  const bool stream_;
  const http::Dialect dialect_;
  const Engine& engine_;
  std::vector<RequestState> states_;
  std::vector<RequestUpdate> joined_;  // of an unstreamed reply
  std::vector<size_t> running_;
  std::string notes_;  // for the next frame
  Moment next_batch_;
};

}  // namespace

std::optional<Handover> Handover::read(const http::Message& message, Fields& fields, std::string_view key) {
  const auto proof = message.headers.find(wire::kHeader);
  if (proof == message.headers.end()) return std::nullopt;
  if (key.empty() || !is_valid_proof(proof->second, key, wire::kPurpose, {}))
    throw http::Error(403, "X-Baton-Handover is only for the router with which this instance has registered");
  return Handover(fields.object(wire::kMember), http::dialect_of(message.path));
}

Handover::Handover(const Json& member, http::Dialect dialect)
    : dialect_(dialect),
      seed_(member["seed"].as_int("a handover's seed")),
      age_seconds_(std::clamp(member["age"].as_number("a handover's age"), 0.0, kMaxAgeSeconds)),
      notes_(member["notes"].as_array("a handover's notes")) {}

void Handover::settle(Origin& origin) const {
  origin.seed = seed_;
  origin.arrived -= std::chrono::duration_cast<Moment::duration>(std::chrono::duration<double>(age_seconds_));
  if (!notes_.empty()) read_origin(notes_.front(), origin);
}

Call Handover::continue_call(Call call, const Origin& origin, const Engine& engine) const {
  auto framed = std::make_unique<FramedReply>(call, dialect_, engine);
  if (notes_.empty()) framed->add_note(note_origin(origin, call.requests));
  for (size_t i = 1; i < notes_.size(); ++i) {
    NotedUpdate noted = read_update(notes_[i], call.requests, engine.model().spec.vocab_size);
    Request& request = call.requests[noted.request];
    framed->replay(std::move(noted), request);
  }
  std::vector<Request> requests = framed->unfinished(std::move(call.requests));
  return {
      .requests = std::move(requests),
      .stream = true,
      .stream_type = fmt::format("{}\"{}\"", wire::kType, call.stream ? call.stream_type : http::kJsonType),
      .format = std::move(framed)};
}

}  // namespace baton
