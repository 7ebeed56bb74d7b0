// How a choice's tokens become text.
#pragma once

#include <string>
#include <vector>

#include "common/ids.h"

namespace baton {

struct TextOptions {
  std::vector<std::string> stop;  // none of them empty
  bool include_stop_str_in_output = false;
  bool skip_special_tokens = true;
  std::vector<Token> kept_tokens;  // special, and not skipped: a later stage looks for them
  bool spaces_between_special_tokens = true;
};

}  // namespace baton
