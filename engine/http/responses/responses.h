// OpenAI's Responses API, without its stored state.
#pragma once

#include <memory>

#include "engine/http/openai/requests.h"

namespace baton::responses {

/// Both throw InputError with the field as the client spelt it, or http::Error 404 for an unknown model.
Call read_response(Fields& fields, const openai::CallContext& context);
Json count_input_tokens(Fields& fields, const Engine& engine);

/// `settings` is an object of the request's fields that a response repeats.
std::unique_ptr<ReplyFormat> make_reply_format(openai::ReplyOptions options, Tokenizer tokenizer,
                                               Json settings);

}  // namespace baton::responses
