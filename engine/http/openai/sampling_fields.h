// The fields that completions and chat share.
#pragma once

#include "engine/http/fields.h"
#include "engine/request.h"
#include "engine/served_model.h"

namespace baton::openai {

/// Throws http::Error 404 if the field `model` names a model that is not served.
void check_model_name(Fields& fields, const ServedModel& model);

/// A request with only its priority and cache_salt.
Request read_scheduling_fields(Fields& fields);

/// A request that lacks only its id, prompt, seed, max_tokens and logprobs. Checks types and shapes, and
/// leaves ranges to Engine::check.
Request read_shared_fields(Fields& fields, const ServedModel& model);

/// A number of alternatives to list, where -1 stands for the whole vocabulary.
std::optional<int> read_logprob_count(Fields& fields, std::string_view name, const ServedModel& model);

}  // namespace baton::openai
