#include "common/timeline.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <csignal>
#include <iterator>
#include <mutex>
#include <random>
#include <system_error>
#include <thread>

#include "common/log.h"
#include "common/write_file.h"

namespace baton::timeline {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

/// What a killed process loses.
constexpr auto kWriteInterval = 20ms;
constexpr size_t kMaxBufferedBytes = size_t{4} << 20;
constexpr std::string_view kOpening = "[\n", kFirstEvent = R"({"ph":"M")";

/// The array is never closed, which the format allows. So each line is an event and a comma, and the file is
/// whole after any of them. Writers take turns by flock.
class File {
 public:
  /// `introduction` goes before this writer's first events in each file.
  File(std::filesystem::path path, std::string introduction, int64_t max_bytes)
      : path_(std::move(path)), introduction_(std::move(introduction)), max_bytes_(max_bytes) {}

  /// False if it is another writer's turn. Throws std::runtime_error.
  bool try_append(std::string_view lines) {
    if (!is_at_path()) open();
    if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) throw_errno("cannot lock it");
      return false;
    }
    try {
      const bool written = is_at_path() && append(lines);
      ::flock(file_.get(), LOCK_UN);
      return written;
    } catch (const std::runtime_error&) {
      file_ = {};
      throw;
    }
  }

 private:
  bool is_at_path() const {
    struct stat held{}, named{};
    return file_ && ::fstat(file_.get(), &held) == 0 && ::stat(path_.c_str(), &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
  }

  void open() {
    file_ = {};
    FileDescriptor opened(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
    struct stat about{};
    if (!opened || ::fstat(opened.get(), &about) != 0) throw_errno("cannot open it");
    if (!S_ISREG(about.st_mode)) reject("it is not a regular file");
    std::string start(kOpening.size() + kFirstEvent.size(), '\0');
    start.resize(std::max<ssize_t>(::pread(opened.get(), start.data(), start.size(), 0), 0));
    if (!std::string(kOpening).append(kFirstEvent).starts_with(start))
      reject("it holds something other than a timeline");
    file_ = std::move(opened);
    introduced_ = false;
  }

  bool append(std::string_view lines) {
    const int64_t size = drop_torn_line();
    std::string text(size == 0 ? kOpening : "");
    if (size == 0 || !introduced_) text += introduction_;
    text += lines;
    if (size > 0 && size + std::ssize(text) > max_bytes_) {
      std::filesystem::rename(path_, path_.string() + ".1");
      return false;
    }
    write_at(file_, size, std::as_bytes(std::span(text)));
    introduced_ = true;
    return true;
  }

  /// A writer may have been killed in the middle of one. Returns the size that is left.
  int64_t drop_torn_line() {
    const int64_t size = ::lseek(file_.get(), 0, SEEK_END);
    int64_t end = size;
    for (char last = 0; end > 0 && ::pread(file_.get(), &last, 1, end - 1) == 1 && last != '\n';) --end;
    if (size < 0 || (end < size && ::ftruncate(file_.get(), end) != 0)) throw_errno("cannot mend its end");
    return end;
  }

  const std::filesystem::path path_;
  const std::string introduction_;
  const int64_t max_bytes_;
  FileDescriptor file_;
  bool introduced_ = false;
};

/// Of a few readings, the one that was not interrupted is the largest.
std::chrono::nanoseconds wall_clock_lead() {
  auto lead = std::chrono::nanoseconds::min();
  for (int reading = 0; reading < 4; ++reading) {
    const auto wall = std::chrono::system_clock::now().time_since_epoch();
    lead = std::max<std::chrono::nanoseconds>(lead, wall - steady_clock::now().time_since_epoch());
  }
  return lead;
}

std::string introduction(int id, std::string_view process) {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  const Json name = fmt::format("{} ({}, pid {})", process, host.data(), ::getpid());
  return fmt::format(R"({0},"name":"process_name","pid":{1},"args":{{"name":{2}}}}},)"
                     "\n"
                     R"({0},"name":"thread_name","pid":{1},"tid":{1},"args":{{"name":"work"}}}},)"
                     "\n",
                     kFirstEvent, id, name.dump());
}

class Recorder {
 public:
  Recorder(const std::string& path, std::string_view process, int64_t max_file_bytes)
      : path_(path), file_(std::filesystem::absolute(path), introduction(id_, process), max_file_bytes) {
    file_.try_append("");
  }

  void start_writing() {
    sigset_t all, before;  // signals are for the program's own threads
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread([this] { keep_writing(); }).detach();
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  /// Whole microseconds since 1970, which a double holds exactly.
  int64_t stamp(Time time) const {
    return std::chrono::floor<std::chrono::microseconds>(time.time_since_epoch() + lead_).count();
  }

  /// `members` are further ones, each after a comma.
  std::string line(char kind, std::string_view name, int64_t stamp, std::string_view members,
                   const Json::Object& args = {}) const {
    return fmt::format(R"({{"ph":"{0}","name":"{1}","pid":{2},"tid":{2},"ts":{3}{4}{5}}},)"
                       "\n",
                       kind, name, id_, stamp, members,
                       args.empty() ? "" : R"(,"args":)" + Json(args).dump());
  }

  void add(std::string_view lines) {
    const std::lock_guard lock(mutex_);
    if (buffered_.size() + lines.size() > kMaxBufferedBytes) return void(++dropped_);
    if (buffered_.empty()) filled_.notify_one();
    buffered_ += lines;
  }

  /// It gives up in time, since a writer may have been stopped during its turn.
  void flush() {
    const std::lock_guard turn(file_mutex_);
    std::unique_lock lock(mutex_);
    const std::string lines = std::exchange(buffered_, {});
    const int64_t dropped = std::exchange(dropped_, 0);
    lock.unlock();
    if (lines.empty()) return;
    try {
      for (const auto end = steady_clock::now() + 1s; !file_.try_append(lines);) {
        if (steady_clock::now() > end) throw std::runtime_error("another process keeps it locked");
        std::this_thread::sleep_for(1ms);
      }
      if (dropped > 0) throw std::runtime_error("events come faster than it is written");
      losing_ = false;
    } catch (const std::runtime_error& error) {
      if (!std::exchange(losing_, true))
        log::warning("the timeline {} loses events: {}", path_, error.what());
    }
  }

  std::atomic<uint64_t> flights = 0;

 private:
  [[noreturn]] void keep_writing() {
    for (;;) {
      std::unique_lock lock(mutex_);
      filled_.wait(lock, [this] { return !buffered_.empty(); });
      lock.unlock();
      std::this_thread::sleep_for(kWriteInterval);
      flush();
    }
  }

  /// Not the pid, which other hosts and containers have too.
  const int id_ = static_cast<int>(std::random_device()() >> 2) + 1;
  const std::chrono::nanoseconds lead_ = wall_clock_lead();
  const std::string path_;

  std::mutex file_mutex_;
  File file_;
  bool losing_ = false;

  std::mutex mutex_;
  std::condition_variable filled_;
  std::string buffered_;
  int64_t dropped_ = 0;
};

// Never destroyed, so that threads may record while the process exits.
Recorder* recorder = nullptr;

}  // namespace

void start(const std::string& path, std::string_view process, int64_t max_file_bytes) {
  static std::mutex starting;
  const std::lock_guard lock(starting);
  if (enabled()) return;
  try {
    recorder = new Recorder(path, process, max_file_bytes);
  } catch (const std::runtime_error& error) {
    reject("--timeline is '{}', but {}", path, error.what());
  }
  recorder->start_writing();
  detail::started = true;
}

void flush() {
  if (enabled()) recorder->flush();
}

void span(std::string_view name, Time begin, const Json::Object& args) {
  const int64_t from = recorder->stamp(begin), to = recorder->stamp(steady_clock::now());
  recorder->add(recorder->line('X', name, from, fmt::format(R"(,"dur":{})", to - from), args));
}

void flight(std::string_view name, Time begin, const Json::Object& args, std::span<const Phase> phases) {
  const int64_t end = recorder->stamp(steady_clock::now());
  const std::string id = fmt::format(R"(,"cat":"{}","id2":{{"local":"{:#x}"}})", name, ++recorder->flights);
  std::string lines = recorder->line('b', name, recorder->stamp(begin), id, args);
  for (size_t i = 0; i < phases.size(); ++i) {
    const int64_t until = i + 1 < phases.size() ? recorder->stamp(phases[i + 1].begin) : end;
    lines += recorder->line('b', phases[i].name, recorder->stamp(phases[i].begin), id);
    lines += recorder->line('e', phases[i].name, until, id);
  }
  recorder->add(lines + recorder->line('e', name, end, id));
}

void counters(std::string_view name, const Json::Object& values) {
  recorder->add(recorder->line('C', name, recorder->stamp(steady_clock::now()), "", values));
}

}  // namespace baton::timeline
