// Checked reads of a model's config.json.
#pragma once

#include <string_view>

#include "common/errors.h"
#include "common/json.h"

namespace baton {

/// A key that is missing or null takes its value from `defaults`. Each read throws InputError naming the key.
class ConfigKeys {
 public:
  ConfigKeys(const Json& config, const Json& defaults) : config_(config), defaults_(defaults) {}

  const Json& operator[](std::string_view key) const {
    return config_[key].is_null() ? defaults_[key] : config_[key];
  }
  bool has(std::string_view key) const { return !(*this)[key].is_null(); }

  /// Whether the file says null, which for a few keys means "none" and not "the default".
  bool is_cleared(std::string_view key) const {
    return config_.find(key) != nullptr && config_[key].is_null();
  }

  bool flag(std::string_view key) const { return has(key) && (*this)[key].as_bool(key); }

  int between(std::string_view key, int least, int most) const {
    const int64_t value = required(key).as_int(key);
    if (value < least || value > most) reject("{} is {}; expected {} to {}", key, value, least, most);
    return static_cast<int>(value);
  }
  int count(std::string_view key, int most = 1 << 22) const { return between(key, 1, most); }

  double positive(std::string_view key) const {
    const double value = required(key).as_number(key);
    if (value <= 0) reject("{} is {}; expected a positive number", key, value);
    return value;
  }
  double positive(std::string_view key, double otherwise) const {
    return has(key) ? positive(key) : otherwise;
  }

 private:
  const Json& required(std::string_view key) const {
    if (!has(key)) reject("{} is missing", key);
    return (*this)[key];
  }

  const Json& config_;
  const Json& defaults_;
};

}  // namespace baton
