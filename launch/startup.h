// The steps from checked flags to running workers, which `baton serve` and the library both take.
#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>

#include "engine/executor/device_choice.h"
#include "engine/executor/process_executor.h"
#include "engine/served_model.h"

namespace baton {

/// A daemon may be started with standard error closed. Whatever was opened next, shared memory for one, would
/// take its number and have the log written into it.
void fill_standard_descriptors();

/// The checkpoint in `folder`, with the tokenizer that `config` names, which may have to be fetched.
std::shared_ptr<const ServedModel> read_model(const Config& config, const std::filesystem::path& folder,
                                              const std::stop_token& stop);

/// Fills in what the flags have left to the checkpoint.
Config settle(Config config, const ServedModel& model);

struct PreparedModel {
  Config config;  // settled, with its device chosen
  std::shared_ptr<const ServedModel> model;
};

/// Fetches and reads the model, and chooses one device for the ranks of all replicas.
PreparedModel prepare_model(const Config& whole, int replicas, const GpuSurvey& gpus,
                            const std::stop_token& stop);

/// For one replica that has the host to itself.
ExecutorSetup setup_for(const Config& config, const ServedModel& model, const std::filesystem::path& program);

/// Workers that are children of this process, and are replaced when they are lost. Throws as
/// start_process_executor does.
std::unique_ptr<Executor> start_own_workers(const ExecutorSetup& setup, const std::stop_token& stop);

}  // namespace baton
