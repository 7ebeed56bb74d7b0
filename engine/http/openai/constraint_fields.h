// The fields in which a request asks for structured output.
#pragma once

#include <optional>

#include "engine/guidance/constraint.h"
#include "engine/http/fields.h"

namespace baton::openai {

/// Reads response_format, structured_outputs, structural_tag and every guided_* field. Throws InputError if
/// one is malformed, or if more than one asks for something.
std::optional<Constraint> read_constraint(Fields& fields);

}  // namespace baton::openai
