#include "engine/http/reply_versions.h"

#include <algorithm>

namespace baton {

bool ReplyVersions::add(size_t request, std::span<const VersionStart> starts) {
  for (const VersionStart& start : starts) {
    Choice& choice = choices_[{request, start.choice}];
    // An instance that takes a call over tells of its version, which is usually the same.
    if (choice.version == start.version && choice.numerics_id == start.numerics_id) continue;
    choice.version = start.version;
    numerics_id_ = choice.numerics_id = start.numerics_id;
    choice.untaken.emplace_back(Json::Object{{"version", start.version}, {"first_token", start.first_token}});
    if (std::ranges::count(names_, start.version) == 0) names_.push_back(start.version);
  }
  return !starts.empty();
}

Json ReplyVersions::take_starts(size_t request, int choice) {
  const auto found = choices_.find({request, choice});
  if (found == choices_.end() || found->second.untaken.empty()) return {};
  return std::exchange(found->second.untaken, {});
}

}  // namespace baton
