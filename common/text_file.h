// Text files that people write, however their editors have saved them.
#pragma once

#include <filesystem>
#include <string>

namespace baton {

/// The whole file in UTF-8, with no byte-order mark, and with each CRLF or CR made LF. It may be UTF-16 or
/// UTF-32 if it begins with a byte-order mark or an ASCII character. Otherwise its bytes are not checked, so
/// that a reader can refuse one bad line alone. Throws InputError naming the file and the reason.
std::string read_decoded_text(const std::filesystem::path& path);

}  // namespace baton
