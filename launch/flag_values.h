// The text of a flag's value, as a typed value. Each function throws InputError naming `flag`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/config.h"

namespace baton {

/// Decimal, so "010" is ten. With a suffix as in vLLM: k, m and g are powers of 1000 and take a fraction
/// ("25.6k"); K, M and G are powers of 1024.
void read_flag(std::string_view flag, std::string_view text, int64_t& value);
void read_flag(std::string_view flag, std::string_view text, int& value);
void read_flag(std::string_view flag, std::string_view text, double& value);
void read_flag(std::string_view flag, std::string_view text, std::string& value);
/// One integer or more, with commas between them.
void read_flag(std::string_view flag, std::string_view text, std::vector<int>& values);
/// Words with commas between them.
void read_flag(std::string_view flag, std::string_view text, std::vector<std::string>& values);

/// "none", or a JSON object with FastDeploy's or vLLM's keys.
void read_flag(std::string_view flag, std::string_view text, SpeculativeConfig& value);
/// A JSON object with FastDeploy's keys.
void read_flag(std::string_view flag, std::string_view text, GraphConfig& value);
/// A JSON object with the keys of vLLM's pooler config.
void read_flag(std::string_view flag, std::string_view text, PoolingConfig& value);
/// A JSON object with the keys of vLLM's structured outputs config.
void read_flag(std::string_view flag, std::string_view text, OutputFormConfig& value);

/// Throws unless xgrammar, which is always there to be used, will do for `backend`.
void check_grammar_backend(std::string_view flag, std::string_view backend);

template <class T>
void read_flag(std::string_view flag, std::string_view text, std::optional<T>& value) {
  read_flag(flag, text, value.emplace());
}

}  // namespace baton
