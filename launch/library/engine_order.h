// TensorRT-LLM's options as the engine's.
#pragma once

#include <string>

#include "baton/executor.h"
#include "baton/gpt_manager.h"
#include "launch/library/local_engine.h"
#include "launch/library/ranks.h"

namespace baton {

/// The same options as an Executor takes them.
executor::ExecutorConfig as_executor_config(TrtGptModelType type, const TrtGptModelOptionalParams& params);

/// Throws InputError naming the option that cannot work.
EngineOrder make_engine_order(const std::string& model, const executor::ExecutorConfig& options,
                              const Ranks& ranks);

/// The same for what can be judged only with the model.
void check_attention_window(const executor::KvCacheConfig& cache, const Engine& engine);

/// The double that is written as `value` is: 0.7 for 0.7f. That is what a server would have been sent.
double as_written(float value);

}  // namespace baton
