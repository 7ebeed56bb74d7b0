// Follows JSON text a byte at a time, and knows at each byte whether it can still become valid.
#pragma once

#include <string>
#include <string_view>

namespace baton {

class JsonScanner {
 public:
  /// Below Json::parse's limit, so that what passes can be put in a reply and sent back in a request.
  static constexpr size_t kMaxDepth = 100;

  /// False if no JSON value goes on with this byte. Nothing may be pushed after that. UTF-8 is not checked.
  bool push(char byte);

  /// The closing brackets that are due, outermost first.
  std::string_view closers() const { return closers_; }
  size_t depth() const { return closers_.size(); }
  /// Whether those brackets alone would complete the text.
  bool may_close() const;
  bool awaits_value() const { return state_ == State::kValue; }
  /// Within a string, and not within an escape.
  bool in_string() const { return state_ == State::kString; }

 private:
  enum class State {
    kValue,
    kFirstItem,
    kFirstKey,
    kKey,
    kColon,
    kAfterValue,
    kString,
    kEscape,
    kHexDigits,
    kWord,
    kMinus,
    kZero,
    kInteger,
    kPoint,
    kFraction,
    kExponentSign,
    kExponentStart,
    kExponent,
  };

  bool become(State state) {
    state_ = state;
    return true;
  }
  bool push_between_tokens(char byte);
  bool push_in_string(char byte);
  bool push_in_number(char byte);
  bool begin_value(char byte);
  bool close(char byte);

  State state_ = State::kValue;
  std::string closers_;
  bool is_key_ = false;
  int hex_digits_left_ = 0;
  std::string_view word_left_;
};

/// The JSON that `start` begins, without the key or value at which it breaks off. Empty if nothing is left.
std::string close_json(std::string_view start);

constexpr bool is_json_space(char byte) {
  return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

}  // namespace baton
