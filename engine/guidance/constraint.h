// What a request asks of its output's form, as plain data.
#pragma once

#include <optional>
#include <string>

#include "common/json.h"

namespace baton {

struct Constraint {
  enum class Kind {
    kJsonSchema,     // an object, or true for any JSON
    kRegex,          // a string
    kChoice,         // an array of strings
    kGrammar,        // a string of EBNF
    kStructuralTag,  // xgrammar's {"type": "structural_tag", "format": ...}
  };

  Kind kind = Kind::kJsonSchema;
  Json value;
  std::string field;  // the request's, for errors
};

/// A block of reasoning that may begin the output. It is free text, and a constraint starts after it.
struct ReasoningBlock {
  std::string open, close;    // its tags, such as "<think>"
  bool opened = false;        // by the prompt; otherwise the output may open it at its very start
  std::optional<int> budget;  // after this many tokens in the block, `close` is forced
};

}  // namespace baton
