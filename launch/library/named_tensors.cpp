#include "launch/library/named_tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "launch/library/boundary.h"
#include "launch/library/engine_request.h"

namespace baton {
namespace {

using namespace tensor_names;

constexpr std::array kInputNames{kInputIds,
                                 kMaxNewTokens,
                                 kEndId,
                                 kMinLength,
                                 kStopWordsList,
                                 kBadWordsList,
                                 kPadId,
                                 kRuntimeTopK,
                                 kRuntimeTopP,
                                 kTemperature,
                                 kRandomSeed,
                                 kRepetitionPenalty,
                                 kPresencePenalty,
                                 kFrequencyPenalty,
                                 kEmbeddingBias,
                                 kBeamWidth,
                                 kLengthPenalty,
                                 kEarlyStopping,
                                 kReturnLogProbs,
                                 kReturnContextLogits,
                                 kReturnGenerationLogits,
                                 kInputLengths,
                                 kDraftInputIds,
                                 kDraftLogits,
                                 kPromptEmbeddingTable,
                                 kPromptVocabSize,
                                 kLoraTaskId,
                                 kLoraWeights,
                                 kLoraConfig};

void check_name(std::string_view name) {
  if (std::ranges::find(kInputNames, name) == kInputNames.end())
    reject("no input tensor is named '{}'; expected one of: {}", name, fmt::join(kInputNames, ", "));
}

/// The value of each optional tensor is empty if the request has none.
class Inputs {
 public:
  explicit Inputs(const InferenceRequest& request) : tensors_(request.tensors) {}

  const HostTensor* find(const char* name) const {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? nullptr : &found->second;
  }

  template <class T>
  std::optional<T> scalar(const char* name) const {
    const HostTensor* tensor = find(name);
    if (tensor == nullptr) return std::nullopt;
    if (tensor->type() != data_type_of<T>() || tensor->size() != 1)
      reject("{} is {}; expected {} [1]", name, describe(*tensor), name_of(data_type_of<T>()));
    if constexpr (std::is_same_v<T, bool>) {
      return tensor->bytes().front() != std::byte{0};  // any byte may have been copied in
    } else {
      return tensor->values<const T>().front();
    }
  }

  executor::Tokens tokens(const char* name) const {
    const HostTensor* ids = find(name);
    if (ids == nullptr) return {};
    if (!has_rows(*ids, 1)) reject("{} is {}; expected int32 [1, n]", name, describe(*ids));
    const auto values = ids->values<const int32_t>();
    return {values.begin(), values.end()};
  }

  std::optional<int> top_k() const {
    if (!holds(kRuntimeTopK, DataType::kFloat32)) return scalar<int32_t>(kRuntimeTopK);
    const float count = *scalar<float>(kRuntimeTopK);
    if (!(std::abs(count) < 1e9F) || count != std::floor(count))
      reject("{} is {}; expected a whole number", kRuntimeTopK, count);
    return static_cast<int>(count);
  }

  std::optional<uint64_t> seed() const {
    if (holds(kRandomSeed, DataType::kInt64)) return scalar<int64_t>(kRandomSeed);
    return scalar<uint64_t>(kRandomSeed);
  }

  std::vector<executor::Tokens> words(const char* name) const {
    const HostTensor* list = find(name);
    if (list == nullptr) return {};
    if (!has_rows(*list, 2)) reject("{} is {}; expected int32 [2, L]", name, describe(*list));
    const auto values = list->values<const int32_t>();
    const auto tokens = values.first(values.size() / 2), ends = values.last(values.size() / 2);
    std::vector<executor::Tokens> words;
    for (int32_t begin = 0; const int32_t end : ends) {
      if (end == -1) break;
      if (end < begin || end > std::ssize(tokens))
        reject("{} has a word that ends at {}; expected {} to {}, or -1 after the last", name, end, begin,
               tokens.size());
      if (end > begin) words.emplace_back(tokens.begin() + begin, tokens.begin() + end);
      begin = end;
    }
    return words;
  }

 private:
  bool holds(const char* name, DataType type) const {
    return find(name) != nullptr && find(name)->type() == type;
  }

  /// Whether it is int32 [rows, n], give or take leading dimensions of 1.
  static bool has_rows(const HostTensor& tensor, int64_t rows) {
    const HostTensor::Shape& shape = tensor.shape();
    return tensor.type() == DataType::kInt32 && !shape.empty() &&
           static_cast<int64_t>(tensor.size()) == rows * shape.back() &&
           (rows == 1 || tensor.size() == 0 || shape[shape.size() - 2] == rows);
  }

