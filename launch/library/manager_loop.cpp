#include "launch/library/manager_loop.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// The program is asked for requests and stop signals this often while nothing is active, and during a long
/// step.
constexpr auto kIdlePatience = 2ms, kStepPatience = 20ms;

}  // namespace

ManagerLoop::ManagerLoop(ActiveRequests& requests, Lockstep& callbacks, std::optional<uint64_t> terminate_id,
                         std::function<void(int)> count_active)
    : requests_(requests),
      callbacks_(callbacks),
      terminate_id_(terminate_id),
      count_active_(std::move(count_active)) {}

void ManagerLoop::take_requests() {
  std::vector<NewRequest> accepted;
  std::vector<executor::Response> refused;
  for (InferenceRequest& asked : callbacks_.fetch(requests_.room())) {
    const uint64_t id = asked.request_id;
    if (id == terminate_id_) {
      terminated_ = true;
      continue;
    }
    try {
      if (layouts_.contains(id))
        reject("the request id {} is a duplicate: a request with it is still active", id);
      executor::Request request = read_tensors(asked);
      layouts_[id] = layout_for(request);
      accepted.push_back({id, std::move(request), callbacks_.share(std::move(asked.logits_post_processor))});
    } catch (const InputError& error) {
      refused.push_back(error_response(id, error.what()));
    }
  }
  send(requests_.add(std::move(accepted)));
  for (const executor::Response& response : refused)
    callbacks_.respond(response.request_id, {}, true, response.error_msg);
}

void ManagerLoop::run_step() {
  const ActiveRequests::Iteration iteration =
      requests_.advance(requests_.count() == 0 ? kIdlePatience : kStepPatience);
  send(iteration.responses);
  stop_listed();
  if (iteration.stats) callbacks_.report(*iteration.stats);
}

void ManagerLoop::send(const std::vector<executor::Response>& responses) {
  count_active_(requests_.count());
  for (const executor::Response& response : responses) {
    const uint64_t id = response.request_id;
    const auto layout = layouts_.find(id);
    if (layout == layouts_.end()) continue;  // an earlier one of these could not be sent
    const bool is_final = response.result.is_final;
    const std::vector<NamedTensor> tensors =
        response.has_error() ? std::vector<NamedTensor>() : write_tensors(response.result, layout->second);
    const std::optional<std::string> failure = callbacks_.respond(id, tensors, is_final, response.error_msg);
    if (is_final || failure) layouts_.erase(layout);
    if (is_final || !failure) continue;
    if (requests_.contains(id)) requests_.fail(id, *failure);
    count_active_(requests_.count());
    callbacks_.respond(id, {}, true, *failure);
  }
}

void ManagerLoop::stop_listed() {
  const std::unordered_set<uint64_t> listed = callbacks_.poll_stops();
  std::vector<executor::Response> responses;
  for (const auto& [id, layout] : layouts_) {
    if (auto response = listed.contains(id) ? requests_.stop(id) : std::nullopt)
      responses.push_back(std::move(*response));
  }
  send(responses);
}

}  // namespace baton
