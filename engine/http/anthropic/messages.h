// Anthropic's Messages API.
#pragma once

#include <memory>

#include "engine/http/openai/requests.h"

namespace baton::anthropic {

/// Both throw InputError with the field as the client spelt it, or http::Error 404 for an unknown model.
Call read_message(Fields& fields, const openai::CallContext& context);
Json count_tokens(Fields& fields, const Engine& engine);

std::unique_ptr<ReplyFormat> make_reply_format(openai::ReplyOptions options, Tokenizer tokenizer);

}  // namespace baton::anthropic
