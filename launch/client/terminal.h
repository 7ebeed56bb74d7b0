// What the commands share in dealing with a person at a terminal.
#pragma once

#include <csignal>
#include <cstdio>
#include <string>
#include <string_view>

#include "common/errors.h"
#include "common/utf8.h"

namespace baton::client {

/// With nothing that a terminal would obey. Line feeds and tabs stay, and carriage returns go. Other control
/// characters, those of C1 too, and bytes that are not UTF-8 are written as \x1b.
inline std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [status, length] = utf8_prefix(text);
    const auto first = static_cast<unsigned char>(text[0]),
               last = static_cast<unsigned char>(text[length - 1]);
    const bool control = first < ' ' || first == 0x7f || (first == 0xC2 && last < 0xA0);
    if ((status == Utf8Prefix::kValid && !control) || first == '\n' || first == '\t') {
      shown += text.substr(0, length);
    } else if (first != '\r') {
      shown += fmt::format("\\x{:02x}", last);
    }
    text.remove_prefix(length);
  }
  return shown;
}

/// Writes it at once, made printable. Throws std::system_error.
inline void show(std::FILE* stream, std::string_view text) {
  if (std::fputs(printable(text).c_str(), stream) < 0 || std::fflush(stream) != 0)
    throw_errno("cannot write the output");
}

/// The last signal that catch_signal has held back, or 0. Whoever acts on it clears it.
inline volatile std::sig_atomic_t caught_signal = 0;

/// From now on that signal only sets caught_signal, and ends a wait in poll. It stays ignored if it was.
inline void catch_signal(int number) {
  if (std::signal(number, [](int caught) { caught_signal = caught; }) == SIG_IGN)
    std::signal(number, SIG_IGN);
}

}  // namespace baton::client
