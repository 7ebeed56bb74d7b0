// A compiled grammar as bytes, for another process of this build.
//
// xgrammar's own JSON repeats the whole automaton for each rule, which for a few dozen tools is gigabytes.
#pragma once

#include <xgrammar/compiler.h>

#include <string>

namespace baton {

std::string encode_grammar(const xgrammar::CompiledGrammar& compiled);
xgrammar::CompiledGrammar decode_grammar(const std::string& bytes, const xgrammar::TokenizerInfo& tokens);

/// Its memory, with that automaton counted once.
size_t grammar_bytes(const xgrammar::CompiledGrammar& compiled);

}  // namespace baton
