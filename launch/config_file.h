// The YAML file of --config, as flags. FastDeploy's and vLLM's have this form.
#pragma once

#include <string>
#include <vector>

namespace baton {

struct Setting {
  std::string flag;  // "--max-model-len" for the key max_model_len
  std::vector<std::string>
      values;         // a scalar's text, a mapping as JSON, or the items of a list; none for null
  std::string place;  // "FILE:LINE"
};

/// In the file's order. Throws InputError naming the place. No
/// message quotes a value, which may be a key.
std::vector<Setting> read_config_file(const std::string& path);

}  // namespace baton
