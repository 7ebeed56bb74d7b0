// GptManager's tensors, to and from the plain values that an Executor takes and gives.
#pragma once

#include <vector>

#include "baton/executor.h"
#include "baton/inference_request.h"

namespace baton {

/// Throws InputError naming the tensor that is unknown, missing, malformed or not supported.
executor::Request read_tensors(const InferenceRequest& request);

/// What a result does not say of the tensors that are made of it.
struct OutputLayout {
  int prompt_tokens = 0;  // that each beam begins with
  int32_t padding = 0;
};
OutputLayout layout_for(const executor::Request& request);

std::vector<NamedTensor> write_tensors(const executor::Result& result, const OutputLayout& layout);

}  // namespace baton
