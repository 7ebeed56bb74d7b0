#include "engine/executor/supervisor.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "common/errors.h"
#include "common/log.h"

namespace baton {

Supervisor::Supervisor(std::vector<std::string> names, const Start& start, std::function<void()> on_fault)
    : names_(std::move(names)), on_fault_(std::move(on_fault)), quit_(::eventfd(0, EFD_CLOEXEC)) {
  if (!quit_) throw_errno("cannot create an eventfd");
  thread_ = std::thread([this, start] { run(start); });
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return started_ || fault_; });
}

Supervisor::~Supervisor() {
  ::eventfd_write(quit_.get(), 1);
  thread_.join();
}

void Supervisor::run(const Start& start) {
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  try {
    std::vector<Rank> started(names_.size());
    for (int rank = 0; rank < std::ssize(started); ++rank) {
      started[rank].process = start(rank);
      log::debug("{} is process {}", names_[rank], started[rank].process->pid());
    }
    {
      const std::lock_guard lock(mutex_);
      ranks_ = std::move(started);
      started_ = true;
    }
    changed_.notify_all();
    watch();
  } catch (const std::exception& error) {
    set_fault({.message = error.what()});
  }
  // All are killed before any is waited for, so that they free their memory side by side.
  const std::lock_guard lock(mutex_);
  for (const Rank& rank : ranks_) rank.process->kill();
  for (const Rank& rank : ranks_) rank.process->reap();
}

void Supervisor::watch() {
  std::vector<pollfd> watched;
  watched.reserve(ranks_.size() + 1);
  for (const Rank& rank : ranks_)
    watched.push_back({.fd = rank.process->control().descriptor(), .events = POLLIN});
  watched.push_back({.fd = quit_.get(), .events = POLLIN});
  while (watched.back().revents == 0) {
    if (::poll(watched.data(), watched.size(), -1) < 0) {
      if (errno == EINTR) continue;
      throw_errno("cannot watch the workers");
    }
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      if (watched[rank].revents != 0 && !hear(static_cast<int>(rank))) watched[rank].fd = -1;
    }
  }
}

bool Supervisor::hear(int rank) {
  RankProcess& process = *ranks_[rank].process;
  const std::optional<ControlSocket::Message> message = process.control().receive(Clock::now());
  std::unique_lock lock(mutex_);
  if (!message) {
    const std::string ending = process.reap();
    lock.unlock();
    set_fault({.message = fmt::format("{} (process {}) {}", names_[rank], process.pid(), ending),
               .from_outside = process.killed_from_outside()});
    return false;
  }
  auto report = wire::decode<WorkerReport>(message->bytes);
  if (auto* error = std::get_if<WorkerError>(&report)) {
    lock.unlock();
    // Bad input is no rank's own, unless another host may have other files or less memory.
    if (!error->bad_input || dynamic_cast<DistantRank*>(&process) != nullptr)
      error->message = fmt::format("{} failed: {}", names_[rank], error->message);
    set_fault(std::move(*error));
  } else if (auto* transfer = std::get_if<TransferReport>(&report)) {
    lock.unlock();
    const std::lock_guard listening(listener_mutex_);
    if (listener_) listener_(std::move(*transfer));
  } else if (auto* weights = std::get_if<WeightReport>(&report)) {
    lock.unlock();
    const std::lock_guard listening(listener_mutex_);
    weight_listener_(rank, std::move(*weights));
  } else {
    ranks_[rank].reports.push_back(std::move(report));
    changed_.notify_all();
  }
  return true;
}

void Supervisor::send(int rank, std::string_view order, std::span<const int> descriptors) {
  const std::lock_guard lock(mutex_);
  if (started_) ranks_.at(rank).process->order(order, descriptors);
}

std::optional<std::vector<WorkerReport>> Supervisor::take_reports(Deadline deadline,
                                                                  const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const bool settled = changed_.wait_until(lock, stop, deadline, [this] {
    return fault_ || std::ranges::none_of(ranks_, [](const Rank& rank) { return rank.reports.empty(); });
  });
  if (!settled || fault_) return {};
  std::vector<WorkerReport> reports;
  for (Rank& rank : ranks_) {
    reports.push_back(std::move(rank.reports.front()));
    rank.reports.pop_front();
  }
  return reports;
}

void Supervisor::on_transfer_report(std::function<void(TransferReport)> listener) {
  const std::lock_guard lock(listener_mutex_);
  listener_ = std::move(listener);
}

void Supervisor::on_weight_report(std::function<void(int, WeightReport)> listener) {
  const std::lock_guard lock(listener_mutex_);
  weight_listener_ = std::move(listener);
}

std::vector<Supervisor::RankState> Supervisor::states() const {
  const std::lock_guard lock(mutex_);
  std::vector<RankState> states;
  states.reserve(ranks_.size());
  for (const Rank& rank : ranks_) {
    states.push_back({.reported = !rank.reports.empty(), .stopped = rank.process->stopped()});
  }
  return states;
}

std::optional<WorkerError> Supervisor::fault() const {
  const std::lock_guard lock(mutex_);
  return fault_;
}

void Supervisor::set_fault(WorkerError fault) {
  {
    const std::lock_guard lock(mutex_);
    if (fault_) return;
    fault_ = std::move(fault);
  }
  changed_.notify_all();
  on_fault_();
}

}  // namespace baton
