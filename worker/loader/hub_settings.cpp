#include "worker/loader/hub_settings.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <initializer_list>

#include "common/files.h"
#include "common/log_events.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

using Names = std::initializer_list<const char*>;

// The value of the first of `names` that is set and not empty, or else `fallback`.
std::string variable(Names names, std::string fallback = {}) {
  for (const char* name : names) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): baton never sets a variable
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

bool is_true(std::string value) {
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::toupper(c); });
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

fs::path path_variable(Names names, const fs::path& fallback) {
  const std::string path = variable(names, fallback);
  return path == "~" || path.starts_with("~/") ? variable({"HOME"}, ".") + path.substr(1) : path;
}

HubSettings::Seconds timeout_variable(const char* name, HubSettings::Seconds fallback) {
  constexpr double kLongest = 3600;
  const double seconds = std::strtod(variable({name}).c_str(), nullptr);
  return seconds > 0 ? HubSettings::Seconds(std::min(seconds, kLongest)) : fallback;
}

std::string read_token(const fs::path& home) {
  if (is_true(variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) return {};
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  if (token.empty() && ::access(file.c_str(), R_OK) == 0) token = read_text_file(file);
  std::erase_if(token, [](unsigned char c) { return c <= ' '; });
  return token;
}

HubSettings::Progress choose_progress() {
  using enum HubSettings::Progress;
  const std::string disable = variable({"HF_HUB_DISABLE_PROGRESS_BARS"});
  if (log::format() == log::Format::kJson) return is_true(disable) ? kNone : kLines;
  if (!disable.empty()) return is_true(disable) ? kNone : kBar;
  return ::isatty(STDERR_FILENO) == 1 ? kBar : kLines;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path home =
      path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  HubSettings settings;
  settings.endpoint = variable({"HF_ENDPOINT"}, settings.endpoint);
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  settings.token = read_token(home);
  settings.offline = is_true(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  settings.ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  settings.ca_folder = variable({"SSL_CERT_DIR"});
  settings.progress = choose_progress();
  settings.metadata_timeout = timeout_variable("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
  settings.download_timeout = timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  return settings;
}

}  // namespace baton
