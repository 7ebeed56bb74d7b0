// The flags of FastDeploy and vLLM that baton has no need of, or cannot honour.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launch/flag_group.h"

namespace baton {

/// One that is needless is accepted, and a line of the log says why. Any other is refused.
struct ForeignFlag {
  enum Form { kSwitch, kValue };
  enum Verdict { kNeedless, kRefused };

  std::string_view names;  // with commas between them
  Form form;
  Verdict verdict;
  std::string_view reason;         // if it is refused, with what to use instead
  std::string_view harmless = {};  // a value with which a refused flag asks for nothing, and is accepted
};

std::span<const ForeignFlag> foreign_flags();

/// Adds them out of the help's sight, but for those that `command` has already. Reading one adds its line to
/// `notes`, or throws InputError.
void add_foreign_flags(CLI::App& command, std::vector<std::string>& notes);

}  // namespace baton
