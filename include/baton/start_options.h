// What every class that runs a model asks of the program around it.
//
// Throughout the library, bad input throws std::invalid_argument, and any other failure std::runtime_error.
// It installs no signal handler and changes no signal mask. Its worker processes end with the object that
// started them, or with the program, however that ends.
#pragma once

#include <filesystem>
#include <functional>

#define BATON_API __attribute__((visibility("default")))

namespace baton {

/// A call that blocks makes this call every 50 ms or so, on its own thread and with no lock held. To
/// interrupt the wait, throw: the exception reaches the caller as it is.
using WaitHook = std::function<void()>;

struct StartOptions {
  /// The `baton` program of this library's build, which the workers run. Empty: the one installed with it.
  std::filesystem::path worker_program;
  /// For the constructor, which may download a model and then loads it. An interrupted one leaves no process.
  WaitHook while_waiting;
};

/// Such as "0.1.0".
BATON_API const char* version();

}  // namespace baton
