// Which weights have worked on which of a request's tokens.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/request.h"

namespace baton {

class VersionLog {
 public:
  VersionLog() = default;
  explicit VersionLog(const Request& request) : choices_(request.choices) {
    for (size_t index = 0; index < request.resumed.size(); ++index)
      choices_[index].first_token = static_cast<int>(request.resumed[index].output.size());
  }

  /// These weights have given the choice so many more tokens; or with 0, have scored a part of its prompt.
  void add(int choice, int tokens, const std::string& version, const std::string& numerics_id) {
    VersionStart& next = choices_[choice];
    if (next.version != version || next.numerics_id != numerics_id)
      news_.push_back(next = {choice, next.first_token, version, numerics_id});
    next.first_token += tokens;
  }

  std::vector<VersionStart> take_news() { return std::exchange(news_, {}); }

 private:
  std::vector<VersionStart> choices_;  // each one's last version, and its next token
  std::vector<VersionStart> news_;
};

}  // namespace baton
