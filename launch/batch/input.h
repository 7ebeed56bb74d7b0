// A batch's file of requests. It is read twice, a line at a time: to know them all, and to run them.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/files.h"
#include "common/json.h"
#include "common/text_file.h"
#include "launch/batch/lines.h"

namespace baton::batch {

/// A hash, in hexadecimal, of what a line says and of how many lines before it have its custom_id. So it is
/// unique in its file, and does not depend on the line's place or on how the file was saved.
using Id = std::array<char, 24>;

/// What a result's `id` is: this, and then its request's Id.
inline constexpr std::string_view kIdPrefix = "baton_req_";
inline std::string text_of(const Id& id) { return std::string(kIdPrefix).append(id.data(), id.size()); }

struct Request {
  int64_t line = 0;
  Id id{};
  Json custom_id;  // null if the line has none that will do
  std::string url;
  Json body;
  std::string fault_code, fault;  // not empty: the line cannot be sent
};

class Input {
 public:
  /// Throws InputError if the file cannot be read, or has lines of which none is a request.
  explicit Input(const std::string& path);
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;

  const std::string& name() const { return name_; }
  /// Of all lines that are not blank, in order.
  const std::vector<Id>& ids() const { return ids_; }
  /// Call it once for each of those. Throws std::runtime_error if the file has changed meanwhile.
  Request next();

 private:
  struct Namesakes {
    int64_t first_line = 0, count = 0;
  };

  void rewind();
  std::optional<Request> read();

  std::string name_;
  FileDescriptor file_;  // a copy, if the input is a pipe
  std::optional<TextReader> text_;
  std::optional<Lines> lines_;
  std::map<Id, Namesakes> seen_;  // by custom_id, or else by the whole line
  std::vector<Id> ids_;
  size_t taken_ = 0;
};

}  // namespace baton::batch
