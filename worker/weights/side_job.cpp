#include "worker/weights/side_job.h"

#include <algorithm>

namespace baton {
namespace {

using State = WeightReport::State;

/// The job keeps the device for as long as it had to wait for it, up to this. Streams feel it as a gap.
constexpr std::chrono::milliseconds kLongestTurn{50};

}  // namespace

WeightReport report_of(const std::function<WeightReport()>& work) {
  try {
    return work();
  } catch (const NoRoom& error) {
    return {.state = State::kNoRoom, .reason = error.what()};
  } catch (const InputError& error) {
    return {.state = State::kRefused, .reason = error.what()};
  } catch (const std::exception& error) {
    return {.state = State::kFailed, .reason = error.what()};
  }
}

void FairMutex::lock() {
  std::unique_lock lock(mutex_);
  served_.wait(lock, [this, ticket = next_ticket_++] { return serving_ == ticket; });
}

void FairMutex::unlock() {
  const std::lock_guard lock(mutex_);
  ++serving_;
  served_.notify_all();
}

SideJob::SideJob(Work work, ReportWeights report, Clock::duration pulse, FairMutex* device)
    : report_(std::move(report)),
      pulse_(pulse),
      device_(device),
      thread_([this, work = std::move(work)] { run(work); }) {}

SideJob::~SideJob() {
  {
    const std::lock_guard lock(mutex_);
    cancelled_ = true;
    task_ = {};  // whoever waits for it gets an exception
  }
  thread_.join();
}

void SideJob::run(const Work& work) {
  take_device();
  const WeightReport outcome = report_of([&] { return work(*this); });
  if (device_ != nullptr) device_->unlock();
  if (!cancelled_) report_(outcome);
}

void SideJob::take_device() {
  if (device_ == nullptr) return;
  const Deadline asked = Clock::now();
  device_->lock();
  const Deadline now = Clock::now();
  turn_ends_ = now + std::min<Clock::duration>(now - asked, kLongestTurn);
}

void SideJob::throw_if_cancelled() const {
  if (cancelled_) throw std::runtime_error("the job was cancelled");
}

void SideJob::progress() {
  const Deadline now = Clock::now();
  if (device_ != nullptr && std::this_thread::get_id() != worker_thread_ && now >= turn_ends_) {
    device_->unlock();
    take_device();
  }
  throw_if_cancelled();
  if (Deadline due = next_pulse_; now >= due && next_pulse_.compare_exchange_strong(due, now + pulse_))
    report_({.state = State::kWorking});
}

// It waits for the engine, as an idle worker does: the engine watches the other ranks.
void SideJob::on_worker_thread(const std::function<void()>& task) {
  std::future<void> done;
  {
    const std::lock_guard lock(mutex_);
    throw_if_cancelled();
    task_ = std::packaged_task<void()>(task);
    done = task_.get_future();
  }
  if (device_ != nullptr) device_->unlock();
  report_({.state = State::kWantsTurn});
  done.wait();
  take_device();
  done.get();
}

void SideJob::proceed() {
  std::unique_lock lock(mutex_);
  std::packaged_task<void()> task = std::move(task_);
  lock.unlock();
  BATON_CHECK(task.valid());
  task();
}

}  // namespace baton
