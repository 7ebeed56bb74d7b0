// Commands from a line of words, none of which has a space.
#pragma once

#include <iterator>
#include <sstream>

#include "launch/command_line.h"

namespace baton::test {

inline Command parse(const std::string& line) {
  std::istringstream words(line);
  return parse_command_line({std::istream_iterator<std::string>(words), {}});
}

inline ServeCommand serve(const std::string& arguments) {
  return std::get<ServeCommand>(parse("serve " + arguments));
}

}  // namespace baton::test
