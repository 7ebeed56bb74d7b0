// What the output's parsers give, and the search for a tag that they share.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton {

/// A call is a kCall, its kArguments, and a kCallEnd if they are a whole JSON object. If they are not, they
/// are still the start of one.
struct OutputPiece {
  enum class Kind { kReasoning, kContent, kCall, kArguments, kCallEnd };

  Kind kind = Kind::kContent;
  std::string text;  // of a kCall, the tool's name

  bool operator==(const OutputPiece&) const = default;
};

using OutputPieces = std::vector<OutputPiece>;

/// Adds reasoning, content or arguments, to the last piece if that is of the same kind.
inline void add_text(OutputPieces& pieces, OutputPiece::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (pieces.empty() || pieces.back().kind != kind) pieces.push_back({kind});
  pieces.back().text += text;
}

/// Holds back what may be a tag, with the padding before it.
class TagFinder {
 public:
  /// The first byte of `tag` is no padding, and occurs in it only once.
  TagFinder(std::string_view tag, std::string_view padding) : tag_(tag), padding_(padding) {}

  /// Adds to `passed` what belongs to no tag. True if the byte completes the tag: `take` it then.
  bool push(char byte, std::string& passed) {
    if (matched_ > 0 && byte != tag_[matched_]) passed += take();
    held_ += byte;
    if (byte == tag_[matched_]) return ++matched_ == tag_.size();
    if (padding_.find(byte) == std::string_view::npos) passed += take();
    return false;
  }

  /// What is held. The search starts afresh.
  std::string take() {
    matched_ = 0;
    return std::exchange(held_, {});
  }

 private:
  std::string_view tag_, padding_;
  std::string held_;
  size_t matched_ = 0;
};

}  // namespace baton
