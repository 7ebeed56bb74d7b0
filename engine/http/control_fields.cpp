#include "engine/http/control_fields.h"

#include <charconv>
#include <ranges>

#include "common/errors.h"

namespace baton {
namespace {

constexpr size_t kIpcHandleBytes = 64;
constexpr double kLongestTimeout = 1e6;

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

std::optional<char> hex_byte(std::string_view digits) {
  uint8_t byte = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16);
  if (error != std::errc() || end - digits.data() != 2) return std::nullopt;
  return static_cast<char>(byte);
}

std::string unescape(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::optional<char> byte = text[at] == '%' ? hex_byte(text.substr(at + 1, 2)) : std::nullopt;
    plain += byte.value_or(text[at] == '+' ? ' ' : text[at]);
    if (byte) at += 2;
  }
  return plain;
}

SharedMemorySource read_shared_memory(const Json& where) {
  if (const Json& name = where["name"]; !name.is_null()) {
    std::string_view text = name.as_string("shared_memory.name");
    if (text.starts_with('/')) text.remove_prefix(1);
    if (text.empty() || text.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos)
      reject_field("shared_memory", "shared_memory.name is {}; expected a name for shm_open", excerpt(text));
    return {fmt::format("/dev/shm/{}", text)};
  }
  const int64_t pid = where["pid"].as_int("shared_memory.pid"), fd = where["fd"].as_int("shared_memory.fd");
  return {fmt::format("/proc/{}/fd/{}", pid, fd)};
}

GpuTensor read_gpu_tensor(const Json& item, const std::string& field) {
  item.as_object(field);
  GpuTensor tensor{.name = item["name"].as_string(field + ".name"),
                   .dtype = item["dtype"].as_string(field + ".dtype"),
                   .offset = item["offset"].as_int(field + ".offset"),
                   .bytes = item["bytes"].as_int(field + ".bytes")};
  for (const Json& extent : item["shape"].as_array(field + ".shape"))
    tensor.shape.push_back(extent.as_int(field + ".shape"));
  const std::string_view digits = item["handle"].as_string(field + ".handle");
  for (size_t at = 0; at < digits.size(); at += 2) {
    if (const std::optional<char> byte = hex_byte(digits.substr(at, 2))) tensor.handle += *byte;
  }
  if (digits.size() != 2 * kIpcHandleBytes || tensor.handle.size() != kIpcHandleBytes)
    reject_field(field, "{}.handle must be {} hexadecimal digits", field, 2 * kIpcHandleBytes);
  return tensor;
}

WeightSource read_source(Fields& fields) {
  if (fields.has("rsync_config"))
    reject_field("rsync_config", "rsync_config is not supported; give path, shared_memory or cuda_ipc");
  const std::optional<std::string> path = fields.string("path");
  const Json &memory = fields.object("shared_memory"), &tensors = fields.array("cuda_ipc");
  if (int{path.has_value()} + int{!memory.is_null()} + int{!tensors.is_null()} > 1)
    reject("give only one of path, shared_memory and cuda_ipc");
  if (path) {
    if (path->empty() || path->find('\0') != std::string::npos)
      reject_field("path", "path is {}; expected a folder", excerpt(*path));
    return FolderSource{*path};
  }
  if (!memory.is_null()) return read_shared_memory(memory);
  if (tensors.is_null()) return {};
  GpuSource source;
  for (const Json& item : tensors.as_array())
    source.tensors.push_back(read_gpu_tensor(item, fmt::format("cuda_ipc[{}]", source.tensors.size())));
  return source;
}

}  // namespace

Json control_arguments(const http::Message& message) {
  Json arguments = message.body.empty() ? Json::Object{} : Json::parse(message.body);
  arguments.as_object("the body");
  Json query = Json::Object{};
  for (const std::string& pair : split(message.query, '&')) {
    const size_t equals = std::min(pair.find('='), pair.size());
    const std::string name = unescape(std::string_view(pair).substr(0, equals));
    const std::string value = unescape(std::string_view(pair).substr(std::min(equals + 1, pair.size())));
    query.set(name, query[name].is_null() ? value : query[name].as_string() + ',' + value);
  }
  for (const auto& [name, value] : query.as_object()) {
    if (arguments[name].is_null()) arguments.set(name, value);
  }
  return arguments;
}

WeightUpdate read_weight_update(Fields& fields) {
  WeightUpdate update{.source = read_source(fields),
                      .in_place = fields.boolean("in_place", false),
                      .drain_timeout = read_drain_timeout(fields)};
  if (const Json& version = fields.get("version"); !version.is_null())
    update.version = version.is_int() ? version.dump() : version.as_string("version");
  const std::string mode = fields.string("mode").value_or("drain");
  if (mode != "drain" && mode != "restart")
    reject_field("mode", "mode is {}; expected drain or restart", excerpt(mode));
  update.mode = mode == "drain" ? UpdateMode::kDrain : UpdateMode::kRestart;
  fields.get("verify_checksum");  // FastDeploy's
  // A misspelt source would read the old folder again, and the trainer would hear of a success.
  if (const std::string unknown = fields.unread();
      std::holds_alternative<std::monostate>(update.source) && !unknown.empty())
    reject("there is no path, shared_memory or cuda_ipc, and these fields are unknown:{}", unknown);
  return update;
}

PauseMode read_pause_mode(Fields& fields) {
  const Json& waits =
      fields.get("wait_for_inflight_requests");  // vLLM's older word, which comes in the query
  const bool waiting =
      waits == Json(true) || waits == Json("true") || waits == Json("True") || waits == Json("1");
  const std::string mode = fields.string("mode").value_or(waiting ? "wait" : "abort");
  if (mode == "abort") return PauseMode::kAbort;
  if (mode == "wait") return PauseMode::kWait;
  if (mode == "keep") return PauseMode::kKeep;
  reject_field("mode", "mode is {}; expected abort, wait or keep", excerpt(mode));
}

Clock::duration read_drain_timeout(Fields& fields) {
  const double seconds = fields.number("timeout", kDrainTimeout.count());
  if (!(seconds > 0 && seconds <= kLongestTimeout))
    reject_field("timeout", "timeout is {}; expected more than 0 and at most {} seconds", seconds,
                 kLongestTimeout);
  return std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(seconds));
}

Tags read_tags(Fields& fields) {
  const Json& given = fields.get("tags");
  Tags tags;
  for (const std::string& tag : given.is_string() ? split(given.as_string(), ',') : fields.strings("tags")) {
    const bool weights = tag == "weight" || tag == "weights";
    if (!weights && tag != "kv_cache")
      reject_field("tags", "tags has {}; expected weight, kv_cache or both", excerpt(tag));
    (weights ? tags.weights : tags.kv_cache) = true;
  }
  return tags.any() ? tags : Tags{.weights = true, .kv_cache = true};
}

std::optional<std::vector<std::string>> read_abort_ids(Fields& fields) {
  std::vector<std::string> ids = fields.strings("req_ids");
  if (fields.boolean("abort_all", false)) return std::nullopt;
  if (ids.empty()) reject_field("req_ids", "give req_ids, or set abort_all");
  // A client may give the id that it chose, or that of the reply.
  for (const std::string& given : fields.strings("req_ids")) {
    for (const char* prefix : {"cmpl-", "chatcmpl-", "embd-"}) ids.push_back(prefix + given);
  }
  return ids;
}

}  // namespace baton
