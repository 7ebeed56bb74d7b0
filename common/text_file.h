// Text files that people write, however their editors have saved them.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "common/files.h"

namespace baton {

/// Gives a file in UTF-8, with no byte-order mark, and with each CRLF or CR made LF. It may be UTF-16 or
/// UTF-32 if it begins with a byte-order mark or an ASCII character. Otherwise its bytes are not checked, so
/// that a reader can refuse one bad line alone.
class TextReader {
 public:
  /// `file` must outlive it. `name` is for messages.
  TextReader(const FileDescriptor& file, std::string name);

  /// The next piece, which is empty only at the end. Throws InputError naming the file and the reason.
  std::string next();

 private:
  void fill();
  void choose_encoding();
  std::string decode();

  int file_;
  std::string name_, bytes_;  // those that are read, and not yet decoded
  size_t decoded_ = 0;
  const char* encoding_ = nullptr;  // null for UTF-8
  std::unique_ptr<void, int (*)(void*)> converter_;
  bool ended_ = false, after_return_ = false;
};

/// All that a TextReader gives.
std::string read_decoded_text(const std::filesystem::path& path);

}  // namespace baton
