// Gives requests the guide that their fields ask for: structured output, tool calls, a budget for reasoning.
#pragma once

#include <span>

#include "engine/http/fields.h"
#include "engine/http/openai/prompts.h"
#include "engine/request.h"
#include "engine/text/output/output_parser.h"

namespace baton {
class Engine;
}

namespace baton::openai {

/// Both take requests that have passed Engine::check, may wait for a grammar to compile, and throw
/// InputError.
void guide_completions(Fields& fields, const Engine& engine, std::span<Request> requests);
/// Returns what the reply must look for in the output.
OutputForm guide_chat(Fields& fields, const Engine& engine, const ChatPrompt& chat, Request& request);

}  // namespace baton::openai
