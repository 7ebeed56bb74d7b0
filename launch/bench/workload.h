// What a server is asked to do, and the requests that ask it.
#pragma once

#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "common/ids.h"

namespace baton::bench {

struct Workload {
  enum class Kind {
    kPrefill,  // counts prompt tokens
    kDecode,   // these three count new tokens, over all the time
    kServe,
    kPrefix,   // the prompts begin alike
    kLong,     // counts each kind of token over its own part of the time
    kPoisson,  // the requests arrive one by one
  };

  std::string name;
  Kind kind = Kind::kDecode;
  int requests = 0, prompt_tokens = 0, new_tokens = 0;

  /// A kind's name, perhaps with other sizes: "serve" or "serve:16x128+64". Throws InputError.
  static Workload parse(std::string_view text);

  int shared_tokens() const { return kind == Kind::kPrefix ? prompt_tokens * 7 / 8 : 0; }
  /// Only where a figure needs it, since each event takes time from a server on the same cores.
  bool streamed() const { return kind == Kind::kLong || kind == Kind::kPoisson; }
};

struct Call {
  std::vector<Token> prompt;
  int new_tokens = 0;
  bool streamed = false;
  double due = 0;  // seconds after the start
};

/// The prompts are drawn from `ids`, below `vocabulary`. Poisson arrivals come `rate` times a second, at
/// times that `schedule` alone decides.
std::vector<Call> make_calls(const Workload& workload, int vocabulary, std::mt19937_64& ids, double rate,
                             uint64_t schedule);

}  // namespace baton::bench
