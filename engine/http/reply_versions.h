// The versions of the weights behind a reply, as its `weight_versions` give them.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/json.h"
#include "engine/request.h"

namespace baton {

class ReplyVersions {
 public:
  /// Takes RequestUpdate::versions of the request at that index. Returns whether there were any.
  bool add(size_t request, std::span<const VersionStart> starts);

  /// If there are any, gives a reply or a chunk every version so far, and the numerics id of the latest.
  void stamp(Json& envelope) const;
  /// Gives a choice its [{"version", "first_token"}], as far as an earlier chunk has not had them.
  void stamp(Json& item, size_t request, int choice);

 private:
  struct Choice {
    std::string version, numerics_id;
    Json::Array untaken;
  };

  std::vector<std::string> names_;
  std::string numerics_id_;
  std::set<std::string> seen_ids_;
  std::map<std::pair<size_t, int>, Choice> choices_;
};

}  // namespace baton
