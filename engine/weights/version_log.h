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

  /// For a log whose first choice stands for the rounds of a beam search: what it means for these beams.
  std::vector<VersionStart> of_beams(const std::vector<ChoiceUpdate>& beams) const {
    std::vector<VersionStart> starts;
    for (const ChoiceUpdate& beam : beams) {
      for (const VersionStart& start : news_) {
        if (start.first_token > 0 && start.first_token >= std::ssize(beam.tokens)) break;
        starts.push_back({beam.index, start.first_token, start.version, start.numerics_id});
      }
    }
    return starts;
  }

 private:
  std::vector<VersionStart> choices_;  // each one's last version, and its next token
  std::vector<VersionStart> news_;
};

}  // namespace baton
