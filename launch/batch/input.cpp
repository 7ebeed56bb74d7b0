#include "launch/batch/input.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

#include "common/errors.h"
#include "common/hash.h"
#include "common/write_file.h"

namespace baton::batch {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMostLineBytes = size_t{16} << 20;  // as the server's limit on a body
constexpr std::array kRoutes{"/v1/chat/completions"sv, "/v1/completions"sv, "/v1/embeddings"sv,
                             "/v1/responses"sv};

Id hash_of(std::string_view text, std::string_view more) {
  Id id{};
  to_hex(Sha256().add(more).add("\n").add(text).finish()).copy(id.data(), id.size());
  return id;
}

/// Files that were joined have byte-order marks inside, and old editors end a file with Ctrl-Z.
std::string_view trimmed(std::string_view text) {
  for (size_t size = 0; std::exchange(size, text.size()) != text.size();) {
    for (const std::string_view blank : {" ", "\t", "\x1A", "\xEF\xBB\xBF"}) {
      while (text.starts_with(blank)) text.remove_prefix(blank.size());
      while (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

FileDescriptor open_seekable(const std::string& path, const std::string& name) {
  FileDescriptor file =
      path == "-" ? FileDescriptor(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)) : open_file(path);
  if (::lseek(file.get(), 0, SEEK_CUR) == 0) return file;
  std::string temporary = std::filesystem::temp_directory_path() / "baton-batch-XXXXXX";
  FileDescriptor copy(::mkostemp(temporary.data(), O_CLOEXEC));
  if (!copy || ::unlink(temporary.c_str()) != 0) throw_errno("cannot make " + temporary);
  TextReader reader(file, name);
  int64_t size = 0;
  for (std::string piece; !(piece = reader.next()).empty(); size += std::ssize(piece))
    write_at(copy, size, std::as_bytes(std::span(piece)));
  return copy;
}

std::string describe(const Json* value) {
  return value == nullptr ? "missing" : value->dump().substr(0, 100);
}

/// Each InputError has the code of the fault as its field.
void read_fields(const Json& line, Request& request) {
  if (!line.is_object())
    reject_field("invalid_json_line", "it is {}; expected one request, as an object", line.kind());
  const Json& name = line["custom_id"];
  if (!(name.is_string() || name.is_int()) || name == "")
    reject_field("invalid_custom_id", "custom_id is {}; expected a string", describe(line.find("custom_id")));
  request.custom_id = name;
  if (const Json& method = line["method"]; !method.is_null() && method != "POST")
    reject_field("invalid_method", R"(method is {}; expected "POST")", describe(&method));
  if (!line["url"].is_string() || std::ranges::count(kRoutes, line["url"].as_string()) == 0)
    reject_field("invalid_url", "url is {}; expected one of {}", describe(line.find("url")),
                 fmt::join(kRoutes, ", "));
  if (!line["body"].is_object())
    reject_field("invalid_body", "body is {}; expected an object", describe(line.find("body")));
  if (const Json& stream = line["body"]["stream"]; !stream.is_null() && stream != false)
    reject_field("invalid_body", "stream is {}, but a batch's replies come whole", describe(&stream));
  request.url = line["url"].as_string();
  request.body = line["body"];
}

}  // namespace

Input::Input(const std::string& path)
    : name_(path == "-" ? "standard input" : path), file_(open_seekable(path, name_)) {
  rewind();
  std::string first_fault;
  bool any_good = false;
  while (const std::optional<Request> request = read()) {
    if (ids_.empty()) first_fault = fmt::format("line {}: {}", request->line, request->fault);
    ids_.push_back(request->id);
    any_good |= request->fault.empty();
  }
  if (!ids_.empty() && !any_good) {
    reject(
        R"({} holds no request ({}). Each line should be like {{"custom_id": "a", "url": "{}", "body": {{...}}}})",
        name_, first_fault, kRoutes[0]);
  }
  rewind();
}

void Input::rewind() {
  if (::lseek(file_.get(), 0, SEEK_SET) != 0) throw_errno("cannot read " + name_);
  text_.emplace(file_, name_);
  lines_.emplace([this] { return text_->next(); }, kMostLineBytes);
  seen_.clear();
}

Request Input::next() {
  std::optional<Request> request = read();
  if (!request || request->id != ids_.at(taken_++))
    throw std::runtime_error(name_ + " has changed while the batch was running");
  return std::move(*request);
}

std::optional<Request> Input::read() {
  std::optional<Lines::Line> line = lines_->next();
  while (line && !line->too_long && trimmed(line->text).empty()) line = lines_->next();
  if (!line) return std::nullopt;

  Request request{.line = line->number};
  std::string said(trimmed(line->text));
  try {
    if (line->too_long) reject_field("line_too_long", "it has more than {} MiB", kMostLineBytes >> 20);
    const Json fields = Json::parse(said);
    said = fields.dump();
    read_fields(fields, request);
  } catch (const InputError& error) {
    request.fault_code = error.field().empty() ? "invalid_json_line" : error.field();
    request.fault = error.what();
  }
  const bool named = !request.custom_id.is_null();
  Namesakes& namesakes = seen_[named ? hash_of(request.custom_id.dump(), "name") : hash_of(said, "line")];
  if (namesakes.count == 0) {
    namesakes.first_line = request.line;
  } else if (named) {
    request.fault_code = "duplicate_custom_id";
    request.fault =
        fmt::format("line {} has the custom_id {} too", namesakes.first_line, describe(&request.custom_id));
  }
  request.id = hash_of(said, std::to_string(namesakes.count++));
  return request;
}

}  // namespace baton::batch
