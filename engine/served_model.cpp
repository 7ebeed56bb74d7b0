#include "engine/served_model.h"

#include <limits>

#include "common/errors.h"
#include "common/log.h"
#include "engine/pooling_choice.h"
#include "engine/text/output/tool_prompt.h"
#include "engine/text/tokenizer/byte_alphabet.h"
#include "worker/loader/quantized/decode.h"
#include "worker/registry.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// A JSON object whose errors name its file. A file that is absent has no members.
class Settings {
 public:
  explicit Settings(const fs::path& file)
      : name_(file.string()), json_(fs::exists(file) ? Json::parse_file(file) : Json::Object{}) {
    json_.as_object(name_);
  }

  const Json& operator[](std::string_view key) const { return json_[key]; }
  std::string name_of(std::string_view key) const { return fmt::format("{}: {}", name_, key); }

  double number(std::string_view key, double otherwise, std::string_view range,
                bool (*in_range)(double)) const {
    if (json_[key].is_null()) return otherwise;
    const double value = json_[key].as_number(name_of(key));
    if (!in_range(value)) reject("{} must be {}, not {}", name_of(key), range, value);
    return value;
  }

 private:
  std::string name_;
  Json json_;
};

SamplingDefaults read_defaults(const Settings& generation) {
  SamplingDefaults defaults;
  defaults.temperature =
      generation.number("temperature", defaults.temperature, "at least 0", [](double x) { return x >= 0; });
  defaults.top_p = generation.number("top_p", defaults.top_p, "above 0 and at most 1",
                                     [](double x) { return x > 0 && x <= 1; });
  defaults.min_p =
      generation.number("min_p", defaults.min_p, "from 0 to 1", [](double x) { return x >= 0 && x <= 1; });
  defaults.repetition_penalty = generation.number("repetition_penalty", defaults.repetition_penalty,
                                                  "above 0", [](double x) { return x > 0; });
  if (!generation["top_k"].is_null()) {
    const int64_t top_k = generation["top_k"].as_int(generation.name_of("top_k"));
    if (top_k < -1) reject("{} must be at least -1, not {}", generation.name_of("top_k"), top_k);
    defaults.top_k = static_cast<int>(std::clamp<int64_t>(top_k, 0, std::numeric_limits<int>::max()));
  }
  return defaults;
}

void add_eos_token(int64_t id, std::string_view source, ServedModel& model) {
  if (id < 0 || id >= model.sampled_vocabulary()) {
    log::warning("{} is {}, which cannot be generated: the vocabulary has {} ids", source, id,
                 model.sampled_vocabulary());
  } else if (std::ranges::count(model.eos_tokens, id) == 0) {
    model.eos_tokens.push_back(static_cast<Token>(id));
  }
}

void add_eos_tokens(const Settings& settings, ServedModel& model) {
  const Json& ids = settings["eos_token_id"];
  if (ids.is_null()) return;
  const std::string name = settings.name_of("eos_token_id");
  for (const Json& id : ids.is_array() ? ids.as_array() : Json::Array{ids})
    add_eos_token(id.as_int(name), name, model);
}

int context_length(std::optional<int> requested, std::optional<int> trained, const ModelSpec& spec) {
  const int longest = std::max(spec.max_positions, spec.rope.extended_context);
  if (requested > longest) {
    reject("--max-model-len {} is more than the {} positions that the model's config.json allows", *requested,
           longest);
  }
  return requested.value_or(std::min(trained.value_or(longest), longest));
}

/// The first ids are the bytes, and each later one reads as its number.
Tokenizer stand_in_tokenizer(int size) {
  Json::Object vocabulary;
  for (int id = 0; id < size; ++id) {
    const std::string text = id < 256 ? std::string(1, static_cast<char>(id)) : fmt::format("<{}>", id);
    vocabulary.emplace_back(tok::spell_bytes(text), id);
  }
  const Json bytes = Json::Object{{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
  const Json model =
      Json::Object{{"type", "BPE"}, {"vocab", std::move(vocabulary)}, {"merges", Json::Array{}}};
  return Tokenizer::from_json(Json::Object{{"model", model}, {"pre_tokenizer", bytes}, {"decoder", bytes}},
                              {});
}

Tokenizer read_tokenizer(const Config& config, const fs::path& folder, const ModelSpec& spec) {
  if (config.load.load_format != "dummy" || !config.model.tokenizer.empty() || Tokenizer::is_in(folder))
    return Tokenizer::from_folder(folder);
  log::info("there is no tokenizer, so text is read as bytes");
  return stand_in_tokenizer(spec.vocab_size);
}

void choose_parsers(const OutputFormConfig& config, ServedModel& model) {
  const ReasoningSyntax* reasoning = config.reasoning_parser == "auto"
                                         ? detect_reasoning(model.chat)
                                         : reasoning_syntax(config.reasoning_parser);
  const CallSyntax* calls =
      config.tool_call_parser == "auto" ? &detect_calls(model.chat) : call_syntax(config.tool_call_parser);
  if (reasoning) model.reasoning_parser = reasoning->name;
  if (calls) model.tool_call_parser = calls->name;
  if (!model.pooling && (reasoning || calls != &kGenericCalls)) {
    log::info("the reasoning parser is {}, and the tool-call parser {}", reasoning ? reasoning->name : "none",
              calls ? calls->name : "none");
  }
}

}  // namespace

ServedModel read_served_model(const Config& config, const fs::path& folder,
                              const fs::path& tokenizer_folder) {
  const ModelConfig& options = config.model;
  const ModelSpec spec = read_model_spec(folder);
  const std::string &flag = config.quantization.method, method = quantization_in_use(spec.quantization, flag);
  if (flag != "none" && flag != method)
    log::warning("--quantization {} is ignored: the checkpoint comes in {}, and is kept as it is", flag,
                 method);
  const PoolingChoice pooling = choose_pooling(config, folder, spec);
  ServedModel model{
      .names = options.served_model_names.empty() ? std::vector{options.model} : options.served_model_names,
      .folder = folder,
      .spec = spec,
      .max_model_len = context_length(options.max_model_len, pooling.max_length, spec),
      .tokenizer = read_tokenizer(config, tokenizer_folder, spec),
      .spec_fingerprint = fingerprint(spec),
      .pooling = pooling.pooling,
      .lower_case = pooling.lower_case};
  const Json& special_tokens = model.tokenizer.special_tokens();
  model.chat = ChatTemplates::from_folder(tokenizer_folder, options.chat_template, special_tokens);
  choose_parsers(config.output, model);

  const Settings generation(folder / "generation_config.json");
  if (options.generation_config != "vllm") model.defaults = read_defaults(generation);
  add_eos_tokens(Settings(folder / "config.json"), model);
  add_eos_tokens(generation, model);
  if (const Json& eos = special_tokens["eos_token"]; eos.is_string()) {
    if (const auto id = model.tokenizer.find(eos.as_string()))
      add_eos_token(*id, "the tokenizer's eos_token", model);
  }
  return model;
}

}  // namespace baton
