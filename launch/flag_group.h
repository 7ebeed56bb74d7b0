// Declares flags, and keeps CLI11, which is slow to compile, out of sight. command_line.cpp implements it.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "launch/flag_values.h"

namespace CLI {
class App;
}

namespace baton {

/// The flags under one heading of the help; an empty heading hides them. `names` lists a flag's spellings,
/// the usual one last. When a flag is given twice the later value holds, so a script can set defaults and
/// append its caller's arguments.
class FlagGroup {
 public:
  FlagGroup(CLI::App& command, std::string heading) : command_(command), heading_(std::move(heading)) {}

  template <class T>
  void value(const std::string& names, const char* type, T& target, const std::string& help) {
    on_value(names, type, help, [&target, flag = names.substr(names.rfind(',') + 1)](const auto& text) {
      read_flag(flag, text, target);
    });
  }
  void on_value(const std::string& names, const char* type, const std::string& help,
                const std::function<void(const std::string&)>& take);
  /// For a switch that may have true or false after it.
  void on_switch(const std::string& names, const std::string& help, const std::function<void(bool)>& take);
  /// For a flag that may be given many times: `take` gets each value.
  void on_each(const std::string& names, const char* type, const std::string& help,
               const std::function<void(const std::string&)>& take);
  /// Takes all the arguments up to the next flag.
  void words(const std::string& names, const char* type, std::vector<std::string>& target,
             const std::string& help);

  /// A name that starts with ! turns it off.
  void toggle(const std::string& names, bool& target, const std::string& help);
  void on_flag(const std::string& names, const std::string& help, const std::function<void()>& act);
  /// Acts also when the flag is given as false.
  void on_mention(const std::string& names, const std::function<void()>& act);

  /// Whether the command has this flag, under any heading.
  bool has(const std::string& name) const;

 private:
  CLI::App& command_;
  std::string heading_;
};

}  // namespace baton
