// Errors as clients see them: a status, and vLLM's JSON.
#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace baton::http {

class Error : public std::runtime_error {
 public:
  Error(int status, const std::string& message, std::string param = {})
      : std::runtime_error(message), status_(status), param_(std::move(param)) {}

  /// An Error stays as it is. An InputError becomes a 400 whose `param` is the top-level part of its field:
  /// "messages" for "messages[2].role". Anything else is logged, and becomes a 500.
  static Error from(const std::exception& failure);
  static Error shutting_down() { return {503, "the server is shutting down"}; }
  static Error too_many_clients() {
    return {429, "as many clients are connected as the server can hold; try again"};
  }

  int status() const { return status_; }
  /// {"error": {"message", "type", "param", "code"}}, on one line.
  std::string body() const;

 private:
  int status_;
  std::string param_;
};

/// "Not Found" for 404.
std::string_view reason_phrase(int status);

}  // namespace baton::http
