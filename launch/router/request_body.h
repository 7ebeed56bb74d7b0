// The little that the router reads and changes in a request's body. Values pass byte for byte: written out
// again, a seed beyond 2^63 or a schema's 1.0 would not be what the client sent.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/json.h"
#include "launch/router/prefix_index.h"

namespace baton::router {

/// Set for a request that has a model run on a prompt: one under /v1/ with `messages`, `prompt`,
/// `prompt_token_ids` or `input`. A chat's key begins with the key of its earlier turns.
std::optional<PromptKey> read_prompt_key(std::string_view path, const Json& body, uint64_t seed);

/// Nothing for a body of another kind. Throws InputError for one that only looks like a JSON object, since
/// an instance might read more into it than the router can.
std::optional<Json> parse_object(std::string_view text);

/// `object` is valid JSON text, and `parsed` its value. Removes the members by which a client could point an
/// instance at an address of its own choice or give it notes, however often and in whatever spelling they
/// occur.
std::string without_internal_fields(std::string object, const Json& parsed);

/// `object` is valid JSON text with a member or more, and `value` is JSON text.
std::string with_member(std::string_view object, std::string_view name, std::string_view value);

}  // namespace baton::router
