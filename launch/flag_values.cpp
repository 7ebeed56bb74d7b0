#include "launch/flag_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "common/errors.h"

namespace baton {
namespace {

template <class Number>
bool parse_whole(std::string_view text, Number& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

/// Decimal suffixes are turned into digits, so that "25.6k" is exact.
std::optional<int64_t> parse_count(std::string_view text) {
  int64_t value = 0;
  if (parse_whole(text, value)) return value;
  if (text.size() < 2) return {};
  const std::string_view number = text.substr(0, text.size() - 1);
  if (const size_t power = std::string_view("KMG").find(text.back()); power != std::string_view::npos) {
    const int64_t unit = int64_t{1} << (10 * (power + 1));
    if (parse_whole(number, value) && !__builtin_mul_overflow(value, unit, &value)) return value;
  }
  if (const size_t power = std::string_view("kmg").find(text.back()); power != std::string_view::npos) {
    const std::string_view whole = number.substr(0, number.find('.'));
    const std::string_view fraction = number.substr(std::min(whole.size() + 1, number.size()));
    const size_t zeros = 3 * (power + 1);
    if (parse_whole(whole, value) && fraction.size() <= zeros &&
        parse_whole(fmt::format("{}{:0<{}}", whole, fraction, zeros), value)) {
      return value;
    }
  }
  return {};
}

Json parse_object(std::string_view flag, std::string_view text) {
  try {
    Json json = Json::parse(text);
    json.as_object("it");
    return json;
  } catch (const InputError& error) {
    reject("{} is '{}'; expected a JSON object ({})", flag, text, error.what());
  }
}

std::vector<int> parse_capture_sizes(const Json& list, const std::string& name) {
  std::vector<int> sizes;
  if (list.is_null()) return sizes;
  for (const Json& item : list.as_array(name)) {
    const int64_t size = item.as_int("each size in " + name);
    if (!std::in_range<int>(size)) reject("{} holds {}, which is out of range", name, size);
    sizes.push_back(static_cast<int>(size));
  }
  if (sizes.empty()) reject("{} is empty; --enforce-eager does without graphs", name);
  return sizes;
}

/// vLLM takes a model without a method for a draft model. The other names are its and FastDeploy's.
std::string speculative_method(const Json& json, std::string_view flag) {
  if (json["method"].is_null() && json["model"].is_string())
    return json["model"].as_string() == "ngram" ? "ngram" : "draft_model";
  const std::string& method = json["method"].as_string(fmt::format("the method of {}", flag));
  return method == "ernie_mtp" ? "mtp" : method == "naive" ? "none" : method;
}

}  // namespace

void read_flag(std::string_view flag, std::string_view text, int64_t& value) {
  const std::optional<int64_t> count = parse_count(text);
  if (!count)
    reject("{} is '{}'; expected an integer of at most 64 bits, such as 4096, 32k or 32K", flag, text);
  value = *count;
}

void read_flag(std::string_view flag, std::string_view text, int& value) {
  const std::optional<int64_t> count = parse_count(text);
  if (!count) reject("{} is '{}'; expected an integer", flag, text);
  if (!std::in_range<int>(*count)) reject("{} is {}, which is out of range", flag, text);
  value = static_cast<int>(*count);
}

void read_flag(std::string_view flag, std::string_view text, double& value) {
  if (!parse_whole(text, value)) reject("{} is '{}'; expected a number", flag, text);
}

void read_flag(std::string_view, std::string_view text, std::string& value) { value = text; }

void read_flag(std::string_view, std::string_view text, std::vector<std::string>& values) {
  values.clear();
  for (size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
    end = std::min(text.find(',', begin), text.size());
    values.emplace_back(text.substr(begin, end - begin));
  }
}

void read_flag(std::string_view flag, std::string_view text, std::vector<int>& values) {
  std::vector<std::string> words;
  read_flag(flag, text, words);
  values.clear();
  for (const std::string& word : words) {
    if (!parse_whole(word, values.emplace_back()))
      reject("{} is '{}'; expected integers with commas between them, such as 0,1", flag, text);
  }
}

void read_flag(std::string_view flag, std::string_view text, SpeculativeConfig& value) {
  value = {};
  if (text == "none") return;
  const Json json = parse_object(flag, text);
  value.method = speculative_method(json, flag);
  const bool ngram = value.method == "ngram" || value.method == "auto";
  std::optional<int> shortest, longest, model_steps;
  for (const auto& [key, member] : json.as_object()) {
    if (key == "method" || member.is_null()) continue;
    const std::string name = fmt::format("{} of {}", key, flag);
    const auto read_count = [&, &given = member](std::optional<int>& count) {
      read_flag(name, std::to_string(given.as_int(name)), count);
    };
    if (key == "num_speculative_tokens") {
      read_count(value.max_drafts);
    } else if (key == "adaptive") {
      value.adaptive = member.as_bool(name);
    } else if (ngram && (key == "min_ngram_size" || key == "prompt_lookup_min")) {
      read_count(shortest);
    } else if (ngram && (key == "max_ngram_size" || key == "prompt_lookup_max")) {
      read_count(longest);
    } else if (value.on_workers() && key == "num_model_steps") {
      read_count(model_steps);
    } else if (value.on_workers() && (key == "model" || key == "revision")) {
      (key == "model" ? value.model : value.revision) = member.as_string(name);
    } else if (value.method == "draft_model" && key == "quantization") {
      value.quantization = member.as_string(name);
    } else {
      value.ignored.push_back(key);
    }
  }
  if (model_steps > value.max_drafts) value.max_drafts = model_steps;
  value.max_ngram = longest.value_or(std::max(value.max_ngram, shortest.value_or(0)));
  value.min_ngram = shortest.value_or(std::min(value.min_ngram, value.max_ngram));
}

void read_flag(std::string_view flag, std::string_view text, GraphConfig& value) {
  // The keys that are not read below tune parts of FastDeploy that baton has no match for.
  static constexpr std::array kKeys{"use_cudagraph",           "graph_opt_level",
                                    "cudagraph_capture_sizes", "cudagraph_num_of_warmups",
                                    "full_cuda_graph",         "draft_model_use_cudagraph"};
  const Json json = parse_object(flag, text);
  for (const auto& [key, member] : json.as_object()) {
    if (std::ranges::find(kKeys, key) == kKeys.end()) {
      reject("{} has the unknown key '{}'; expected any of: {}", flag, key, fmt::join(kKeys, ", "));
    }
    const std::string name = fmt::format("{} of {}", key, flag);
    if (key == "use_cudagraph") value.use_cudagraph = member.as_bool(name);
    if (key == "cudagraph_capture_sizes") value.capture_sizes = parse_capture_sizes(member, name);
  }
}

void read_flag(std::string_view flag, std::string_view text, PoolingConfig& value) {
  const Json json = parse_object(flag, text);
  for (const auto& [key, member] : json.as_object()) {
    const std::string name = fmt::format("{} of {}", key, flag);
    if (member.is_null()) continue;
    if (key == "pooling_type" || key == "seq_pooling_type") {
      value.type = member.as_string(name);
    } else if (key == "normalize" || key == "use_activation") {
      value.normalize = member.as_bool(name);
    } else if (key == "dimensions") {
      read_flag(name, std::to_string(member.as_int(name)), value.dimensions);
    } else {
      reject("{} has the unknown key '{}'; expected any of: pooling_type, normalize, dimensions", flag, key);
    }
  }
}

void read_flag(std::string_view flag, std::string_view text, OutputFormConfig& value) {
  const Json json = parse_object(flag, text);
  for (const auto& [key, member] : json.as_object()) {
    const std::string name = fmt::format("{} of {}", key, flag);
    if (member.is_null() || key == "disable_fallback" || key == "disable_additional_properties") continue;
    if (key == "backend") {
      check_grammar_backend(name, member.as_string(name));
    } else if (key == "disable_any_whitespace") {
      value.any_whitespace = !member.as_bool(name);
    } else if (key == "reasoning_parser") {
      if (!member.as_string(name).empty()) value.reasoning_parser = member.as_string();
    } else if (key == "enable_in_reasoning") {
      if (member.as_bool(name)) reject("{} cannot be true: a constraint starts after the reasoning", name);
    } else {
      reject(
          "{} has the unknown key '{}'; expected any of: backend, disable_any_whitespace, reasoning_parser",
          flag, key);
    }
  }
}

void check_grammar_backend(std::string_view flag, std::string_view backend) {
  if (backend != "auto" && backend != "xgrammar" && backend != "off")
    reject("{} is '{}'; expected auto or xgrammar, the only backend that there is", flag, backend);
}

}  // namespace baton
