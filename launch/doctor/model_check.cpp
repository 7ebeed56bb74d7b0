// Whether a model fits. It takes the server's own steps to size the KV pool, but reads no weights.
#include <climits>

#include "common/errors.h"
#include "kernels/open_device.h"
#include "launch/doctor/checks.h"
#include "launch/replica_plan.h"
#include "launch/startup.h"
#include "worker/batch.h"
#include "worker/kv_pool.h"
#include "worker/loader/hub.h"
#include "worker/loader/model_loader.h"
#include "worker/model.h"
#include "worker/sampler.h"

namespace baton::doctor {
namespace {

using enum Status;

/// One rank among peers that are not there. A pass that only plans never exchanges anything.
class AbsentPeers final : public Collectives {
 public:
  AbsentPeers(int rank, int size) : rank_(rank), size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  Tensor stage(Device& device, DType dtype, int rows, int cols, Split) override {
    return {&device, nullptr, dtype, rows, cols, cols};
  }
  void all_gather(const Tensor&, Split) override {}

 private:
  int rank_, size_;
};

/// Of one rank, in bytes.
struct Needs {
  int64_t weights = 0, working = 0, block = 0;
  DType dtype = DType::kFloat32;
};

/// Of one replica.
struct Fit {
  int64_t weights = 0, working = 0, budget = 0;  // bytes, over its ranks
  int blocks = INT_MAX;
  DType dtype = DType::kFloat32;
  std::string refusal;  // the server's, if it would not start
};

class Rehearsal {
 public:
  Rehearsal(const ServeCommand& server, const std::vector<Json>& gpus)
      : replicas_(server.replicas), gpus_(gpus) {
    Config config = server.config;
    config.speculative = {};
    const std::filesystem::path folder = find_files(config);
    model_ = read_model(config, folder, {});
    config_ = settle(config, *model_);
    check_rank_count(config_.parallel.tensor_parallel_size, model_->spec);
    // The driver is asked again only if it has answered before.
    const GpuSurvey survey = gpus.empty() ? GpuSurvey{.why_none = "no GPU is usable"} : survey_gpus(config_);
    config.parallel.tensor_parallel_size = all_ranks(server);
    config_.device.device = choose_device(config, survey, model_->spec);
    if (on_gpus()) memory_of(config_, 0);
    device_ = open_device(config_, 0, 1);
  }

  const Config& config() const { return config_; }
  const ServedModel& model() const { return *model_; }
  bool on_gpus() const { return config_.device.device == "cuda"; }
  bool must_download() const { return must_download_; }

  /// Throws InputError for a checkpoint that cannot work.
  Fit try_out(const Config& whole) const {
    const Host host;
    Config config = plan_replicas(whole, replicas_, host.usable_cores()).front();
    if (must_download_) config.load.strategy = "meta";
    const int ranks = config.parallel.tensor_parallel_size;
    Fit fit;
    RankPlan plan{.threads = std::vector<int>(ranks, 1)};
    try {
      plan = plan_ranks(config, {.cores = host.usable_cores(),
                                 .available_memory = host.available_memory() / replicas_,
                                 .shared_memory = shared_memory_bytes(config, model_->spec),
                                 .layout = host.cores()});
    } catch (const InputError& error) {
      fit.refusal = error.what();
    }
    for (int rank = 0; rank < ranks; ++rank) {
      const Needs needs = needs_of(config, rank, plan.threads[rank]);
      const MemoryBudget budget = on_gpus() ? device_budget(config, rank, memory_of(config, rank))
                                            : MemoryBudget{.bytes = plan.memory_budget};
      fit.weights += needs.weights, fit.working += needs.working, fit.dtype = needs.dtype;
      fit.budget += std::max<int64_t>(0, budget.bytes);
      try {
        fit.blocks = std::min(fit.blocks,
                              choose_pool_blocks(config, needs.block, needs.weights + needs.working, budget));
      } catch (const InputError& error) {
        if (fit.refusal.empty()) fit.refusal = error.what();
      }
    }
    return fit;
  }

