#include "engine/http/call.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace baton {

void join(ChoiceUpdate& earlier, ChoiceUpdate later) {
  earlier.index = later.index;
  earlier.text += later.text;
  std::ranges::move(later.tokens, std::back_inserter(earlier.tokens));
  earlier.finish = later.finish;
  earlier.stop_reason = std::move(later.stop_reason);
}

void join(RequestUpdate& earlier, RequestUpdate later) {
  std::ranges::move(later.prompt_logprobs, std::back_inserter(earlier.prompt_logprobs));
  for (ChoiceUpdate& choice : later.choices) {
    const auto index = static_cast<size_t>(choice.index);
    if (index >= earlier.choices.size()) earlier.choices.resize(index + 1);
    join(earlier.choices[index], std::move(choice));
  }
  earlier.cached_tokens = later.cached_tokens;
  earlier.embedding = std::move(later.embedding);
  std::ranges::move(later.versions, std::back_inserter(earlier.versions));
  earlier.last = later.last;
}

}  // namespace baton
