#include "common/text_file.h"

#include <iconv.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <system_error>

#include "common/errors.h"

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

}  // namespace

TextReader::TextReader(const FileDescriptor& file, std::string name)
    : file_(file.get()), name_(std::move(name)), converter_(nullptr, ::iconv_close) {}

std::string TextReader::next() {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  std::string text;
  while (text.empty() && !ended_) {
    const bool first = decoded_ == 0;
    fill();
    if (first) choose_encoding();
    const std::string piece = decode();
    for (const char c :
         std::string_view(piece).substr(first && piece.starts_with(kMark) ? kMark.size() : 0)) {
      if (c != '\n' || !after_return_) text += c == '\r' ? '\n' : c;
      after_return_ = c == '\r';
    }
  }
  return text;
}

/// With at least the longest character, unless the file ends.
void TextReader::fill() {
  std::array<char, 65536> buffer;
  while (bytes_.size() < 4 && !ended_) {
    const ssize_t count = ::read(file_, buffer.data(), buffer.size());
    if (count < 0 && errno != EINTR)
      reject("cannot read {}: {}", name_, std::generic_category().message(errno));
    if (count > 0) bytes_.append(buffer.data(), count);
    ended_ = count == 0;
  }
}

void TextReader::choose_encoding() {
  encoding_ = wide_encoding(bytes_);
  if (encoding_ == nullptr) return;
  iconv_t converter = ::iconv_open("UTF-8", encoding_);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    reject("{} is in {}, which this system cannot convert; save it as UTF-8", name_, encoding_);
  converter_.reset(converter);
}

std::string TextReader::decode() {
  decoded_ += bytes_.size();
  if (encoding_ == nullptr) return std::exchange(bytes_, {});
  std::string text(2 * bytes_.size(), '\0');
  char *in = bytes_.data(), *out = text.data();
  size_t unread = bytes_.size(), room = text.size();
  ::iconv(converter_.get(), &in, &unread, &out, &room);
  decoded_ -= unread;
  if (unread > 0 && (ended_ || errno != EINVAL))  // which is for a character that goes on in the next piece
    reject("{} begins as {} text, but breaks off at byte {}; save it as UTF-8", name_, encoding_, decoded_);
  bytes_.erase(0, bytes_.size() - unread);
  text.resize(text.size() - room);
  return text;
}

std::string read_decoded_text(const std::filesystem::path& path) {
  const FileDescriptor file = open_file(path);
  TextReader reader(file, path);
  std::string text;
  for (std::string piece; !(piece = reader.next()).empty();) text += piece;
  return text;
}

}  // namespace baton
