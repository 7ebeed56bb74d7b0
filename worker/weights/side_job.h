// Work on weights that runs on a thread of its own, while the worker's thread goes on with steps.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "comm/weight_orders.h"
#include "common/errors.h"
#include "common/futex.h"

namespace baton {

using ReportWeights = std::function<void(const WeightReport&)>;

/// The weights are sound, and do not fit.
struct NoRoom : InputError {
  using InputError::InputError;
};

/// The report of what `work` returns or throws.
WeightReport report_of(const std::function<WeightReport()>& work);

/// A mutex that is given in the order of asking, so neither of two busy threads starves the other.
class FairMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
  std::condition_variable served_;
  uint64_t next_ticket_ = 0, serving_ = 0;
};

class SideJob {
 public:
  using Work = std::function<WeightReport(SideJob&)>;

  /// Reports the outcome of `work`, and signs of life at most every `pulse`. With `device`, the job's thread
  /// holds that lock while it works, and lets go of it in `progress`.
  SideJob(Work work, ReportWeights report, Clock::duration pulse, FairMutex* device = nullptr);
  /// Cancels it, and waits. A cancelled job reports nothing more.
  ~SideJob();

  /// For the work, from any of its threads. Throws once the job is cancelled.
  void progress();
  /// For the work. Reports kWantsTurn, and returns, or throws, as `task` does in `proceed`.
  void on_worker_thread(const std::function<void()>& task);

  /// Runs the task that is waiting.
  void proceed();

 private:
  void run(const Work& work);
  void take_device();
  void throw_if_cancelled() const;

  const ReportWeights report_;
  const Clock::duration pulse_;
  FairMutex* const device_;
  const std::thread::id worker_thread_ = std::this_thread::get_id();
  Deadline turn_ends_;
  std::atomic<Deadline> next_pulse_{};
  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  std::packaged_task<void()> task_;
  std::thread thread_;
};

}  // namespace baton
