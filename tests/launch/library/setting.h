// What the tests of both fronts share.
#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/paths.h"

namespace baton::test {

using Ids = std::vector<int32_t>;

inline constexpr int kVocabulary = 320;
inline const Ids kPrompt{5, 17, 201, 44, 9};

inline std::string tiny_llama() { return fixture("models/llama").string(); }

inline std::vector<std::string> light_flags() {
  return {"--device=cpu", "--threads=1", "--no-pin-threads", "--log-level=warning"};
}

/// Those of this process that have not been reaped, whichever thread started them.
inline std::vector<pid_t> children() {
  std::vector<pid_t> found;
  for (const auto& process : std::filesystem::directory_iterator("/proc")) {
    std::ifstream status(process.path() / "status");
    pid_t pid = 0, parent = 0;
    for (std::string key; status >> key && parent == 0;) {
      if (key == "Pid:") status >> pid;
      if (key == "PPid:" && status >> parent) break;
    }
    if (parent == ::getpid()) found.push_back(pid);
  }
  return found;
}

inline std::ptrdiff_t count_entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

template <class Condition>
bool eventually(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(120);
  for (; !holds(); std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

template <class Error>
auto throws(const std::string& part) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(part));
}

}  // namespace baton::test
