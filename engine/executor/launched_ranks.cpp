#include "engine/executor/launched_ranks.h"

#include <sys/socket.h>

#include <csignal>

#include "comm/local_socket.h"
#include "common/address.h"
#include "common/cluster_key.h"
#include "common/errors.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

class LocalRank final : public RankProcess {
 public:
  LocalRank(ControlSocket control, pid_t pid) : control_(std::move(control)), pid_(pid) {}

  pid_t pid() const override { return pid_; }
  const ControlSocket& control() const override { return control_; }

  bool stopped() const override {
    try {
      const std::string stat = read_text_file(fmt::format("/proc/{}/stat", pid_));
      // While it holds its end of the socket, the id is still its own.
      return stat.substr(stat.rfind(')') + 1).starts_with(" T") && !control_.peer_closed();
    } catch (const InputError&) {
      return false;
    }
  }

  void kill() override {
    if (stopped()) ::kill(pid_, SIGCONT);  // or it could not see its line end
    ::shutdown(control_.descriptor(), SHUT_RDWR);
  }

  const std::string& reap() override {
    kill();
    return ending_;
  }

 private:
  ControlSocket control_;
  pid_t pid_;
  const std::string ending_ = "has died";  // only its launcher learns how
};

}  // namespace

std::shared_ptr<RankProcess> call_local_rank(const std::string& listener, pid_t pid,
                                             const std::string& name) {
  return std::make_shared<LocalRank>(call_local_listener(listener, name), pid);
}

/// Its reports go on through a socket, so the supervisor hears them as it does those of any rank.
class RankPort::Caller final : public DistantRank {
 public:
  Caller(PeerChannel& channel, PeerId peer, std::string address, std::chrono::duration<double> silence,
         std::pair<ControlSocket, ControlSocket> ends)
      : channel_(channel),
        peer_(peer),
        address_(std::move(address)),
        silence_(silence),
        control_(std::move(ends.first)),
        feed_(std::move(ends.second)) {}

  void identify(pid_t pid) { pid_ = pid; }

  void hear(LineFrame kind, std::string_view body) {
    if (kind == LineFrame::kReport) feed_.send(body, {}, Clock::now() + 10s);
    const std::lock_guard lock(mutex_);
    last_heard_ = Clock::now();
    if (progress_ == nullptr) return;
    if (kind == LineFrame::kProgress) progress_->store(wire::decode<uint32_t>(body));
    if (kind == LineFrame::kAnswer) on_answer_(std::string(body));
  }

  void lose(const std::string& reason) {
    const std::lock_guard lock(mutex_);
    if (!ending_) ending_ = "has died or is cut off: " + reason;
    ::shutdown(feed_.descriptor(), SHUT_RDWR);
  }

  pid_t pid() const override { return pid_; }
  const ControlSocket& control() const override { return control_; }
  const std::string& address() const override { return address_; }
  void order(std::string_view bytes, std::span<const int>) override {
    channel_.send(peer_, line_frame(LineFrame::kOrder, bytes));
  }
  void relay(std::string_view step) override { channel_.send(peer_, line_frame(LineFrame::kStep, step)); }

  void listen(Futex& progress, std::function<void(std::string)> on_answer) override {
    const std::lock_guard lock(mutex_);
    progress_ = &progress;
    on_answer_ = std::move(on_answer);
  }

  bool stopped() const override {
    const std::lock_guard lock(mutex_);
    return Clock::now() - last_heard_ > silence_;
  }

  void kill() override {
    channel_.close(peer_, "the job is ending");
    lose("the job is ending");
    const std::lock_guard lock(mutex_);
    progress_ = nullptr;
  }

  const std::string& reap() override {
    kill();
    return *ending_;
  }

 private:
  PeerChannel& channel_;
  const PeerId peer_;
  const std::string address_;
  const std::chrono::duration<double> silence_;
  const ControlSocket control_, feed_;
  pid_t pid_ = 0;
  mutable std::mutex mutex_;
  Clock::time_point last_heard_ = Clock::now();
  Futex* progress_ = nullptr;  // null while nobody listens
  std::function<void(std::string)> on_answer_;
  std::optional<std::string> ending_;  // set once
};

RankPort::RankPort(const std::string& host, const ParallelConfig& parallel)
    : stall_limit_(parallel.stall_timeout_seconds), address_{.hosts = {host}, .key = random_nonce()} {
  std::string bound = host;
  if (is_loopback(host) || is_wildcard(host)) {
    address_.hosts = outward_addresses();
    if (address_.hosts.empty())
      reject("rank 0's host has no address at which the other hosts could reach it");
    bound = is_ipv6(address_.hosts[0]) ? "::" : "0.0.0.0";
  }
  channel_ = open_peer_channel(line_options(bound, address_.key, parallel),
                               [this](PeerEvent event) { hear(std::move(event)); });
  address_.port = channel_->port();
}

void RankPort::hear(PeerEvent event) {
  try {
    if (event.kind == PeerEvent::Kind::kOpened) {
      callers_[event.peer] = std::make_shared<Caller>(*channel_, event.peer, std::move(event.text),
                                                      stall_limit_ / 2, ControlSocket::make_pair());
    } else if (event.kind == PeerEvent::Kind::kClosed) {
      if (const auto caller = callers_.extract(event.peer)) caller.mapped()->lose(event.text);
    } else if (const auto kind = static_cast<LineFrame>(event.text.at(0)); kind != LineFrame::kHello) {
      callers_.at(event.peer)->hear(kind, std::string_view(event.text).substr(1));
    } else {
      const std::lock_guard lock(mutex_);
      by_rank_.emplace(wire::decode<int>(event.text.substr(1)), callers_.at(event.peer));
      named_.notify_all();
    }
  } catch (const std::exception& error) {
    channel_->close(event.peer, error.what());
  }
}

std::shared_ptr<DistantRank> RankPort::await(int job_rank, pid_t pid, Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (!named_.wait_until(lock, deadline, [&] { return by_rank_.contains(job_rank); })) return nullptr;
  by_rank_[job_rank]->identify(pid);
  return by_rank_[job_rank];
}

}  // namespace baton
