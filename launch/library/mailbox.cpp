#include "launch/library/mailbox.h"

#include <iterator>
#include <utility>

#include "launch/library/threads.h"

namespace baton {
namespace {

template <class T>
void keep_latest(std::deque<T>& kept, T latest, size_t limit) {
  kept.push_back(std::move(latest));
  if (kept.size() > limit) kept.pop_front();
}

template <class T>
std::vector<T> take_all(std::deque<T>& kept) {
  std::vector<T> all(std::make_move_iterator(kept.begin()), std::make_move_iterator(kept.end()));
  kept.clear();
  return all;
}

/// Roughly. A request has one final response, and one copy of its prompt's logits, so those do not count.
size_t stream_bytes(const executor::Response& response) {
  const executor::Result& result = response.result;
  if (result.is_final) return 0;
  return sizeof(response) + (result.log_probs ? result.log_probs->front().size() * sizeof(float) : 0) +
         (result.generation_logits ? result.generation_logits->bytes().size() : 0);
}

}  // namespace

Mailbox::Mailbox(const executor::ExecutorConfig& config, size_t max_stream_bytes)
    : max_stream_bytes_(max_stream_bytes),
      kept_iterations_(std::max(config.iter_stats_max_iterations, 0)),
      kept_request_iterations_(std::max(config.request_stats_max_iterations, 0)) {}

std::vector<uint64_t> Mailbox::enqueue(std::vector<executor::Request> requests) {
  for (executor::Request& request : requests) {  // the caller may go on to change the elements
    if (auto& bias = request.embedding_bias) bias = HostTensor(bias->type(), bias->shape(), bias->bytes());
  }
  const std::lock_guard lock(mutex_);
  if (refusal_) throw std::runtime_error("no request can be enqueued: " + *refusal_);
  if (open_.size() + requests.size() > kMaxOpen) {
    throw std::runtime_error(fmt::format(
        "{} more request(s) cannot be enqueued: {} have a final response to be taken, and the limit is {}",
        requests.size(), open_.size(), kMaxOpen));
  }
  std::vector<uint64_t> ids;
  for (executor::Request& request : requests) {
    open_.insert(ids.emplace_back(next_id_++));
    orders_.requests.push_back({.id = ids.back(), .request = std::move(request)});
  }
  return ids;
}

bool Mailbox::accepts() const {
  const std::lock_guard lock(mutex_);
  return !refusal_;
}

void Mailbox::cancel(uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (open_.contains(id)) orders_.cancelled.insert(id);
}

Mailbox::Responses Mailbox::take(uint64_t id) {
  auto ready = ready_.extract(id);
  if (!ready) return {};
  for (const executor::Response& response : ready.mapped()) stream_bytes_ -= stream_bytes(response);
  if (ready.mapped().back().result.is_final) {
    open_.erase(id);
    changed_.notify_all();  // another thread may be waiting for the same
  }
  return std::move(ready.mapped());
}

Mailbox::Responses Mailbox::await_any(Deadline deadline, const WaitHook& hook) {
  std::unique_lock lock(mutex_);
  await(changed_, lock, [this] { return !ready_.empty() || finished_; }, hook, deadline);
  Responses all;
  while (!ready_.empty()) std::ranges::move(take(ready_.begin()->first), std::back_inserter(all));
  return all;
}

std::vector<Mailbox::Responses> Mailbox::await_each(const std::vector<uint64_t>& ids, Deadline deadline,
                                                    const WaitHook& hook) {
  std::unique_lock lock(mutex_);
  for (const uint64_t id : ids) {
    if (id == 0 || id >= next_id_) throw std::invalid_argument(fmt::format("no request has the id {}", id));
  }
  const auto settled = [this](uint64_t id) { return ready_.contains(id) || !open_.contains(id); };
  await(changed_, lock, [&] { return finished_ || std::ranges::all_of(ids, settled); }, hook, deadline);
  std::vector<Responses> each;
  each.reserve(ids.size());
  for (const uint64_t id : ids) each.push_back(take(id));
  return each;
}

Mailbox::Responses Mailbox::await_one(uint64_t id, Deadline deadline, const WaitHook& hook) {
  if (const std::lock_guard lock(mutex_); id > 0 && id < next_id_ && !open_.contains(id))
    throw std::invalid_argument(fmt::format("the final response of request {} has been taken already", id));
  return std::move(await_each({id}, deadline, hook).front());
}

int Mailbox::count_ready(std::optional<uint64_t> id) const {
  const std::lock_guard lock(mutex_);
  size_t count = 0;
  for (const auto& [owner, responses] : ready_) count += id.value_or(owner) == owner ? responses.size() : 0;
  return static_cast<int>(count);
}

std::vector<executor::IterationStats> Mailbox::take_iteration_stats() {
  const std::lock_guard lock(mutex_);
  return take_all(iteration_stats_);
}

std::vector<executor::RequestStatsPerIteration> Mailbox::take_request_stats() {
  const std::lock_guard lock(mutex_);
  return take_all(request_stats_);
}

void Mailbox::refuse(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (!refusal_) refusal_ = reason;
}

void Mailbox::close(const std::string& reason) {
  refuse(reason);
  const std::lock_guard lock(mutex_);
  orders_.last = true;
}

Mailbox::Orders Mailbox::take_orders() {
  const std::lock_guard lock(mutex_);
  return std::exchange(orders_, {});
}

std::vector<uint64_t> Mailbox::put(ActiveRequests::Iteration iteration) {
  std::vector<uint64_t> neglected;
  const std::lock_guard lock(mutex_);
  for (executor::Response& response : iteration.responses) {
    Responses& ready = ready_[response.request_id];
    stream_bytes_ += stream_bytes(response);
    if (stream_bytes_ > max_stream_bytes_ && !ready.empty() && !response.result.is_final)
      neglected.push_back(response.request_id);
    ready.push_back(std::move(response));
  }
  if (!iteration.responses.empty()) changed_.notify_all();
  if (!iteration.stats) return neglected;
  keep_latest(request_stats_, {iteration.stats->iter, std::move(iteration.requests)},
              kept_request_iterations_);
  keep_latest(iteration_stats_, std::move(*iteration.stats), kept_iterations_);
  return neglected;
}

void Mailbox::finish() {
  const std::lock_guard lock(mutex_);
  finished_ = true;
  changed_.notify_all();
}

}  // namespace baton
