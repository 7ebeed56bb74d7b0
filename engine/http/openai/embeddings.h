// /v1/embeddings: its body, validated into a call, and its reply.
#pragma once

#include "engine/http/openai/requests.h"

namespace baton::openai {

/// Throws as read_completion does.
Call read_embeddings(Fields& fields, const CallContext& context);

}  // namespace baton::openai
