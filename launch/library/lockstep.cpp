#include "launch/library/lockstep.h"

#include <map>

#include "comm/wire.h"
#include "common/log.h"
#include "launch/library/boundary.h"
#include "launch/library/statistics.h"

namespace baton {
namespace {

/// A callback that always fails would otherwise fill the log, hundreds of times a second.
constexpr size_t kRememberedFailures = 256;

struct SentTensor {
  std::string name;
  DataType type{};
  HostTensor::Shape shape;
  std::string bytes;
};
BATON_WIRE_FIELDS(SentTensor, name, type, shape, bytes)

SentTensor pack(const HostTensor& tensor, const std::string& name) {
  return {name,
          tensor.type(),
          tensor.shape(),
          {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()}};
}

HostTensor unpack(const SentTensor& sent) {
  return {sent.type, sent.shape, std::as_bytes(std::span(sent.bytes))};
}

struct Fetch {
  int max_num = 0;
};
BATON_WIRE_FIELDS(Fetch, max_num)

struct Edit {
  uint64_t id = 0;
  SentTensor logits;
  std::vector<executor::Tokens> tokens;
};
BATON_WIRE_FIELDS(Edit, id, logits, tokens)

struct Respond {
  uint64_t id = 0;
  std::vector<SentTensor> tensors;
  bool is_final = false;
  std::string error;
};
BATON_WIRE_FIELDS(Respond, id, tensors, is_final, error)

struct PollStops {};
std::tuple<> wire_fields(const PollStops&) { return {}; }

struct Report {
  std::string json;
};
BATON_WIRE_FIELDS(Report, json)

struct End {
  std::optional<std::string> loss;
};
BATON_WIRE_FIELDS(End, loss)

using Cue = std::variant<Fetch, Edit, Respond, PollStops, Report, End>;

}  // namespace

template <class Callback>
std::optional<std::string> Lockstep::call(const char* name, Callback callback) {
  std::optional<std::string> failure = failure_of(name, callback);
  if (!failure) return failure;
  if (logged_.size() == kRememberedFailures) logged_.clear();
  if (logged_.insert(*failure).second) log::error("{}", *failure);
  return failure;
}

std::vector<InferenceRequest> Lockstep::fetch(int max_num) {
  if (has_followers()) ranks_.tell(wire::encode(Cue(Fetch{max_num})));
  std::vector<InferenceRequest> requests;
  call("the callback get_inference_requests", [&] { requests = callbacks_.get_inference_requests(max_num); });
  return requests;
}

LogitsPostProcessor Lockstep::share(LogitsPostProcessor post_processor) {
  if (!has_followers() || !post_processor) return post_processor;
  return [this, own = std::move(post_processor)](uint64_t id, HostTensor& logits,
                                                 const std::vector<executor::Tokens>& tokens) {
    ranks_.tell(wire::encode(Cue(Edit{id, pack(logits, ""), tokens})));
    own(id, logits, tokens);
  };
}

std::optional<std::string> Lockstep::respond(uint64_t id, const std::vector<NamedTensor>& tensors,
                                             bool is_final, const std::string& error) {
  if (has_followers()) {
    Respond cue{.id = id, .is_final = is_final, .error = error};
    for (const NamedTensor& named : tensors) cue.tensors.push_back(pack(named.tensor, named.name));
    ranks_.tell(wire::encode(Cue(std::move(cue))));
  }
  return call("the callback send_response", [&] { callbacks_.send_response(id, tensors, is_final, error); });
}

std::unordered_set<uint64_t> Lockstep::poll_stops() {
  if (has_followers()) ranks_.tell(wire::encode(Cue(PollStops{})));
  std::unordered_set<uint64_t> ids;
  if (callbacks_.poll_stop_signal)
    call("the callback poll_stop_signal", [&] { ids = callbacks_.poll_stop_signal(); });
  return ids;
}

void Lockstep::report(const executor::IterationStats& stats) {
  if (!has_followers() && !callbacks_.return_batch_manager_stats) return;
  const std::string json = manager_json(stats);
  if (has_followers()) ranks_.tell(wire::encode(Cue(Report{json})));
  report(json);
}

void Lockstep::report(const std::string& json) {
  if (callbacks_.return_batch_manager_stats)
    call("the callback return_batch_manager_stats", [&] { callbacks_.return_batch_manager_stats(json); });
}

void Lockstep::end() {
  if (has_followers()) ranks_.tell(wire::encode(Cue(End{ranks_.loss()})));
}

/// Acts on the leader's cues, and keeps the post-processors of the requests that this rank was given.
class Lockstep::Follower {
 public:
  Follower(Lockstep& own, std::optional<uint64_t> terminate_id, const std::function<void(int)>& count_active)
      : own_(own), terminate_id_(terminate_id), count_active_(count_active) {}

  void operator()(const Fetch& cue) {
    for (InferenceRequest& request : own_.fetch(cue.max_num)) {
      if (request.request_id == terminate_id_) continue;
      Open& open = open_[request.request_id];
      if (open.finals_due++ == 0) open.post_processor = std::move(request.logits_post_processor);
    }
    count_active_(static_cast<int>(open_.size()));
  }

  void operator()(const Edit& cue) {
    const auto open = open_.find(cue.id);
    if (open == open_.end() || !open->second.post_processor) return;
    HostTensor logits = unpack(cue.logits);
    own_.call("the logits post-processor", [&] { open->second.post_processor(cue.id, logits, cue.tokens); });
  }

  void operator()(const Respond& cue) {
    const auto open = open_.find(cue.id);
    if (cue.is_final && open != open_.end() && --open->second.finals_due == 0) open_.erase(open);
    count_active_(static_cast<int>(open_.size()));
    std::vector<NamedTensor> tensors;
    tensors.reserve(cue.tensors.size());
    for (const SentTensor& sent : cue.tensors) tensors.push_back({unpack(sent), sent.name});
    own_.respond(cue.id, tensors, cue.is_final, cue.error);
  }

  void operator()(const PollStops&) { own_.poll_stops(); }
  void operator()(const Report& cue) { own_.report(cue.json); }
  void operator()(const End& cue) { end = cue; }

  void fail_all(const std::string& error) {
    while (!open_.empty()) (*this)(Respond{.id = open_.begin()->first, .is_final = true, .error = error});
  }

  std::optional<End> end;

 private:
  struct Open {
    int finals_due = 0;  // a request whose id was active has one too
    LogitsPostProcessor post_processor;
  };

  Lockstep& own_;
  const std::optional<uint64_t> terminate_id_;
  const std::function<void(int)>& count_active_;
  std::map<uint64_t, Open> open_;
};

std::optional<std::string> Lockstep::follow(std::optional<uint64_t> terminate_id, const WaitHook& hook,
                                            const std::function<void(int)>& count_active) {
  Follower follower(*this, terminate_id, count_active);
  try {
    while (!follower.end) {
      hook();
      std::visit(follower, wire::decode<Cue>(ranks_.hear(hook)));
    }
    return follower.end->loss;
  } catch (const std::runtime_error& error) {
    follower.fail_all(error.what());
    return error.what();
  }
}

}  // namespace baton
