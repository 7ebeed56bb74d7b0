// What a chat template knows of tools and reasoning, and a way to make up for what it lacks.
#pragma once

#include <optional>
#include <string>

#include "engine/text/chat_template.h"
#include "engine/text/output/syntax.h"

namespace baton {

/// Null unless the default template mentions a block of reasoning.
const ReasoningSyntax* detect_reasoning(const ChatTemplates& templates);

/// The syntax in which the template writes an earlier call, or else kGenericCalls. `own` is as
/// ChatInput::chat_template.
const CallSyntax& detect_calls(const ChatTemplates& templates, const std::optional<std::string>& own = {});

/// Fits a conversation to a template that ignores tools or writes calls in an unknown syntax: earlier calls
/// and their results become plain text, and if the model `may_call`, the system message lists the tools and
/// shows `syntax`. A template with bare calls gets one in a message. Throws InputError naming the field.
void fit_tools(ChatInput& input, const ChatTemplates& templates, const CallSyntax& syntax, bool may_call);

}  // namespace baton
