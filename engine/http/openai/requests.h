// The bodies of /v1/completions and /v1/chat/completions, validated into calls.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/config.h"
#include "engine/http/call.h"
#include "engine/http/fields.h"
#include "engine/http/openai/reply.h"

namespace baton {
class Engine;
}

namespace baton::openai {

struct CallContext {
  Engine& engine;
  const SplitwiseConfig& splitwise;
  std::string local_address;   // at which the client reached this instance
  const Origin& origin;        // its id follows a prefix such as "cmpl-" in the reply's
  bool cached_tokens = false;  // report them in the usage
};

using FormatMaker = std::function<std::unique_ptr<ReplyFormat>(ReplyOptions, Tokenizer)>;

/// How an API answers a chat.
struct ChatWording {
  std::string_view id_prefix;
  FormatMaker make_format;
};

/// All throw InputError with the field as the client spelt it, or http::Error 404 for an unknown model.
Call read_completion(Fields& fields, const CallContext& context);
Call read_chat_completion(Fields& fields, const CallContext& context);
Call read_chat(Fields& fields, const CallContext& context, const ChatWording& wording);

}  // namespace baton::openai
