#include "engine/http/page/page.h"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <array>

#include "common/hash.h"
#include "engine/http/page/page_files.h"

namespace baton {
namespace {

/// How a policy names the one inline script or style that may apply.
std::string source_of(std::string_view text) {
  const Digest digest = Sha256().add(text).finish();
  std::array<unsigned char, 45> base64{};
  EVP_EncodeBlock(base64.data(), digest.data(), static_cast<int>(digest.size()));
  return fmt::format("'sha256-{}'", reinterpret_cast<const char*>(base64.data()));
}

std::string whole_page() {
  std::string page(kMarkup);
  const auto fill = [&page](std::string_view tag, std::string_view text) {
    page.insert(page.find(tag) + tag.size(), text);
  };
  fill("<script type=\"module\">", kScript);
  fill("<style>", kStyle);
  return page;
}

}  // namespace

void add_page(http::Routes& routes) {
  // With trusted types and no way to make one, the browser refuses to read any string as markup.
  const std::string policy = fmt::format(
      "default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; base-uri 'none'; "
      "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
      source_of(kScript), source_of(kStyle));
  routes.add("GET", "/", [policy, page = whole_page()](const http::Message&, const auto& exchange) {
    exchange->set_header("Content-Security-Policy", policy);
    exchange->set_header("X-Content-Type-Options", "nosniff");
    exchange->set_header("Cache-Control", "no-cache");
    exchange->reply(200, "text/html; charset=utf-8", page);
  });
}

}  // namespace baton
