// The package's Python values as the library's, and back. All of it needs the GIL.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "baton/executor.h"
#include "baton/gpt_manager.h"

namespace baton::python {

namespace py = pybind11;

/// Reads an attribute. An enum is an IntEnum with the library's numbers.
template <class T>
void read(py::handle object, const char* name, T& target) {
  const py::object value = object.attr(name);
  try {
    if constexpr (std::is_enum_v<T>) {
      target = static_cast<T>(value.cast<int>());
    } else {
      target = value.cast<T>();
    }
  } catch (const py::cast_error&) {
    throw py::type_error(py::str("{} is {!r:.80}, which has the wrong type or is out of range")
                             .format(name, value)
                             .cast<std::string>());
  }
}

inline HostTensor make_tensor(const std::string& type_name, HostTensor::Shape shape, const py::bytes& data) {
  for (int number = 0; number <= static_cast<int>(DataType::kFloat64); ++number) {
    if (const auto type = static_cast<DataType>(number); type_name == name_of(type))
      return {type, std::move(shape), std::as_bytes(std::span(std::string_view(data)))};
  }
  throw py::type_error("a tensor cannot have the type " + type_name);
}

/// The library gives out only these two types.
inline py::buffer_info as_buffer(const HostTensor& tensor) {
  if (tensor.type() != DataType::kInt32 && tensor.type() != DataType::kFloat32)
    throw py::buffer_error("expected a tensor of int32 or float32");
  const HostTensor::Shape& shape = tensor.shape();
  std::vector<py::ssize_t> strides(shape.size(), 4);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  const char* format = tensor.type() == DataType::kInt32 ? "i" : "f";
  return {tensor.bytes().data(), 4, format, std::ssize(shape), shape, strides};
}

/// The chunking policy has no effect.
inline executor::SchedulerConfig read_scheduler_config(py::handle given) {
  executor::SchedulerConfig config;
  read(given, "capacity_scheduler_policy", config.capacity_scheduler_policy);
  return config;
}

template <class KvCacheConfig>
void read_cache_config(py::handle given, KvCacheConfig& config) {
  read(given, "max_tokens", config.max_tokens);
  read(given, "max_attention_window", config.max_attention_window);
  read(given, "sink_token_length", config.sink_token_length);
  read(given, "free_gpu_memory_fraction", config.free_gpu_memory_fraction);
  read(given, "enable_block_reuse", config.enable_block_reuse);
}

inline TrtGptModelOptionalParams read_optional_params(py::handle given) {
  TrtGptModelOptionalParams params{.scheduler_config = read_scheduler_config(given.attr("scheduler_config"))};
  read_cache_config(given.attr("kv_cache_config"), params.kv_cache_config);
  read(given, "device_ids", params.device_ids);
  read(given, "max_beam_width", params.max_beam_width);
  read(given, "flags", params.flags);
  return params;
}

/// All but the post-processors.
inline executor::ExecutorConfig read_executor_config(py::handle given) {
  executor::ExecutorConfig config{.scheduler_config = read_scheduler_config(given.attr("scheduler_config"))};
  read_cache_config(given.attr("kv_cache_config"), config.kv_cache_config);
  read(given.attr("kv_cache_config"), "host_cache_size", config.kv_cache_config.host_cache_size);
  read(given, "max_beam_width", config.max_beam_width);
  read(given, "iter_stats_max_iterations", config.iter_stats_max_iterations);
  read(given, "request_stats_max_iterations", config.request_stats_max_iterations);
  read(given, "batching_type", config.batching_type);
  read(given, "flags", config.flags);
  if (const py::object parallel = given.attr("parallel_config"); !parallel.is_none()) {
    read(parallel, "communication_mode", config.parallel_config.emplace().communication_mode);
    read(parallel, "device_ids", config.parallel_config->device_ids);
  }
  return config;
}

inline void read_sampling_config(py::handle given, executor::SamplingConfig& config) {
  read(given, "beam_width", config.beam_width);
  read(given, "top_k", config.top_k);
  read(given, "top_p", config.top_p);
  read(given, "top_p_min", config.top_p_min);
  read(given, "top_p_reset_ids", config.top_p_reset_ids);
  read(given, "top_p_decay", config.top_p_decay);
  read(given, "random_seed", config.random_seed);
  read(given, "temperature", config.temperature);
  read(given, "min_length", config.min_length);
  read(given, "beam_search_diversity_rate", config.beam_search_diversity_rate);
  read(given, "repetition_penalty", config.repetition_penalty);
  read(given, "presence_penalty", config.presence_penalty);
  read(given, "frequency_penalty", config.frequency_penalty);
  read(given, "length_penalty", config.length_penalty);
  read(given, "early_stopping", config.early_stopping);
}

inline void read_output_config(py::handle given, executor::OutputConfig& config) {
  read(given, "return_log_probs", config.return_log_probs);
  read(given, "return_context_logits", config.return_context_logits);
  read(given, "return_generation_logits", config.return_generation_logits);
  read(given, "exclude_input_from_output", config.exclude_input_from_output);
}

/// Its word lists are never None, and its bias is a Tensor.
inline executor::Request read_request(py::handle given) {
  executor::Request request;
  read(given, "input_token_ids", request.input_token_ids);
  read(given, "max_new_tokens", request.max_new_tokens);
  read(given, "streaming", request.streaming);
  read_sampling_config(given.attr("sampling_config"), request.sampling_config);
  read_output_config(given.attr("output_config"), request.output_config);
  read(given, "end_id", request.end_id);
  read(given, "pad_id", request.pad_id);
  read(given, "bad_words", request.bad_words);
  read(given, "stop_words", request.stop_words);
  read(given, "embedding_bias", request.embedding_bias);
  read(given, "logits_post_processor_name", request.logits_post_processor_name);
  if (const py::object drafts = given.attr("speculative_decoding_config"); !drafts.is_none())
    read(drafts, "tokens", request.draft_token_ids);
  return request;
}

/// Each is (id, error, and then the members of Result in their order).
inline py::list as_tuples(const std::vector<executor::Response>& responses) {
  py::list tuples;
  for (const auto& [id, error, result] : responses) {
    py::list reasons;
    for (const executor::FinishReason reason : result.finish_reasons)
      reasons.append(static_cast<int>(reason));
    tuples.append(py::make_tuple(id, error, result.is_final, result.output_token_ids, result.cum_log_probs,
                                 result.log_probs, result.context_logits, result.generation_logits, reasons));
  }
  return tuples;
}

}  // namespace baton::python
