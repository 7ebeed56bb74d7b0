// xgrammar passes over much of JSON Schema in silence. This stands between it and the client's schema.
#pragma once

#include "common/json.h"

namespace baton {

/// A schema in those keywords that xgrammar enforces, all of whose values are valid under `schema`. Throws
/// InputError naming the keyword and its place if `schema` is invalid, admits nothing or cannot be enforced.
Json enforceable_schema(const Json& schema);

}  // namespace baton
