#include "launch/access_flags.h"

#include <algorithm>
#include <cstdlib>

#include "common/errors.h"

namespace baton {
namespace {

/// A JSON list, as vLLM takes it, or words with commas between them.
std::vector<std::string> read_list(std::string_view flag, const std::string& text) {
  std::vector<std::string> items;
  if (!text.starts_with('[')) {
    if (!text.empty()) read_flag(flag, text, items);
    return items;
  }
  try {
    const Json list = Json::parse(text);
    for (const Json& item : list.as_array()) items.push_back(item.as_string("each item"));
  } catch (const InputError& error) {
    reject("{} is '{}'; expected a JSON list of strings, or words with commas between them ({})", flag, text,
           error.what());
  }
  return items;
}

bool is_word(std::string_view text) {
  return !text.empty() &&
         std::ranges::all_of(text, [](char letter) { return letter > ' ' && letter < 0x7f; });
}

/// Returns where they came from. vLLM's variable holds one key, and the others any number.
std::string_view inherit_keys(std::vector<std::string>& keys) {
  if (!keys.empty()) return "--api-key";
  for (const char* name : {"BATON_API_KEY", "VLLM_API_KEY", "FD_API_KEY"}) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets a variable
    if (value == nullptr || *value == '\0') continue;
    name == std::string_view("VLLM_API_KEY") ? keys.push_back(value) : read_flag(name, value, keys);
    return name;
  }
  return "";
}

void settle_cors(http::CorsOptions& cors) {
  if (cors.credentials && cors.origins.empty()) reject("--allow-credentials needs --allowed-origins");
  for (std::string& origin : cors.origins) {
    if (origin.ends_with('/')) origin.pop_back();
    const size_t scheme_end = origin.find("://");
    const bool has_form = is_word(origin) && scheme_end != std::string::npos &&
                          origin.find_first_of("/*", scheme_end + 3) == std::string::npos;
    if (!has_form && origin != "*" && origin != "null")
      reject("--allowed-origins has '{}'; expected * or origins such as https://example.com:8443", origin);
  }
  if (!std::ranges::all_of(cors.methods, is_word)) reject("--allowed-methods has an empty name, or a space");
  if (!std::ranges::all_of(cors.headers, is_word)) reject("--allowed-headers has an empty name, or a space");
}

void check_tls(const http::TlsOptions& tls) {
  if (tls.cert_reqs < http::TlsOptions::kNone || tls.cert_reqs > http::TlsOptions::kRequired)
    reject("--ssl-cert-reqs is {}; expected 0 (none), 1 (optional) or 2 (required)", tls.cert_reqs);
  const bool checks_clients = tls.cert_reqs != http::TlsOptions::kNone;
  if (checks_clients && tls.ca_certs.empty())
    reject("--ssl-cert-reqs {} needs --ssl-ca-certs", tls.cert_reqs);
  if (tls.enabled()) return;
  if (!tls.keyfile.empty()) reject("--ssl-keyfile needs --ssl-certfile");
  if (checks_clients) reject("--ssl-cert-reqs {} needs --ssl-certfile", tls.cert_reqs);
}

}  // namespace

void add_access_flags(CLI::App& command, http::Access& access) {
  FlagGroup flags(command, "Access");
  if (!flags.has("--api-key"))
    flags.words("--api-key", "KEY", access.api_keys, "Requests must present one of these [$BATON_API_KEY]");
  http::TlsOptions& tls = access.tls;
  flags.value("--ssl-certfile", "FILE", tls.certfile,
              "Serve HTTPS, with this certificate chain [plain HTTP]");
  flags.value("--ssl-keyfile", "FILE", tls.keyfile, "Its private key [in the same file]");
  if (!flags.has("--ssl-ca-certs"))
    flags.value("--ssl-ca-certs", "FILE", tls.ca_certs,
                "Who may sign the certificates of clients, or of a router");
  flags.value("--ssl-cert-reqs", "N", tls.cert_reqs,
              "A client's certificate: 0 none, 1 optional, 2 required [0]");
  flags.value("--ssl-ciphers", "LIST", tls.ciphers, "The ciphers of TLS 1.2 [OpenSSL's]");
  const auto list = [&flags](const char* name, std::vector<std::string>& target, const char* help) {
    flags.on_value(name, "LIST", help, [name, &target](const auto& text) { target = read_list(name, text); });
  };
  list("--allowed-origins", access.cors.origins, "The sites whose pages may call it, or * [none: no CORS]");
  list("--allowed-methods", access.cors.methods, "The methods that they may use [*]");
  list("--allowed-headers", access.cors.headers, "The headers that they may send [*]");
  flags.toggle("--allow-credentials,!--no-allow-credentials", access.cors.credentials,
               "Let them send cookies and certificates [off]");
}

void settle_access(http::Access& access) {
  const std::string_view source = inherit_keys(access.api_keys);
  if (!std::ranges::all_of(access.api_keys, is_word))
    reject("{} has a key that is empty, or has a space or a character outside ASCII", source);
  settle_cors(access.cors);
  check_tls(access.tls);
}

}  // namespace baton
