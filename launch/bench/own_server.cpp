#include "launch/bench/own_server.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <fstream>
#include <thread>

#include "common/errors.h"
#include "worker/step_profile.h"

namespace baton::bench {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kReady = "ready on ";

FileDescriptor make_log() {
  FileDescriptor log(::memfd_create("baton-log", MFD_CLOEXEC));
  if (!log || ::fcntl(log.get(), F_SETFL, O_APPEND) != 0) throw_errno("cannot make the server's log");
  return log;
}

int64_t proportional_set_size(pid_t pid) {
  const std::filesystem::path process = fmt::format("/proc/{}", pid);
  std::ifstream sizes(process / "smaps_rollup");
  int64_t kilobytes = 0;
  for (std::string word; kilobytes == 0 && sizes >> word;) {
    if (word == "Pss:") sizes >> kilobytes;
  }
  int64_t bytes = 1024 * kilobytes;
  std::error_code gone;
  for (const auto& thread : std::filesystem::directory_iterator(process / "task", gone)) {
    std::ifstream children(thread.path() / "children");
    for (pid_t child = 0; children >> child;) bytes += proportional_set_size(child);
  }
  return bytes;
}

}  // namespace

OwnServer::OwnServer(const std::function<int()>& serve) : log_(make_log()), child_(serve, log_.get()) {}

OwnServer::~OwnServer() {
  child_.stop();
  read_log();
}

std::string OwnServer::wait_until_ready() {
  for (; url_.empty(); read_log()) {
    if (child_.has_ended()) throw std::runtime_error("the server did not start");
    std::this_thread::sleep_for(10ms);
  }
  return url_;
}

int64_t OwnServer::memory_bytes() const { return proportional_set_size(child_.pid()); }

std::vector<Json> OwnServer::take_steps() {
  read_log();
  return std::exchange(steps_, {});
}

void OwnServer::read_log() {
  std::array<char, 1 << 16> bytes{};
  for (ssize_t count = 0; (count = ::pread(log_.get(), bytes.data(), bytes.size(), read_)) > 0;
       read_ += count) {
    for (const char c : std::string_view(bytes.data(), count)) {
      if (c == '\n') {
        take_line(std::exchange(unfinished_line_, {}));
      } else {
        unfinished_line_ += c;
      }
    }
  }
  ::fallocate(log_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, read_);
}

// A line is "12:00:00.000 info    [rank 0] message".
void OwnServer::take_line(std::string_view line) {
  const std::string_view level = line.substr(line.find(' ') + 1);
  if (!level.starts_with("debug ") && !level.starts_with("info ")) return fmt::print(stderr, "{}\n", line);
  std::string_view message = line.substr(std::min(line.find("] "), line.size() - 2) + 2);
  const auto take_prefix = [&message](std::string_view prefix) {
    if (!message.starts_with(prefix)) return false;
    message.remove_prefix(prefix.size());
    return true;
  };
  if (take_prefix(StepProfile::kLogPrefix)) {
    steps_.push_back(Json::parse(message));
  } else if (url_.empty() && take_prefix(Footprint::kLogPrefix)) {
    const Footprint share = Footprint::from_json(Json::parse(message));
    footprint_ ? footprint_->merge(share) : void(footprint_ = share);
  } else if (take_prefix(kReady)) {
    url_ = message.substr(0, message.find(' '));  // "URL in 1.25 s"
    if (take_prefix(url_ + " in ")) std::from_chars(message.begin(), message.end(), start_seconds_);
  }
}

}  // namespace baton::bench
