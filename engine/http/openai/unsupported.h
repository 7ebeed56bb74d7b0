// Fields that other servers honour and baton does not. Ignoring one would give a reply that was not asked
// for.
#pragma once

#include "engine/http/fields.h"

namespace baton::openai {

/// Throws InputError naming the first such field that asks for anything. Null and neutral values pass.
void refuse_unsupported(Fields& fields);
/// Likewise for what only a chat can do.
void refuse_chat_fields(Fields& fields);

}  // namespace baton::openai
