// Grammars over a model's tokens, with the library that implements them out of sight.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/ids.h"
#include "engine/guidance/constraint.h"

namespace baton {

/// Bit t % 32 of word t / 32 stands for token t.
using TokenMask = std::vector<uint32_t>;

/// A place in a grammar. One thread at a time may use it.
class Matcher {
 public:
  virtual ~Matcher() = default;

  /// False, with nothing changed, if the token's bytes cannot come next.
  virtual bool accept(Token token) = 0;
  /// Takes back the last tokens that were accepted.
  virtual void undo(int tokens) = 0;
  /// The tokens that it would accept. Those of an ambiguous grammar can take seconds.
  virtual TokenMask allowed() = 0;
  /// Whether the text may end here.
  virtual bool complete() const = 0;
};

/// Immutable.
class Grammar {
 public:
  virtual ~Grammar() = default;

  virtual std::unique_ptr<Matcher> start() const = 0;
  virtual size_t bytes() const = 0;
};

/// It serves one vocabulary. Any number of threads may call it.
class GrammarBackend {
 public:
  virtual ~GrammarBackend() = default;

  /// Returns what `load` takes. It cannot be cancelled, and a hostile input takes any time, memory and stack.
  /// Throws InputError with the cause.
  virtual std::string compile(Constraint::Kind kind, const Json& value, bool any_whitespace) = 0;
  /// Takes time and memory in proportion to `compiled`.
  virtual std::shared_ptr<const Grammar> load(const std::string& compiled) const = 0;
};

/// `vocabulary` has each token's bytes. Throws InputError in a build without structured output.
std::unique_ptr<GrammarBackend> make_grammar_backend(const std::vector<std::string>& vocabulary);

}  // namespace baton
