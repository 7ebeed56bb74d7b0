// TensorRT-LLM's request as the engine's.
#pragma once

#include <string>

#include "baton/executor.h"
#include "common/errors.h"
#include "engine/request.h"

namespace baton {

/// Throws InputError for what only TensorRT-LLM's rules forbid. The engine checks the rest.
Request make_engine_request(uint64_t id, const executor::Request& asked, int vocabulary, int max_beam_width);

/// Whose names an error uses.
enum class Front { kGptManager, kExecutor };

/// The message, led by the front's own name for the field where the engine has another.
std::string describe_refusal(const InputError& error, Front front);

/// "int32 [1, 5]".
std::string describe(const HostTensor& tensor);

}  // namespace baton
