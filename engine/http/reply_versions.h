// The versions of the weights behind a reply, as its `weight_versions` give them.
#pragma once

#include <map>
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

  bool empty() const { return names_.empty(); }
  /// Every version so far, in the order of their first use.
  Json names() const { return Json::Array(names_.begin(), names_.end()); }
  /// Of the one that was told of last.
  const std::string& numerics_id() const { return numerics_id_; }
  /// [{"version", "first_token"}] for a choice, as far as they were not taken before; or null.
  Json take_starts(size_t request, int choice);

 private:
  struct Choice {
    std::string version, numerics_id;
    Json::Array untaken;
  };

  std::vector<std::string> names_;
  std::string numerics_id_;
  std::map<std::pair<size_t, int>, Choice> choices_;
};

}  // namespace baton
