// Which tokens an output may take next: a block of reasoning, then a grammar, then an end.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/guidance/grammar.h"
#include "engine/text/tokenizer.h"

namespace baton {

/// A model's tokens, as a guide sees them.
struct GuideTokens {
  Tokenizer tokenizer;
  int size = 0;  // ids below it may be sampled
  std::vector<Token> eos;
};

/// A compiled constraint. To the grammar a special token is its text, so those that it does not name are
/// hidden.
struct Form {
  std::shared_ptr<const Grammar> grammar;
  std::vector<Token> named, hidden;
};

/// How a vocabulary spells the tags of a block of reasoning.
struct ReasoningTags {
  /// Throws InputError if it cannot spell `close`.
  ReasoningTags(const GuideTokens& tokens, std::string open_tag, std::string close_tag);

  std::string open, close;
  std::vector<Token> closing;  // spell `close`
  /// Both by the bytes of the tag that have come: the tokens that go on with `open`, and those that would end
  /// `close` and bring text beyond it.
  std::vector<std::vector<Token>> opening, overshooting;
  std::vector<Token> line_breaks;  // that may follow `close`
};

/// Immutable. It has a form, a block of reasoning with a budget, or both.
class Guide {
 public:
  std::shared_ptr<const GuideTokens> tokens;
  std::shared_ptr<const Form> form;
  std::shared_ptr<const ReasoningTags> tags;
  bool opened = false;  // these two as in ReasoningBlock
  std::optional<int> budget;
};

/// One choice's place under a guide. It depends on the output's tokens alone.
///
/// It enforces min_tokens too. Where that or ignore_eos keeps a reply going that the form lets go no further,
/// the rest is EOS tokens, which have no text.
class Cursor {
 public:
  Cursor(std::shared_ptr<const Guide> guide, std::vector<Token> stop_tokens, int min_tokens);

  /// False if the guide refuses the token. The cursor is then of no further use.
  bool accept(Token token);
  /// How many of the drafts could come next.
  int admitted(std::span<const Token> drafts);
  /// For the next token, and for the one after each draft. A refused draft is never sampled, so the masks
  /// after it are of no account.
  std::vector<TokenMask> masks(std::span<const Token> drafts);

 private:
  enum class Phase { kStart, kReasoning, kGap, kForm, kFree, kEnded };

  /// All that a token changes, but for the matcher.
  struct Place {
    Phase phase = Phase::kStart;
    int tokens = 0;
    int reasoned = 0;         // tokens in the block
    int matched = 0;          // tokens that the matcher has taken
    std::string tail;         // the start of the opening tag; the block's last bytes; the gap
    std::vector<Token> held;  // those that spell that start. They may yet turn out to be the form's.
  };

  bool accept_at_start(Token token, std::string_view bytes);
  void accept_reasoning(std::string_view bytes);
  bool accept_in_form(Token token);
  bool match(Token token);
  void return_to(Place place);

  TokenMask mask();
  TokenMask start_mask();
  TokenMask reasoning_mask() const;
  TokenMask form_mask();
  TokenMask filled(bool allowed) const;

  const std::shared_ptr<const Guide> guide_;
  const std::vector<Token> stop_tokens_;
  const int min_tokens_;
  const std::unique_ptr<Matcher> matcher_;  // null without a form
  Place place_;
};

}  // namespace baton
