#include "engine/inbox.h"

#include <utility>

namespace baton {

std::optional<RequestHandle> Inbox::submit(Submission submission) {
  const Request& request = submission.request;
  const int choices = request.beams ? request.beams->width : request.choices;
  const std::lock_guard lock(mutex_);
  if (mail_.closed || choices > room_) return std::nullopt;
  room_ -= choices;
  const RequestHandle handle{++last_handle_};
  tickets_[handle].choices = choices;
  submission.handle = handle;
  if (const auto group = gathered_.find(std::this_thread::get_id()); group != gathered_.end()) {
    group->second.push_back(std::move(submission));
  } else {
    mail_.submissions.push_back(std::move(submission));
    arrived_.notify_one();
  }
  return handle;
}

void Inbox::gather(const std::function<void()>& submits) {
  std::unique_lock lock(mutex_);
  const bool outermost = gathered_.try_emplace(std::this_thread::get_id()).second;
  lock.unlock();
  if (!outermost) return submits();
  try {
    submits();
  } catch (...) {
    end_gathering();
    throw;
  }
  end_gathering();
}

void Inbox::end_gathering() {
  const std::lock_guard lock(mutex_);
  auto group = gathered_.extract(std::this_thread::get_id());
  for (Submission& submission : group.mapped()) {
    // Its abort may have been taken before it.
    if (tickets_.at(submission.handle).aborted) mail_.aborts.push_back(submission.handle);
    mail_.submissions.push_back(std::move(submission));
  }
  arrived_.notify_one();
}

void Inbox::resume(RequestHandle handle, std::vector<float> logits) {
  const std::lock_guard lock(mutex_);
  if (!tickets_.contains(handle)) return;
  mail_.edits[handle] = std::move(logits);
  woken_ = true;
  arrived_.notify_one();
}

void Inbox::abort(RequestHandle handle) {
  const std::lock_guard lock(mutex_);
  const auto ticket = tickets_.find(handle);
  if (ticket == tickets_.end() || std::exchange(ticket->second.aborted, true)) return;
  mail_.aborts.push_back(handle);
  arrived_.notify_one();
}

void Inbox::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (mail_.closed) return;
  mail_.tasks.push_back(std::move(task));
  woken_ = true;
  arrived_.notify_one();
}

void Inbox::close() {
  const std::lock_guard lock(mutex_);
  mail_.closed = true;
  arrived_.notify_one();
}

void Inbox::wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  arrived_.notify_one();
}

Inbox::Mail Inbox::take(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  const auto has_mail = [&] { return !mail_.submissions.empty() || !mail_.aborts.empty() || mail_.closed; };
  if (patience.count() > 0) arrived_.wait_for(lock, patience, [&] { return has_mail() || woken_; });
  woken_ = false;
  return std::exchange(mail_, {.closed = mail_.closed});
}

void Inbox::retire(RequestHandle handle) {
  const std::lock_guard lock(mutex_);
  room_ += tickets_.at(handle).choices;
  tickets_.erase(handle);
}

}  // namespace baton
