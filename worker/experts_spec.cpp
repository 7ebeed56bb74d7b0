#include "worker/experts_spec.h"

#include "kernels/experts.h"
#include "worker/config_keys.h"

namespace baton {
namespace {

std::string_view spelling_in(const Json& file, Spellings spellings) {
  std::string_view found;
  for (const std::string_view key : spellings) {
    if (file[key].is_null()) continue;
    if (!found.empty() && file[key].as_int(key) != file[found].as_int(found)) {
      reject("{} is {}, but {} is {}; expected them to agree", found, file[found].dump(), key,
             file[key].dump());
    }
    if (found.empty()) found = key;
  }
  return found.empty() ? *spellings.begin() : found;
}

}  // namespace

ExpertsSpec parse_experts_spec(const Json& file, const ConfigKeys& config, Spellings count,
                               Spellings per_token) {
  const std::string_view count_key = spelling_in(file, count), per_token_key = spelling_in(file, per_token);
  ExpertsSpec spec{.count = config.count(count_key, kMaxExperts),
                   .per_token = config.count(per_token_key, kMaxExpertsPerToken),
                   .intermediate_size = config.count("moe_intermediate_size")};
  if (spec.per_token > spec.count) {
    reject("{} is {}, but {} is only {}", per_token_key, spec.per_token, count_key, spec.count);
  }
  return spec;
}

}  // namespace baton
