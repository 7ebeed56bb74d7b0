// Sums up the records of StepProfile.
#pragma once

#include <map>
#include <string>

#include "common/json.h"

namespace baton::bench {

/// Steps with prompt rows are kept apart from those that only decode.
class Profile {
 public:
  /// The steps of one run of a workload. Before the first of them the server was idle, which does not count.
  void add(const std::vector<Json>& steps);

  /// [{"kind", "steps", "rows", "microseconds", "parts": {NAME: {"microseconds", "bytes", "operations"}}}],
  /// all but "steps" as the mean of a step.
  Json to_json() const;

 private:
  struct Part {
    double nanoseconds = 0, bytes = 0, operations = 0;
  };
  struct Steps {
    double count = 0, rows = 0;
    std::map<std::string, Part> parts;
  };

  Steps prompts_, decoding_;
};

/// A table for each kind of step in Profile::to_json.
std::string format_profile(const std::string& workload, const Json& profile);

}  // namespace baton::bench
