// Bytes to UTF-8, with the references' three ways of replacing bytes that are not.
#pragma once

#include <string>
#include <string_view>

#include "engine/text/draft.h"

namespace baton {

class Utf8Assembler {
 public:
  explicit Utf8Assembler(bool replaces_each_byte = false) : replaces_each_byte_(replaces_each_byte) {}

  /// Ordinary bytes: each broken character, or each byte of it, becomes one U+FFFD, and those around it stay.
  Draft push(std::string_view bytes);
  /// A <0xNN> token: unless its whole run is valid, every byte of the run becomes U+FFFD.
  Draft push_fallback_byte(char byte);
  Draft finish();

 private:
  void replace(size_t bytes, std::string& text) const;
  Draft spoil_run();
  Draft end_run();

  bool replaces_each_byte_;
  std::string partial_;   // the start of a character
  size_t run_bytes_ = 0;  // in the run of fallback bytes, while it may still be valid
  bool run_spoilt_ = false;
};

}  // namespace baton
