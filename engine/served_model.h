// What the engine knows of a model without its weights: limits, tokenizer, chat template and defaults.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/config.h"
#include "engine/pooling.h"
#include "engine/text/chat_template.h"
#include "engine/text/tokenizer.h"
#include "worker/model_spec.h"

namespace baton {

/// For fields that a request leaves unset: generation_config.json's values, or else these.
struct SamplingDefaults {
  double temperature = 1, top_p = 1, min_p = 0, repetition_penalty = 1;
  int top_k = 0;
};

struct ServedModel {
  std::vector<std::string> names;  // replies carry the first
  std::filesystem::path folder;
  ModelSpec spec;
  int max_model_len = 0;  // see Engine::max_model_len for the limit in force
  Tokenizer tokenizer;
  ChatTemplates chat;
  std::vector<Token> eos_tokens;  // those of config.json, generation_config.json and the tokenizer
  SamplingDefaults defaults;
  std::string spec_fingerprint;
  std::optional<Pooling> pooling;                  // set: the model gives embeddings, and generates nothing
  bool lower_case = false;                         // text to embed is lower-cased first
  std::string reasoning_parser, tool_call_parser;  // as named, or as the template suggests; empty: none

  /// Ids below this may be sampled: the smaller of the tokenizer's size and the model's.
  int sampled_vocabulary() const {
    return std::min(tokenizer.size(), spec.real_tokens.value_or(spec.vocab_size));
  }
};

/// Reads both folders, which are usually the same. Throws InputError naming the file or the flag.
ServedModel read_served_model(const Config& config, const std::filesystem::path& folder,
                              const std::filesystem::path& tokenizer_folder);

}  // namespace baton