 private:
  /// Downloads only the config and the tokenizer.
  std::filesystem::path find_files(const Config& config) {
    ModelSource source{.name = config.model.model,
                       .revision = config.model.revision,
                       .cache_dir = config.load.download_dir,
                       .weights = config.load.load_format != "dummy" && config.load.strategy != "meta",
                       .config = true};
    HubSettings offline = HubSettings::from_environment();
    offline.offline = true;
    try {
      return fetch_model(source, offline);
    } catch (const InputError&) {
      must_download_ = std::exchange(source.weights, false);
      return fetch_model(source);
    }
  }

  /// As the rank would find it, once it has the two places in which it stages exchanges.
  DeviceMemory memory_of(const Config& config, int rank) const {
    const int ordinal = config.device.device_ids.empty() ? rank : config.device.device_ids[rank];
    const Json& facts = gpus_.at(ordinal);
    if (!facts["free_bytes"].is_int()) reject("it would run on GPU {}, which has failed its check", ordinal);
    const auto staging = 2 * static_cast<int64_t>(largest_exchange_bytes(model_->spec, config));
    return {.total = facts["total_bytes"].as_int(),
            .free = facts["free_bytes"].as_int() - staging,
            .taken = facts["own_bytes"].as_int() + staging};
  }

  /// The loader checks the tensors' names and shapes, and is stopped before it reads them.
  Needs needs_of(const Config& config, int rank, int threads) const {
    struct Measured {};
    Needs needs;
    const LoadTarget target{.device = device_.get(),
                            .rank = rank,
                            .ranks = config.parallel.tensor_parallel_size,
                            .memory_budget = INT64_MAX,
                            .admit = [&](const ModelForCausalLM& model) {
                              needs = measure(model, config, rank, threads);
                              throw Measured();
                            }};
    try {
      return measure(*make_model_loader(config)->load_model(model_->folder, target), config, rank, threads);
    } catch (const Measured&) {
      return needs;
    }
  }

  /// As ModelRunner::profile_run does.
  Needs measure(const ModelForCausalLM& model, const Config& config, int rank, int threads) const {
    Device& device = *device_;
    const DType dtype = model.parameters().dtype();
    const KvPool pool(device, with_cache_type(model.cache_layers(), config.cache, device),
                      config.cache.block_size);
    ActivationArena arena(device, device.activation_type(dtype), config.scheduler.step_token_limit());
    AbsentPeers peers(rank, config.parallel.tensor_parallel_size);
    const BatchInputs no_rows;
    ForwardPass plan(device, peers, arena, no_rows, pool.layers(), {});
    model.forward(plan);
    const size_t sampling = on_gpus() ? 0 : Sampler::host_bytes(model.spec().vocab_size, threads);
    return {.weights = static_cast<int64_t>(model.parameters().bytes()),
            .working = static_cast<int64_t>(
                arena.peak_bytes() + BatchBuilder(device, model.spec(), config).peak_bytes() + sampling),
            .block = pool.block_bytes(),
            .dtype = dtype};
  }

