#include "common/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <climits>
#include <cstdio>
#include <ctime>
#include <mutex>
#include <string>

#include "common/errors.h"
#include "common/log_events.h"

namespace baton::log {
namespace {

constexpr std::array kSpdlogLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                   spdlog::level::err};

constexpr std::array kLevelNames{"debug", "info", "warning", "error"};
/// The server refuses a longer one, but a router logs that request too.
constexpr size_t kMaxIdBytes = 256;

std::atomic<Format> chosen_format = Format::kText;
std::atomic<bool> logs_requests = false;

struct ProcessName {
  std::mutex mutex;
  std::string text = "engine";
};

ProcessName& process_name() {
  static auto* const name = new ProcessName;
  return *name;
}

std::string pattern_for(std::string_view process) {
  return fmt::format("%H:%M:%S.%e %^%-7l%$ [{}] %v", process);
}

// Never destroyed, so that threads may log while the process exits.
spdlog::logger& logger() {
  static spdlog::logger* const instance = [] {
    auto* made = new spdlog::logger("baton", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_pattern(pattern_for("engine"));
    return made;
  }();
  return *instance;
}

std::string time_in_utc() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", ::gmtime_r(&now.tv_sec, &parts));
  return fmt::format("{}.{:06}Z", text.data(), now.tv_nsec / 1000);
}

/// Processes share their standard error, and a pipe keeps only writes of up to PIPE_BUF bytes in one piece.
void write_json(Level level, std::string_view message, Json::Object fields) {
  std::unique_lock lock(process_name().mutex);
  Json object = Json::Object{{"time", time_in_utc()},
                             {"level", kLevelNames[static_cast<size_t>(level)]},
                             {"process", process_name().text},
                             {"pid", ::getpid()},
                             {"message", message.substr(0, PIPE_BUF)}};
  lock.unlock();
  for (auto& [name, value] : fields) object.set(name, std::move(value));
  std::string line = object.dump() + '\n';
  while (line.size() > PIPE_BUF && !message.empty()) {
    message = message.substr(0, std::min<size_t>(message.size(), PIPE_BUF) * 3 / 4);
    object.set("message", message);
    object.set("truncated", true);
    line = object.dump() + '\n';
  }
  std::fwrite(line.data(), 1, line.size(), stderr);
}

void write_text(Level level, std::string_view message) {
  std::string line;
  for (const char c : message) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      line += fmt::format("\\x{:02x}", byte);
    } else {
      line += c;
    }
  }
  logger().log(kSpdlogLevels[static_cast<size_t>(level)], line);
}

void write_line(Level level, std::string_view message, Json::Object fields) {
  if (!logger().should_log(kSpdlogLevels[static_cast<size_t>(level)])) return;
  format() == Format::kJson ? write_json(level, message, std::move(fields)) : write_text(level, message);
}

}  // namespace

void set_up(std::string_view process, Level level) {
  const std::lock_guard lock(process_name().mutex);
  process_name().text = process;
  logger().set_pattern(pattern_for(process));
  logger().set_level(kSpdlogLevels[static_cast<size_t>(level)]);
}

Level parse_level(std::string_view name) {
  std::string lower(name);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  if (const auto* found = std::ranges::find(kLevelNames, lower); found != kLevelNames.end())
    return static_cast<Level>(found - kLevelNames.begin());
  reject("--log-level is '{}'; expected debug, info, warning or error", name);
}

void write(Level level, std::string_view message) { write_line(level, message, {}); }

Format parse_format(std::string_view name) {
  if (name != "text" && name != "json") reject("--log-format is '{}'; expected text or json", name);
  return name == "json" ? Format::kJson : Format::kText;
}

void set_format(Format format) { chosen_format = format; }

Format format() { return chosen_format; }

void set_requests_logged(bool logged) { logs_requests = logged; }

bool requests_logged() { return logs_requests; }

void event(std::string_view name, std::string_view message, Json::Object fields) {
  fields.emplace(fields.begin(), "event", name);
  write_line(Level::kInfo, message, std::move(fields));
}

void request(std::string_view id, std::string_view account, Json::Object fields) {
  const Json kept = id.substr(0, kMaxIdBytes);
  fields.emplace(fields.begin(), "request_id", kept);
  event("request", fmt::format("request {} {}", kept.dump(), account), std::move(fields));
}

}  // namespace baton::log
