// The lines of standard input: edited, with a history, where a person types them.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace baton::chat {

class Keyboard {
 public:
  Keyboard();
  ~Keyboard();

  /// Whether both standard input and standard output are a terminal.
  static bool is_interactive();

  /// Without its line end; nothing at the end of the input. A line that Ctrl-C has given up is empty, and
  /// leaves client::caught_signal set. The prompt shows only at a terminal.
  std::optional<std::string> read_line(const char* prompt);

 private:
  struct Editor;
  std::unique_ptr<Editor> editor_;  // null unless it is interactive
  bool first_ = true;
};

}  // namespace baton::chat
