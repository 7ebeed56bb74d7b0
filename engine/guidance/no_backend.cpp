#include "common/errors.h"
#include "engine/guidance/grammar.h"

namespace baton {

std::unique_ptr<GrammarBackend> make_grammar_backend(const std::vector<std::string>& /*vocabulary*/) {
  reject("this build has no structured output; configure it with -DBATON_STRUCTURED_OUTPUT=ON");
}

}  // namespace baton
