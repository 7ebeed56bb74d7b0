// Joins libFuzzer to the target that BATON_FUZZ_TARGET names. Bytes changed at random seldom leave JSON
// whole, so an input that is a JSON object is mostly changed as a tree.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <random>

#include "common/json.h"
#include "common/log.h"
#include "tests/fuzz/target.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace baton::fuzz {
namespace {

struct Material {
  std::vector<std::string> words{"type"};  // of the dictionary
  Json::Object members{{"", nullptr}};     // at every depth of the seeds

  void add_members(const Json& json) {
    if (json.is_array()) {
      for (const Json& item : json.as_array()) add_members(item);
    } else if (json.is_object()) {
      for (const auto& member : json.as_object()) {
        if (std::ranges::find(members, member) == members.end()) members.push_back(member);
        add_members(member.second);
      }
    }
  }

  void add_words(const std::string& dictionary) {
    std::ifstream file(dictionary);
    for (std::string line; std::getline(file, line);) {
      if (line.size() > 2 && line[0] == '"') words.push_back(line.substr(1, line.size() - 2));
    }
  }
};

Material material;

std::optional<Json> as_object(std::string_view input) {
  Json json;
  if (input.starts_with('{') && takes([&] { json = Json::parse(input); })) return json;
  return std::nullopt;
}

class TreeMutator {
 public:
  explicit TreeMutator(unsigned seed) : random_(seed) {}

  bool one_in(size_t count) { return below(count) == 0; }

  Json mutated(const Json& json) {
    if (json.is_object()) return mutated(json.as_object());
    if (json.is_array()) return mutated(json.as_array());
    if (one_in(4)) return any_value();
    if (json.is_string()) return one_in(4) ? pick(material.words) : mutated(json.as_string());
    if (json.is_bool()) return !json.as_bool();
    return json.is_number() ? any_number() : any_value();
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  template <class Items>
  const Items::value_type& pick(const Items& items) {
    return items[below(items.size())];
  }

  Json any_number() {
    using Limits = std::numeric_limits<int64_t>;
    static const Json::Array edges{
        -1,  255,  1024,   65536, INT32_MAX, INT32_MIN,    int64_t{1} << 32, Limits::max(),
        0.5, -0.0, 1e-300, 1e19,  -1e308,    Limits::min()};
    return one_in(2) ? pick(edges) : Json(below(one_in(4) ? 400 : 6));
  }

  Json any_value() {
    switch (below(8)) {
      case 0: return pick(Json::Array{nullptr, "", Json::Array{}, Json::Object{}});
      case 1: return one_in(2);
      case 2: return pick(material.words);
      case 3: return Json::Array(1, any_value());
      case 4:
      case 5: return any_number();
      default: return pick(material.members).second;
    }
  }

  static std::string mutated(std::string text) {
    const size_t size = text.size();
    text.resize(size + 64);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
    return text;
  }

  Json mutated(Json::Array items) {
    if (items.empty()) return Json::Array(1, any_value());
    const auto item = items.begin() + static_cast<ptrdiff_t>(below(items.size()));
    switch (below(10)) {
      case 0: items.erase(item); break;
      case 1: items.insert(item, Json(pick(items))); break;
      case 2: *item = any_value(); break;
      default: *item = mutated(*item);
    }
    return items;
  }

  Json mutated(Json::Object members) {
    if (members.empty()) return Json::Object{pick(material.members)};
    const auto member = members.begin() + static_cast<ptrdiff_t>(below(members.size()));
    switch (below(16)) {
      case 0: members.erase(member); break;
      case 1: members.emplace_back(pick(material.words), any_value()); break;
      case 2:
      case 3: members.push_back(pick(material.members)); break;
      case 4: member->second = any_value(); break;
      case 5: member->second = namesake(*member); break;
      default: member->second = mutated(member->second);
    }
    return members;
  }

  /// What some seed has under the same key.
  Json namesake(const Json::Object::value_type& member) {
    const Json* chosen = &member.second;
    for (size_t seen = 0; const auto& [key, value] : material.members) {
      if (key == member.first && one_in(++seen)) chosen = &value;
    }
    return *chosen;
  }

  std::minstd_rand random_;
};

}  // namespace

/// Writes the seeds into the corpus, if the last argument is its folder.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** given) {
  log::set_up("fuzz", log::Level::kError);
  const std::vector<std::string> arguments(*given, *given + *count);
  constexpr std::string_view kDictionary = "-dict=";
  for (const std::string& argument : arguments) {
    if (argument.starts_with(kDictionary)) material.add_words(argument.substr(kDictionary.size()));
  }
  if (!std::filesystem::is_directory(arguments.back())) return 0;
  for (int index = 0; const std::string& seed : BATON_FUZZ_TARGET.seeds()) {
    std::ofstream(fmt::format("{}/seed-{}", arguments.back(), index++), std::ios::binary) << seed;
    material.add_members(as_object(seed).value_or(Json()));
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  TreeMutator mutator(seed);
  const std::optional<Json> json = as_object({reinterpret_cast<const char*>(data), size});
  if (json && !mutator.one_in(8)) {
    const std::string text = mutator.mutated(*json).dump();
    if (text.size() <= max_size) return text.copy(reinterpret_cast<char*>(data), text.size());
  }
  return LLVMFuzzerMutate(data, size, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  BATON_FUZZ_TARGET.run({reinterpret_cast<const char*>(data), size});
  return 0;
}

}  // namespace baton::fuzz
