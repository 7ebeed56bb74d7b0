#include "engine/http/reply_versions.h"

#include <algorithm>

namespace baton {

bool ReplyVersions::add(size_t request, std::span<const VersionStart> starts) {
  for (const VersionStart& start : starts) {
    Choice& choice = choices_[{request, start.choice}];
    // An instance that takes a call over tells of its version, which is usually the same.
    if (choice.version == start.version && choice.numerics_id == start.numerics_id) continue;
    // An unstreamed reply tells of one request after another, and a later one may have ended sooner.
    if (seen_ids_.insert(start.numerics_id).second || !choice.version.empty())
      numerics_id_ = start.numerics_id;
    choice.version = start.version;
    choice.numerics_id = start.numerics_id;
    choice.untaken.emplace_back(Json::Object{{"version", start.version}, {"first_token", start.first_token}});
    if (std::ranges::count(names_, start.version) == 0) names_.push_back(start.version);
  }
  return !starts.empty();
}

void ReplyVersions::stamp(Json& envelope) const {
  if (names_.empty()) return;
  envelope.set("system_fingerprint", numerics_id_);
  envelope.set("weight_versions", Json::Array(names_.begin(), names_.end()));
}

void ReplyVersions::stamp(Json& item, size_t request, int choice) {
  const auto found = choices_.find({request, choice});
  if (found != choices_.end() && !found->second.untaken.empty())
    item.set("weight_versions", std::exchange(found->second.untaken, {}));
}

}  // namespace baton
