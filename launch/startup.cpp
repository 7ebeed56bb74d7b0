#include "launch/startup.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/address.h"
#include "common/errors.h"
#include "engine/recovery/replaceable_executor.h"
#include "launch/drafter_check.h"
#include "worker/drafters/drafter_files.h"
#include "worker/loader/hub.h"
#include "worker/loader/model_loader.h"

namespace baton {

void fill_standard_descriptors() {
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; ++descriptor) {
    if (::fcntl(descriptor, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) < 0)
      throw_errno("cannot open /dev/null");
  }
}

std::shared_ptr<const ServedModel> read_model(const Config& config, const std::filesystem::path& folder,
                                              const std::stop_token& stop) {
  const auto cancelled = [&stop] { return stop.stop_requested(); };
  std::filesystem::path tokenizer_folder = folder;
  if (const std::string& name = config.model.tokenizer; !name.empty() && name != config.model.model) {
    tokenizer_folder = fetch_model(
        {.name = name, .cache_dir = config.load.download_dir, .weights = false, .cancelled = cancelled});
  }
  auto model = std::make_shared<const ServedModel>(read_served_model(config, folder, tokenizer_folder));
  check_drafter(config, *model, stop);
  return model;
}

Config settle(Config config, const ServedModel& model) {
  if (config.splitwise.enabled()) config.splitwise.host = resolve_address(config.splitwise.host);
  // A worker may start in another directory.
  if (std::string& timeline = config.observability.timeline; !timeline.empty())
    timeline = std::filesystem::absolute(timeline);
  config.model.max_model_len = model.max_model_len;
  config.pooling.runner = model.pooling ? "pooling" : "generate";
  if (config.speculative.on_workers()) config.speculative.size = drafter_size(config, model.spec);
  return config;
}

PreparedModel prepare_model(const Config& whole, int replicas, const GpuSurvey& gpus,
                            const std::stop_token& stop) {
  Config all_ranks = whole;
  all_ranks.parallel.tensor_parallel_size *= replicas;
  check_requested_gpus(all_ranks, gpus);
  const auto cancelled = [&stop] { return stop.stop_requested(); };
  // Absolute, since a program that holds the library may change its directory before workers are replaced.
  const std::filesystem::path folder = absolute(make_model_loader(whole)->download_model(cancelled));
  Config located = whole;  // so that the hub is asked once
  if (std::string& drafter = located.speculative.model; located.speculative.on_workers() && !drafter.empty())
    drafter = absolute(fetch_drafter(whole, cancelled));
  std::shared_ptr<const ServedModel> model = read_model(located, folder, stop);
  Config config = settle(std::move(located), *model);
  config.device.device = choose_device(all_ranks, gpus, model->spec);
  return {std::move(config), std::move(model)};
}

ExecutorSetup setup_for(const Config& config, const ServedModel& model,
                        const std::filesystem::path& program) {
  return {.config = config,
          .folder = model.folder,
          .spec = model.spec,
          .sampled_vocabulary = model.sampled_vocabulary(),
          .program = program};
}

std::unique_ptr<Executor> start_own_workers(const ExecutorSetup& setup, const std::stop_token& stop) {
  const auto start = [setup](const Config& config, const std::stop_token& cancel) {
    ExecutorSetup next = setup;
    next.config = config;
    return start_process_executor(next, cancel);
  };
  return start_replaceable_executor(setup.config, start, stop);
}

}  // namespace baton
