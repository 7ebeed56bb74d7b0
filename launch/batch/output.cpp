#include "launch/batch/output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <numeric>
#include <system_error>

#include "common/errors.h"

namespace baton::batch {
namespace {

constexpr size_t kPieceBytes = 1 << 16, kMostLineBytes = size_t{1} << 30;

/// How each of our lines begins.
const std::string kMark = R"({"id":")" + std::string(kIdPrefix);

std::string read_at(const FileDescriptor& file, int64_t position, size_t most, const std::string& name) {
  std::string bytes(most, '\0');
  const ssize_t count = ::pread(file.get(), bytes.data(), most, position);
  if (count < 0) throw_errno("cannot read " + name);
  bytes.resize(count);
  return bytes;
}

void write_line(const FileDescriptor& file, std::string_view text, const std::string& name) {
  const std::string line = std::string(text) + '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = ::write(file.get(), rest.data(), rest.size());
    if (count < 0 && errno != EINTR) throw_errno("cannot write " + name);
    rest.remove_prefix(std::max<ssize_t>(0, count));
  }
}

/// After a power cut, a file may end in zeros.
bool is_torn_result(std::string_view text) {
  text = text.substr(0, text.find_last_not_of('\0') + 1);
  return text.starts_with(kMark) || kMark.starts_with(text);
}

/// Null unless it is one of ours.
Json parse_result(const std::string& text) {
  try {
    Json result = text.starts_with(kMark) ? Json::parse(text) : Json();
    return result["id"].as_string().size() == kIdPrefix.size() + Id().size() ? std::move(result) : Json();
  } catch (const InputError&) {
    return {};
  }
}

Json make_line(const Request& request, Json response, Json error) {
  Json line = Json::Object{{"id", text_of(request.id)}, {"custom_id", request.custom_id}};
  line.set("response", std::move(response));
  line.set("error", std::move(error));
  return line;
}

}  // namespace

Json make_result(const Request& request, int status, const std::string& request_id, Json body) {
  Json response = Json::Object{{"status_code", status}, {"request_id", request_id}};
  response.set("body", std::move(body));
  return make_line(request, std::move(response), {});
}

Json make_failure(const Request& request, std::string_view code, std::string_view message) {
  return make_line(request, {}, Json::Object{{"code", code}, {"message", message}, {"line", request.line}});
}

Output::Output(const std::string& path, const Input& input, bool retry_failed)
    : name_(path == "-" ? "standard output" : path), earlier_{.done = std::vector<bool>(input.ids().size())} {
  std::error_code absent;
  resumable_ = path != "-" && !std::filesystem::is_other(path, absent);
  const int flags = O_CLOEXEC | (resumable_ ? O_RDWR | O_CREAT | O_APPEND : O_WRONLY);
  file_ = FileDescriptor(path == "-" ? ::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                     : ::open(path.c_str(), flags, 0666));
  if (!file_) reject("cannot write {}: {}", name_, std::generic_category().message(errno));
  if (!resumable_) return;
  lock(file_);
  survey(input, retry_failed);
}

// A lock of this kind is not inherited, so the server of a killed run does not hold it while it dies. A file
// system that has no locks goes without.
void Output::lock(const FileDescriptor& file) const {
  const struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (::fcntl(file.get(), F_SETLK, &whole) != 0 && (errno == EACCES || errno == EAGAIN))
    reject("another run is writing {}", name_);
}

Lines Output::lines() const {
  const auto read = [this, position = int64_t{0}]() mutable {
    std::string piece = read_at(file_, position, kPieceBytes, name_);
    position += std::ssize(piece);
    return piece;
  };
  return {read, kMostLineBytes};
}

void Output::survey(const Input& input, bool retry_failed) {
  constexpr std::string_view kAdvice = "it is left as it is, so give another --output-file";
  if (const std::string start = read_at(file_, 0, kMark.size(), name_); !start.empty() && start != kMark)
    reject("{} exists, and is not an output of baton batch; {}", name_, kAdvice);
  const auto id_at = [&input](size_t index) {
    return std::string_view(input.ids()[index].data(), Id().size());
  };
  std::vector<size_t> by_id(input.ids().size());
  std::iota(by_id.begin(), by_id.end(), 0);
  std::ranges::sort(by_id, {}, id_at);

  for (Lines all = lines(); const std::optional<Lines::Line> line = all.next();) {
    if (!line->ended && is_torn_result(line->text)) return;
    whole_bytes_ += std::ssize(line->text) + 1;
    if (line->ended && line->text.find_first_not_of(" \t\r") == std::string::npos) continue;
    const Json result = parse_result(line->text);
    if (result.is_null())
      reject("line {} of {} is not a result of baton batch; {}", line->number, name_, kAdvice);
    const std::string_view id = std::string_view(result["id"].as_string()).substr(kIdPrefix.size());
    const auto found = std::ranges::lower_bound(by_id, id, {}, id_at);
    const bool known = found != by_id.end() && id_at(*found) == id;
    if (!has_succeeded(result) && (retry_failed || !known)) {
      dropped_.insert(line->number);
    } else if (!known) {
      reject("line {} of {} answers a request (custom_id {}) that {} has changed or lacks; {}", line->number,
             name_, result["custom_id"].dump().substr(0, 100), input.name(), kAdvice);
    } else if (earlier_.done[*found]) {
      reject("line {} of {} repeats an earlier result; {}", line->number, name_, kAdvice);
    } else {
      keep(result, *found);
    }
  }
}

void Output::keep(const Json& result, size_t index) {
  earlier_.done[index] = true;
  ++(has_succeeded(result) ? earlier_.succeeded : earlier_.failed);
  const Json& body = result["response"]["body"];
  if (body["model"].is_string()) earlier_.model = body["model"].as_string();
  if (body["system_fingerprint"].is_string()) earlier_.fingerprint = body["system_fingerprint"].as_string();
}

void Output::prepare() {
  if (!resumable_) return;
  if (::lseek(file_.get(), 0, SEEK_END) > whole_bytes_ && ::ftruncate(file_.get(), whole_bytes_) != 0)
    throw_errno("cannot write " + name_);
  if (!dropped_.empty()) rewrite();
}

// The file is at each moment either the old one or the new one.
void Output::rewrite() {
  const std::string target = std::filesystem::canonical(name_);
  std::string temporary = target + ".XXXXXX";
  FileDescriptor next(::mkostemp(temporary.data(), O_CLOEXEC | O_APPEND));
  if (!next) throw_errno("cannot make " + temporary);
  try {
    lock(next);
    for (Lines all = lines(); const std::optional<Lines::Line> line = all.next();) {
      if (!dropped_.contains(line->number)) write_line(next, line->text, temporary);
    }
    std::filesystem::permissions(temporary, std::filesystem::status(target).permissions());
    if (::fdatasync(next.get()) != 0) throw_errno("cannot write " + temporary);
    std::filesystem::rename(temporary, target);
  } catch (const std::exception&) {
    ::unlink(temporary.c_str());
    throw;
  }
  replaced_ = std::exchange(file_, std::move(next));
}

void Output::append(std::string_view result) { write_line(file_, result, name_); }

void Output::finish() {
  if (resumable_ && ::fdatasync(file_.get()) != 0) throw_errno("cannot write " + name_);
}

}  // namespace baton::batch
