#include "launch/bench/workload.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "common/errors.h"

namespace baton::bench {
namespace {

constexpr int kMostRequests = 1000, kMostTokens = 1 << 20;

/// Takes a count, and then `separator`, off the front of `text`. Returns 0 if they are not there.
int take_count(std::string_view& text, std::string_view separator) {
  int count = 0;
  text.remove_prefix(std::from_chars(text.begin(), text.end(), count).ptr - text.begin());
  if (!text.starts_with(separator)) return 0;
  text.remove_prefix(separator.size());
  return count;
}

}  // namespace

Workload Workload::parse(std::string_view text) {
  const std::array<Workload, 6> known{{{"prefill", Kind::kPrefill, 1, 512, 1},
                                       {"decode", Kind::kDecode, 1, 4, 128},
                                       {"serve", Kind::kServe, 16, 128, 64},
                                       {"long", Kind::kLong, 1, 4096, 64},
                                       {"prefix", Kind::kPrefix, 16, 1024, 32},
                                       {"poisson", Kind::kPoisson, 32, 128, 64}}};
  const size_t colon = text.find(':');
  const auto found = std::ranges::find(known, text.substr(0, colon), &Workload::name);
  if (found == known.end())
    reject("--workloads has '{}'; expected prefill, decode, serve, long, prefix or poisson", text);
  if (colon == std::string_view::npos) return *found;

  std::string_view sizes = text.substr(colon + 1);
  const Workload workload{std::string(text), found->kind, take_count(sizes, "x"), take_count(sizes, "+"),
                          take_count(sizes, "")};
  if (!sizes.empty() || std::min({workload.requests, workload.prompt_tokens, workload.new_tokens}) < 1) {
    reject("--workloads has '{}'; expected REQUESTSxPROMPT+NEW after the colon, as in {}:{}x{}+{}", text,
           found->name, found->requests, found->prompt_tokens, found->new_tokens);
  }
  if (workload.requests > kMostRequests ||
      std::max(workload.prompt_tokens, workload.new_tokens) > kMostTokens)
    reject("--workloads has '{}'; expected at most {} requests of {} tokens", text, kMostRequests,
           kMostTokens);
  if (workload.streamed() && workload.new_tokens < 2)
    reject("--workloads has '{}'; the time between tokens takes two new tokens or more", text);
  if (workload.kind == Kind::kLong && workload.requests > 1)
    reject("--workloads has '{}'; long is one request, whose prompt and output are timed apart", text);
  return workload;
}

std::vector<Call> make_calls(const Workload& workload, int vocabulary, std::mt19937_64& ids, double rate,
                             uint64_t schedule) {
  // Special tokens lie at either end of a vocabulary.
  std::uniform_int_distribution<Token> id(vocabulary / 10, vocabulary - 1 - vocabulary / 10);
  std::mt19937_64 arrivals(schedule);
  std::exponential_distribution<double> gap(rate);
  std::vector<Call> calls;
  Call call{std::vector<Token>(workload.prompt_tokens), workload.new_tokens, workload.streamed()};
  while (std::ssize(calls) < workload.requests) {
    const int kept = calls.empty() ? 0 : workload.shared_tokens();
    std::generate(call.prompt.begin() + kept, call.prompt.end(), [&] { return id(ids); });
    calls.push_back(call);
    if (workload.kind == Workload::Kind::kPoisson) call.due += gap(arrivals);
  }
  return calls;
}

}  // namespace baton::bench
