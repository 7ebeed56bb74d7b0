#include "engine/text/output/json_scanner.h"

namespace baton {
namespace {

bool is_among(std::string_view bytes, char byte) { return bytes.find(byte) != std::string_view::npos; }

}  // namespace

bool JsonScanner::push(char byte) {
  switch (state_) {
    case State::kValue:
    case State::kFirstItem:
    case State::kFirstKey:
    case State::kKey:
    case State::kColon:
    case State::kAfterValue: return is_json_space(byte) || push_between_tokens(byte);
    case State::kString:
    case State::kEscape:
    case State::kHexDigits: return push_in_string(byte);
    case State::kWord:
      if (byte != word_left_.front()) return false;
      word_left_.remove_prefix(1);
      return become(word_left_.empty() ? State::kAfterValue : State::kWord);
    default: return push_in_number(byte);
  }
}

bool JsonScanner::may_close() const {
  using enum State;
  return state_ == kFirstItem || state_ == kFirstKey || state_ == kAfterValue || state_ == kZero ||
         state_ == kInteger || state_ == kFraction || state_ == kExponent;
}

bool JsonScanner::push_between_tokens(char byte) {
  if (byte == ']' || byte == '}') return close(byte);
  if (state_ == State::kColon) return byte == ':' && become(State::kValue);
  if (state_ == State::kAfterValue)
    return byte == ',' && !closers_.empty() && become(closers_.back() == '}' ? State::kKey : State::kValue);
  is_key_ = state_ == State::kFirstKey || state_ == State::kKey;
  return byte == '"' ? become(State::kString) : !is_key_ && begin_value(byte);
}

bool JsonScanner::begin_value(char byte) {
  if (byte == '{' || byte == '[') {
    closers_ += byte == '{' ? '}' : ']';
    return depth() <= kMaxDepth && become(byte == '{' ? State::kFirstKey : State::kFirstItem);
  }
  for (const std::string_view word : {"true", "false", "null"}) {
    if (byte != word.front()) continue;
    word_left_ = word.substr(1);
    return become(State::kWord);
  }
  state_ = State::kMinus;
  return byte == '-' || push_in_number(byte);
}

bool JsonScanner::close(char byte) {
  if (!may_close() || !closers_.ends_with(byte)) return false;
  closers_.pop_back();
  return become(State::kAfterValue);
}

bool JsonScanner::push_in_string(char byte) {
  if (state_ == State::kHexDigits) {
    return is_among("0123456789abcdefABCDEF", byte) &&
           become(--hex_digits_left_ == 0 ? State::kString : State::kHexDigits);
  }
  if (state_ == State::kEscape) {
    hex_digits_left_ = 4;
    return byte == 'u' ? become(State::kHexDigits) : is_among("\"\\/bfnrt", byte) && become(State::kString);
  }
  if (byte == '"') return become(is_key_ ? State::kColon : State::kAfterValue);
  return byte == '\\' ? become(State::kEscape) : static_cast<unsigned char>(byte) >= 0x20;
}

bool JsonScanner::push_in_number(char byte) {
  using enum State;
  if (byte >= '0' && byte <= '9') {
    if (state_ == kMinus) return become(byte == '0' ? kZero : kInteger);
    if (state_ == kPoint) return become(kFraction);
    if (state_ == kExponentSign || state_ == kExponentStart) return become(kExponent);
    return state_ != kZero;
  }
  if (state_ == kExponentSign) return (byte == '+' || byte == '-') && become(kExponentStart);
  if (!may_close()) return false;
  if (byte == '.') return (state_ == kZero || state_ == kInteger) && become(kPoint);
  if (byte == 'e' || byte == 'E') return state_ != kExponent && become(kExponentSign);
  state_ = kAfterValue;
  return push(byte);
}

std::string close_json(std::string_view start) {
  JsonScanner scanner;
  std::string closers;
  size_t kept = 0;
  for (size_t i = 0; i < start.size() && scanner.push(start[i]); ++i) {
    if (!scanner.may_close()) continue;
    kept = i + 1;
    closers = scanner.closers();
  }
  return std::string(start.substr(0, kept)).append(closers.rbegin(), closers.rend());
}

}  // namespace baton
