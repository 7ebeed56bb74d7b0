// What is settled and checked once all of a command's flags have been read. Each throws InputError naming a
// flag.
#pragma once

#include <string>

#include "launch/command_line.h"

namespace baton {

/// `positional` is MODEL, or empty if it was not given.
void settle_model(const std::string& positional, ModelConfig& model);
/// Gives each replica its share of the `size` ranks that a launcher has started.
void divide_job(int size, bool ranks_given, ServeCommand& command);

void check(const ServeCommand& command);
void check(const RouterCommand& command);
void check(const BenchCommand& command);

}  // namespace baton
