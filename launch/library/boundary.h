// Exceptions as they leave the library, and as they come out of the program's callbacks.
#pragma once

#include <cxxabi.h>

#include <optional>
#include <stdexcept>
#include <string>

#include "common/errors.h"

/// For the private part of a public class, which would otherwise be exported with it.
#define BATON_HIDDEN __attribute__((visibility("hidden")))

namespace baton {

/// Calls `work`. The program knows bad input as std::invalid_argument.
template <class Work>
decltype(auto) at_boundary(Work work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw std::invalid_argument(error.what());
  }
}

/// Calls `callback`. If that throws, returns a message in which it is called `name`.
template <class Callback>
std::optional<std::string> failure_of(const char* name, Callback callback) {
  try {
    callback();
    return std::nullopt;
  } catch (const abi::__forced_unwind&) {
    throw;  // pthread_exit, with which an interpreter that is ending stops the threads that call into it
  } catch (const std::exception& error) {
    return fmt::format("{} threw: {}", name, error.what());
  } catch (...) {
    return fmt::format("{} threw something that is no std::exception", name);
  }
}

}  // namespace baton
