// The bodies of /v1/completions and /v1/chat/completions, validated into calls.
#pragma once

#include <string>

#include "common/config.h"
#include "engine/http/call.h"
#include "engine/http/fields.h"

namespace baton {
class Engine;
}

namespace baton::openai {

struct CallContext {
  Engine& engine;
  const SplitwiseConfig& splitwise;
  std::string local_address;   // at which the client reached this instance
  const Origin& origin;        // its id follows "cmpl-" or "chatcmpl-" in the reply's
  bool cached_tokens = false;  // report them in the usage
};

/// Both throw InputError with the field as the client spelt it, or http::Error 404 for an unknown model.
Call read_completion(Fields& fields, const CallContext& context);
Call read_chat_completion(Fields& fields, const CallContext& context);

}  // namespace baton::openai
