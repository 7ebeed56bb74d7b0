// The only file that includes yaml-cpp.
#include "launch/config_file.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "common/errors.h"
#include "common/json.h"
#include "common/text_file.h"
#include "common/utf8.h"

namespace baton {
namespace {

// An alias can repeat a value any number of times, or make it hold itself.
constexpr int kMaxValues = 100'000, kMaxDepth = 32;
constexpr size_t kMaxBytes = size_t{16} << 20;

/// Of a syntax error, if the text has one that an editor does not show.
std::string_view unseen_cause(std::string_view text) {
  if (text.find("\n\t") != std::string_view::npos) return "; indent with spaces, not tabs";
  return text.find("\u00A0") != std::string_view::npos ? "; the file has a no-break space" : "";
}

class Reader {
 public:
  explicit Reader(std::string path) : path_(std::move(path)) {}

  std::string place_of(const YAML::Mark& mark) const {
    return mark.is_null() ? path_ : fmt::format("{}:{}", path_, mark.line + 1);
  }

  void read_document(const YAML::Node& document, std::vector<Setting>& settings) {
    if (!document.IsMap()) reject("{}: expected lines such as 'port: 8000'", place_of(document.Mark()));
    for (const auto& entry : document) {
      Setting setting{.flag = text_of(entry.first), .place = place_of(entry.first.Mark())};
      std::ranges::replace(setting.flag, '_', '-');
      setting.flag.replace(0, setting.flag.find_first_not_of('-'), "--");
      if (entry.second.IsSequence()) {
        for (const auto& item : entry.second) setting.values.push_back(value_of(item));
      } else if (!entry.second.IsNull()) {
        setting.values.push_back(value_of(entry.second));
      }
      settings.push_back(std::move(setting));
    }
  }

 private:
  const std::string& text_of(const YAML::Node& node) {
    if (!node.IsScalar()) reject("{}: expected a word or a number", place_of(node.Mark()));
    bytes_ += node.Scalar().size();
    if (bytes_ > kMaxBytes) reject("{}: the settings come to over {} bytes", path_, kMaxBytes);
    if (valid_utf8_length(node.Scalar()) < node.Scalar().size())
      reject("{}: this is not UTF-8; save the file so", place_of(node.Mark()));
    return node.Scalar();
  }

  std::string value_of(const YAML::Node& node) {
    return node.IsScalar() ? text_of(node) : to_json(node, 0).dump();
  }

  Json to_json(const YAML::Node& node, int depth) {
    if (++values_ > kMaxValues || depth > kMaxDepth)
      reject("{}: there are over {} values, or they are over {} deep", path_, kMaxValues, kMaxDepth);
    if (node.IsScalar()) return typed(node);
    if (node.IsSequence()) {
      Json::Array items;
      for (const auto& item : node) items.push_back(to_json(item, depth + 1));
      return items;
    }
    if (!node.IsMap()) return nullptr;
    Json::Object members;
    for (const auto& entry : node)
      members.emplace_back(text_of(entry.first), to_json(entry.second, depth + 1));
    return members;
  }

  /// As PyYAML types it: only what has no quotes can be other than a string.
  Json typed(const YAML::Node& node) {
    const std::string& text = text_of(node);
    if (node.Tag() != "?") return text;
    if (bool value = false; text.size() > 1 && YAML::convert<bool>::decode(node, value)) return value;
    if (int64_t value = 0; YAML::convert<int64_t>::decode(node, value)) return value;
    if (double value = 0; YAML::convert<double>::decode(node, value)) return value;
    return text;
  }

  const std::string path_;
  int values_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

std::vector<Setting> read_config_file(const std::string& path) {
  const std::string text = read_decoded_text(path);
  if (text.find('\0') != std::string::npos) reject("{} is not a text file; --config takes YAML", path);
  if (text.find_first_not_of(" \t\n") == std::string::npos)
    reject("{}, the file of --config, is empty", path);
  Reader reader(path);
  std::vector<Setting> settings;
  try {
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (document.IsNull()) continue;
      if (!settings.empty())
        reject("{}: a second document begins; expected one", reader.place_of(document.Mark()));
      reader.read_document(document, settings);
    }
  } catch (const YAML::Exception& error) {
    reject("{}: this is not YAML ({}){}", reader.place_of(error.mark), error.msg, unseen_cause(text));
  }
  return settings;
}

}  // namespace baton
