// The rules that a request must meet before anything runs.
#pragma once

#include "cache_manager/lengths.h"
#include "engine/request.h"

namespace baton {

inline constexpr int kMaxChoices = 1024;  // of one request
inline constexpr size_t kMaxStops = 256;  // the engine's thread shows every byte of output to each

struct RequestLimits {
  int max_model_len = 0;
  int vocabulary = 0;
  int max_logprobs = 0;      // -1: no cap
  int embedding_size = 0;    // 0: the model generates
  bool raw_logprobs = true;  // that is the mode of logprobs

  /// What a request may count on under guaranteed_no_evict.
  struct Guarantee {
    PoolShape pool;
    int seats = 0;
  };
  std::optional<Guarantee> guarantee;
};

/// Throws InputError unless an embedding is asked of a model that pools, or tokens of one that does not.
void check_runner(bool wants_embedding, bool model_pools);

/// Throws InputError, naming the API's field, at the first rule that `request` breaks.
Lengths check_request(const Request& request, const RequestLimits& limits);

/// Every choice gets its own copy of a request's lists. Throws InputError for `field` if `choices` of them,
/// which is 1 or more, would take too much memory.
void check_copies(const Request& request, size_t choices, std::string_view field);

/// Brings a checked request into the form that workers expect: a top_k of -1 becomes 0, biases are clamped
/// to [-100, 100], and the stop tokens are sorted, inside the vocabulary and include the request's own.
void normalise_request(Request& request, const RequestLimits& limits);

}  // namespace baton
