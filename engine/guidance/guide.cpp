#include "engine/guidance/guide.h"

#include <algorithm>
#include <utility>

#include "common/errors.h"

namespace baton {
namespace {

constexpr size_t kMaxGap = 2;  // line breaks between the reasoning and the form

bool is_gap(std::string_view text) {
  return text.size() <= kMaxGap && text.find_first_not_of('\n') == std::string_view::npos;
}

bool goes_on_with(std::string_view rest, std::string_view bytes) {
  return !bytes.empty() && (rest.starts_with(bytes) || bytes.starts_with(rest));
}

void allow(TokenMask& mask, std::span<const Token> tokens) {
  for (const Token token : tokens) {
    if (token / 32 < std::ssize(mask)) mask[token / 32] |= 1U << token % 32;
  }
}

void forbid(TokenMask& mask, std::span<const Token> tokens) {
  for (const Token token : tokens) {
    if (token / 32 < std::ssize(mask)) mask[token / 32] &= ~(1U << token % 32);
  }
}

/// With the longest tokens first. Among equals the last wins: added tokens come after single bytes.
std::vector<Token> spell(const GuideTokens& tokens, std::string_view text) {
  std::vector<Token> spelling;
  while (!text.empty()) {
    size_t length = 0;
    spelling.emplace_back();
    for (Token token = 0; token < tokens.size; ++token) {
      const std::string_view bytes = tokens.tokenizer.bytes(token);
      if (bytes.size() < length || !text.starts_with(bytes)) continue;
      spelling.back() = token;
      length = bytes.size();
    }
    if (length == 0) return {};
    text.remove_prefix(length);
  }
  return spelling;
}

}  // namespace

ReasoningTags::ReasoningTags(const GuideTokens& tokens, std::string open_tag, std::string close_tag)
    : open(std::move(open_tag)),
      close(std::move(close_tag)),
      closing(spell(tokens, close)),
      opening(open.size()),
      overshooting(close.size()) {
  if (closing.empty()) reject("the model's vocabulary cannot spell '{}', which ends its reasoning", close);
  const std::vector<Token> whole = spell(tokens, open);
  if (whole.size() == 1) opening.front() = whole;  // the model was trained on no other spelling
  for (Token token = 0; token < tokens.size; ++token) {
    const std::string_view bytes = tokens.tokenizer.bytes(token);
    if (!bytes.empty() && is_gap(bytes)) line_breaks.push_back(token);
    for (size_t come = 0; come < open.size() && whole.size() != 1; ++come) {
      if (goes_on_with(std::string_view(open).substr(come), bytes)) opening[come].push_back(token);
    }
    for (size_t come = 0; come < close.size(); ++come) {
      const std::string_view rest = std::string_view(close).substr(come);
      const size_t at = come == 0 || bytes.starts_with(rest) ? bytes.find(rest) : std::string_view::npos;
      if (at != std::string_view::npos && !is_gap(bytes.substr(at + rest.size())))
        overshooting[come].push_back(token);
    }
  }
}

Cursor::Cursor(std::shared_ptr<const Guide> guide, std::vector<Token> stop_tokens, int min_tokens)
    : guide_(std::move(guide)),
      stop_tokens_(std::move(stop_tokens)),
      min_tokens_(min_tokens),
      matcher_(guide_->form ? guide_->form->grammar->start() : nullptr) {
  place_.phase = !guide_->tags ? Phase::kForm : guide_->opened ? Phase::kReasoning : Phase::kStart;
}

bool Cursor::accept(Token token) {
  if (token >= guide_->tokens->size) return false;
  const std::string_view bytes = guide_->tokens->tokenizer.bytes(token);
  ++place_.tokens;
  switch (place_.phase) {
    case Phase::kStart: return accept_at_start(token, bytes);
    case Phase::kReasoning: accept_reasoning(bytes); return true;
    case Phase::kGap: return (!bytes.empty() && is_gap(place_.tail += bytes)) || accept_in_form(token);
    case Phase::kForm: return accept_in_form(token);
    case Phase::kEnded: return std::ranges::count(guide_->tokens->eos, token) > 0;
    case Phase::kFree: break;
  }
  return true;
}

bool Cursor::accept_at_start(Token token, std::string_view bytes) {
  const std::string& open = guide_->tags->open;
  if (!matcher_ && place_.tail.empty()) {
    bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
    if (bytes.empty()) return true;
  }
  if (goes_on_with(std::string_view(open).substr(place_.tail.size()), bytes)) {
    place_.held.push_back(token);
    place_.tail += bytes;
    if (place_.tail.size() < open.size()) return true;
    place_.phase = Phase::kReasoning;
    place_.tail.erase(0, open.size());
    return true;
  }
  if (!matcher_) {
    place_.phase = Phase::kFree;
    return true;
  }
  return std::ranges::all_of(place_.held, [this](Token held) { return match(held); }) &&
         accept_in_form(token);
}

void Cursor::accept_reasoning(std::string_view bytes) {
  const std::string& close = guide_->tags->close;
  std::string& tail = place_.tail += bytes;
  ++place_.reasoned;
  if (const size_t at = tail.find(close); at != std::string::npos) {
    place_.phase = matcher_ ? Phase::kGap : Phase::kFree;
    tail.erase(0, at + close.size());
  } else if (tail.size() > close.size()) {
    tail.erase(0, tail.size() - close.size());
  }
}

bool Cursor::accept_in_form(Token token) {
  const bool ends = std::ranges::count(guide_->tokens->eos, token) > 0 && matcher_->complete();
  place_.phase = ends ? Phase::kEnded : Phase::kForm;
  return ends || (!std::ranges::binary_search(guide_->form->hidden, token) && match(token));
}

bool Cursor::match(Token token) {
  const bool matches = matcher_->accept(token);
  place_.matched += matches ? 1 : 0;
  return matches;
}

void Cursor::return_to(Place place) {
  if (place_.matched > place.matched) matcher_->undo(place_.matched - place.matched);
  place_ = std::move(place);
}

int Cursor::admitted(std::span<const Token> drafts) {
  Place before = place_;
  int count = 0;
  while (count < std::ssize(drafts) && accept(drafts[count])) ++count;
  return_to(std::move(before));
  return count;
}

std::vector<TokenMask> Cursor::masks(std::span<const Token> drafts) {
  Place before = place_;
  std::vector<TokenMask> all;
  all.push_back(mask());
  while (all.size() <= drafts.size() && accept(drafts[all.size() - 1])) all.push_back(mask());
  all.resize(drafts.size() + 1, TokenMask{1});
  return_to(std::move(before));
  return all;
}

TokenMask Cursor::mask() {
  const Phase phase = place_.phase;
  TokenMask mask = phase == Phase::kStart       ? start_mask()
                   : phase == Phase::kReasoning ? reasoning_mask()
                   : phase == Phase::kEnded     ? filled(false)
                   : phase == Phase::kFree      ? filled(true)
                                                : form_mask();
  for (size_t i = 0; phase == Phase::kGap && i < guide_->tags->line_breaks.size(); ++i) {
    const Token token = guide_->tags->line_breaks[i];
    if (place_.tail.size() + guide_->tokens->tokenizer.bytes(token).size() <= kMaxGap)
      allow(mask, {&token, 1});
  }
  if (place_.tokens < min_tokens_) forbid(mask, stop_tokens_);
  const bool may_end = phase != Phase::kReasoning && matcher_ && matcher_->complete();
  if (may_end && std::ranges::all_of(mask, [](uint32_t word) { return word == 0; }))
    allow(mask, guide_->tokens->eos);
  return mask;
}

TokenMask Cursor::start_mask() {
  if (!matcher_) return filled(true);
  Place before = place_;
  const bool alive = std::ranges::all_of(place_.held, [this](Token held) { return match(held); });
  TokenMask mask = alive ? form_mask() : filled(false);
  return_to(std::move(before));
  allow(mask, guide_->tags->opening[place_.tail.size()]);
  return mask;
}

TokenMask Cursor::reasoning_mask() const {
  const ReasoningTags& tags = *guide_->tags;
  const bool forced = guide_->budget && place_.reasoned >= *guide_->budget;
  TokenMask mask = filled(!forced);
  if (forced) {
    const size_t next = std::min<size_t>(place_.reasoned - *guide_->budget, tags.closing.size() - 1);
    allow(mask, {&tags.closing[next], 1});
  } else if (matcher_) {
    forbid(mask, guide_->tokens->eos);  // a reply that has finished always has its form
    for (size_t come = 0; come < tags.close.size(); ++come) {
      if (place_.tail.ends_with(std::string_view(tags.close).substr(0, come)))
        forbid(mask, tags.overshooting[come]);
    }
  }
  return mask;
}

TokenMask Cursor::form_mask() {
  TokenMask mask = matcher_->allowed();
  forbid(mask, guide_->form->hidden);
  if (matcher_->complete()) {
    allow(mask, guide_->tokens->eos);
    allow(mask, stop_tokens_);
  }
  return mask;
}

TokenMask Cursor::filled(bool allowed) const {
  const int size = guide_->tokens->size;
  TokenMask mask((size + 31) / 32, allowed ? ~0U : 0U);
  if (size % 32 != 0) mask.back() &= (1U << size % 32) - 1;
  return mask;
}

}  // namespace baton
