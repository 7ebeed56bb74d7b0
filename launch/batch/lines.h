// Cuts a file into lines, holding only one at a time.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>

namespace baton::batch {

class Lines {
 public:
  struct Line {
    std::string text;  // without its line feed
    int64_t number = 0;
    bool ended = false;     // by a line feed
    bool too_long = false;  // `text` is then only its start
  };

  /// `read` gives the next piece of the file, and an empty one at its end.
  Lines(std::function<std::string()> read, size_t most_bytes) : read_(std::move(read)), most_(most_bytes) {}

  std::optional<Line> next() {
    Line line{.number = ++count_};
    while (!line.ended) {
      if (at_ == piece_.size()) piece_ = read_(), at_ = 0;
      if (piece_.empty()) break;
      const size_t end = std::min(piece_.find('\n', at_), piece_.size()), room = most_ - line.text.size();
      line.text.append(piece_, at_, std::min(end - at_, room));
      line.too_long |= end - at_ > room;
      line.ended = end < piece_.size();
      at_ = end + (line.ended ? 1 : 0);
    }
    if (!line.ended && line.text.empty()) return std::nullopt;
    return line;
  }

 private:
  std::function<std::string()> read_;
  size_t most_;
  std::string piece_;
  size_t at_ = 0;
  int64_t count_ = 0;
};

}  // namespace baton::batch