  const std::map<std::string, HostTensor>& tensors_;
};

void check_presence(const Inputs& inputs) {
  for (const char* name : {kLoraTaskId, kLoraWeights, kLoraConfig}) {
    if (inputs.find(name) != nullptr) reject("the request has {}, but LoRA is not supported", name);
  }
  for (const char* name : {kPromptEmbeddingTable, kPromptVocabSize}) {
    if (inputs.find(name) != nullptr)
      reject("the request has {}, but prompt embedding tables are not supported", name);
  }
  if (inputs.find(kInputIds) == nullptr) reject("the required tensor {} is missing", kInputIds);
  if (inputs.find(kMaxNewTokens) == nullptr)
    reject("the required tensor {} (max_new_tokens) is missing", kMaxNewTokens);
}

/// [1, rows, width].
template <class T>
HostTensor padded(const std::vector<std::vector<T>>& rows, int64_t width, T padding) {
  HostTensor tensor(data_type_of<T>(), {1, std::ssize(rows), width});
  std::ranges::fill(tensor.values<T>(), padding);
  for (T* at = tensor.values<T>().data(); const std::vector<T>& row : rows)
    std::ranges::copy(row, std::exchange(at, at + width));
  return tensor;
}

/// With a first dimension of 1, or else one zero of as many dimensions.
HostTensor batch_of_one(const std::optional<HostTensor>& logits, size_t dimensions) {
  if (!logits) return {DataType::kFloat32, HostTensor::Shape(dimensions, 1)};
  HostTensor::Shape shape = logits->shape();
  shape.insert(shape.begin(), 1);
  return {DataType::kFloat32, std::move(shape), logits->bytes()};
}

}  // namespace

void tensor_names::check_input_name(std::string_view name) {
  at_boundary([name] { check_name(name); });
}

executor::Request read_tensors(const InferenceRequest& request) {
  for (const auto& [name, tensor] : request.tensors) check_name(name);
  const Inputs inputs(request);
  check_presence(inputs);
  const HostTensor* bias = inputs.find(kEmbeddingBias);
  return {
      .input_token_ids = inputs.tokens(kInputIds),
      .max_new_tokens = *inputs.scalar<int32_t>(kMaxNewTokens),
      .streaming = request.is_streaming,
      .sampling_config = {.beam_width = inputs.scalar<int32_t>(kBeamWidth).value_or(1),
                          .top_k = inputs.top_k(),
                          .top_p = inputs.scalar<float>(kRuntimeTopP),
                          .random_seed = inputs.seed(),
                          .temperature = inputs.scalar<float>(kTemperature),
                          .min_length = inputs.scalar<int32_t>(kMinLength),
                          .repetition_penalty = inputs.scalar<float>(kRepetitionPenalty),
                          .presence_penalty = inputs.scalar<float>(kPresencePenalty),
                          .frequency_penalty = inputs.scalar<float>(kFrequencyPenalty),
                          .length_penalty = inputs.scalar<float>(kLengthPenalty),
                          .early_stopping = inputs.scalar<int32_t>(kEarlyStopping)},
      .output_config = {.return_log_probs = inputs.scalar<bool>(kReturnLogProbs).value_or(false),
                        .return_context_logits = inputs.scalar<bool>(kReturnContextLogits).value_or(false),
                        .return_generation_logits =
                            inputs.scalar<bool>(kReturnGenerationLogits).value_or(false)},
      .end_id = inputs.scalar<int32_t>(kEndId),
      .pad_id = inputs.scalar<int32_t>(kPadId),
      .bad_words = inputs.words(kBadWordsList),
      .stop_words = inputs.words(kStopWordsList),
      .embedding_bias = bias != nullptr ? std::optional(*bias) : std::nullopt,
      .draft_token_ids = inputs.tokens(kDraftInputIds)};
}

OutputLayout layout_for(const executor::Request& request) {
  return {.prompt_tokens = request.streaming ? 0 : static_cast<int>(request.input_token_ids.size()),
          .padding = request.pad_id.value_or(std::max(request.end_id.value_or(0), 0))};
}

std::vector<NamedTensor> write_tensors(const executor::Result& result, const OutputLayout& layout) {
  const int64_t beams = std::ssize(result.output_token_ids);
  std::vector<int32_t> lengths;
  lengths.reserve(beams);
  for (const executor::Tokens& beam : result.output_token_ids)
    lengths.push_back(static_cast<int32_t>(beam.size()));
  const int64_t longest = std::ranges::max(lengths);
  return {
      {padded(result.output_token_ids, longest, layout.padding), kOutputIds},
      {HostTensor::of({1, beams}, lengths), kSequenceLength},
      {padded(result.log_probs.value_or(std::vector<std::vector<float>>(beams)),
              longest - layout.prompt_tokens, 0.0F),
       kOutputLogProbs},
      {HostTensor::of({1, beams}, result.cum_log_probs.value_or(std::vector<float>(beams))), kCumLogProbs},
      {batch_of_one(result.context_logits, 3), kContextLogits},
      {batch_of_one(result.generation_logits, 4), kGenerationLogits}};
}

}  // namespace baton
