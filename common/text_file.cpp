#include "common/text_file.h"

#include <iconv.h>

#include <cstdint>

#include "common/errors.h"
#include "common/files.h"

namespace baton {
namespace {

using namespace std::string_view_literals;

/// By the rule of YAML 1.2, section 5.2. Null for UTF-8.
const char* wide_encoding(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  const bool little = bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0);
  if (little) return bytes.substr(2).starts_with("\0\0"sv) ? "UTF-32LE" : "UTF-16LE";
  if (bytes.starts_with("\0\0"sv)) return "UTF-32BE";
  return bytes.starts_with("\xFE\xFF") || bytes[0] == 0 ? "UTF-16BE" : nullptr;
}

std::string to_utf8(std::string bytes, const char* encoding, const std::filesystem::path& path) {
  std::string text(2 * bytes.size(), '\0');
  char *in = bytes.data(), *out = text.data();
  size_t unread = bytes.size(), room = text.size();
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    reject("{} is in {}, which this system cannot convert; save it as UTF-8", path.string(), encoding);
  ::iconv(converter, &in, &unread, &out, &room);
  ::iconv_close(converter);
  if (unread > 0) {
    reject("{} begins as {} text, but breaks off at byte {}; save it as UTF-8", path.string(), encoding,
           bytes.size() - unread);
  }
  text.resize(text.size() - room);
  return text;
}

void unify_line_ends(std::string& text) {
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] == '\n') continue;
    text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
}

}  // namespace

std::string read_decoded_text(const std::filesystem::path& path) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  std::string text = read_text_file(path);
  if (const char* encoding = wide_encoding(text)) text = to_utf8(std::move(text), encoding, path);
  if (text.starts_with(kMark)) text.erase(0, kMark.size());
  unify_line_ends(text);
  return text;
}

}  // namespace baton
