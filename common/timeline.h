// Trace events for Perfetto, which any number of processes append to one file. docs/observability.md has the
// file's rules. No call but `start` and `flush` waits for the disk: a thread writes, and a full buffer drops.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "common/json.h"

namespace baton::timeline {

using Time = std::chrono::steady_clock::time_point;

inline constexpr int64_t kMaxFileBytes = int64_t{128} << 20;

namespace detail {
inline std::atomic<bool> started = false;
}

/// Records from now on, under the name `process`. A process has one timeline, so a later call does nothing.
/// Throws InputError if the file cannot be written, or holds something else.
void start(const std::string& path, std::string_view process, int64_t max_file_bytes = kMaxFileBytes);
/// Writes what is buffered.
void flush();

/// Ask first: the calls below require it, and their arguments cost time.
inline bool enabled() { return detail::started.load(std::memory_order_acquire); }

/// Work that ends now, of the one thread that computes. Spans may nest, and must not overlap otherwise.
void span(std::string_view name, Time begin, const Json::Object& args = {});

/// A part of a flight. It lasts until the next begins.
struct Phase {
  std::string_view name;
  Time begin;
};
/// Something that ends now, and may overlap anything. `phases` are in order, and none begins before it.
void flight(std::string_view name, Time begin, const Json::Object& args, std::span<const Phase> phases = {});

/// Each of `values` is a number that holds from now on.
void counters(std::string_view name, const Json::Object& values);

}  // namespace baton::timeline