  int replicas_;
  const std::vector<Json>& gpus_;
  bool must_download_ = false;
  std::shared_ptr<const ServedModel> model_;
  Config config_;
  std::unique_ptr<Device> device_;  // the first rank's, which stands in for all
};

/// The first flags that, when tried, give room for a whole context; or else for any.
std::string advise(const Rehearsal& rehearsal, int spare_gpus, bool starts) {
  const Config& given = rehearsal.config();
  const ModelSpec& spec = rehearsal.model().spec;
  std::vector<std::pair<std::string, Config>> trials;
  const auto add = [&](std::string flags) -> Config& {
    return trials.emplace_back(std::move(flags), given).second;
  };
  for (int ranks = given.parallel.tensor_parallel_size + 1; ranks <= std::min(spare_gpus, spec.heads);
       ++ranks)
    add(fmt::format("--tensor-parallel-size {}", ranks)).parallel.tensor_parallel_size = ranks;
  if (starts) add("--kv-cache-dtype int8").cache.dtype = "int8";
  for (const std::string method : {"wint8", "wint4"}) {
    if (spec.quantization.is_null()) add("--quantization " + method).quantization.method = method;
  }
  std::string partial;
  for (const auto& [flags, config] : trials) {
    try {
      const Fit fit = rehearsal.try_out(config);
      const int64_t tokens = int64_t{fit.blocks} * config.cache.block_size;
      if (fit.refusal.empty() && tokens >= *config.model.max_model_len)
        return fmt::format("It fits with {}.", flags);
      if (fit.refusal.empty() && !starts)
        partial = fmt::format("It fits with {} --max-model-len {}.", flags, tokens);
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): these flags do not suit this model
    }
  }
  if (!partial.empty()) return partial;
  return starts ? "Give it more memory, or set --max-model-len to what the pool holds."
                : "Give it more memory, spread it over several hosts with mpirun, or choose a smaller model.";
}

/// Judged by what the weights take in the checkpoint's own format.
Finding check_disk(const Rehearsal& rehearsal) {
  Config stored = rehearsal.config();
  stored.quantization = {};
  stored.model.dtype = "auto";
  const int64_t bytes = rehearsal.try_out(stored).weights;
  const auto room = static_cast<int64_t>(std::filesystem::space(rehearsal.model().folder).available);
  Finding finding{
      .topic = "disk",
      .text = fmt::format("the weights are yet to be downloaded; the hub cache has {} free", in_units(room)),
      .facts = Json::Object{{"needed_bytes", bytes}, {"free_bytes", room}}};
  if (room >= bytes) return finding;
  return with_fault(finding, kProblem, "they take at least " + in_units(bytes),
                    "Make room, or give another --download-dir.");
}

}  // namespace

Findings check_model(const ServeCommand& server, const std::vector<Json>& gpus) {
  const Rehearsal rehearsal(server, gpus);
  const Config& config = rehearsal.config();
  const ServedModel& model = rehearsal.model();
  const Fit fit = rehearsal.try_out(config);
  const std::string& method = config.quantization.method;
  const std::string format = method != "none"                    ? method
                             : model.spec.quantization.is_null() ? std::string(name_of(fit.dtype))
                                                                 : "its quantised format";
  Findings findings{
      {.topic = "model",
       .text = fmt::format("{}, {} layers in {}, with a context of {} tokens", model.spec.architecture,
                           model.spec.layers, format, model.max_model_len),
       .facts = Json::Object{{"architecture", model.spec.architecture},
                             {"folder", model.folder.string()},
                             {"max_model_len", model.max_model_len},
                             {"has_weights", !rehearsal.must_download()}}}};
  if (rehearsal.must_download()) findings.push_back(check_disk(rehearsal));

  const bool starts = fit.refusal.empty();
  const int64_t tokens = starts ? int64_t{fit.blocks} * config.cache.block_size : 0;
  Finding finding{.topic = "fit",
                  .text = fmt::format("on {}, weights take {} and activations {} of the {} that {} may use",
                                      rehearsal.on_gpus() ? "GPUs" : "the CPU", in_units(fit.weights),
                                      in_units(fit.working), in_units(fit.budget),
                                      server.replicas > 1 ? "a replica" : "it"),
                  .facts = Json::Object{{"device", config.device.device},
                                        {"weight_bytes", fit.weights},
                                        {"activation_bytes", fit.working},
                                        {"budget_bytes", fit.budget},
                                        {"kv_tokens", tokens}}};
  if (starts) finding.text += fmt::format("; the KV pool holds {} tokens", tokens);
  if (server.config.speculative.on_workers()) finding.text += "; the drafter is not counted";
  if (tokens < model.max_model_len) {
    const bool may_spread = rehearsal.on_gpus() && config.device.device_ids.empty();
    finding = with_fault(finding, starts ? kWarning : kProblem,
                         starts ? "a request cannot use the whole context" : fit.refusal,
                         advise(rehearsal, may_spread ? std::ssize(gpus) / server.replicas : 0, starts));
  }
  findings.push_back(finding);
  return findings;
}

}  // namespace baton::doctor
