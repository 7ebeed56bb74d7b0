// The runner for every device: what differs between them lies under the Device interface.
#include <algorithm>
#include <optional>
#include <utility>

#include "comm/gpu_collectives.h"
#include "common/errors.h"
#include "common/log.h"
#include "kernels/open_device.h"
#include "worker/batch.h"
#include "worker/decode_graphs.h"
#include "worker/drafters/draft_runner.h"
#include "worker/drafters/drafter_files.h"
#include "worker/footprint.h"
#include "worker/hidden_states.h"
#include "worker/host_swap.h"
#include "worker/kv_pool.h"
#include "worker/loader/model_loader.h"
#include "worker/loader/quantized/decode.h"
#include "worker/model_runner_base.h"
#include "worker/pool_transfers.h"
#include "worker/prefill_chunk.h"
#include "worker/registry.h"
#include "worker/sampler.h"
#include "worker/weights/model_changer.h"

namespace baton {
namespace {

// Raise it with any change that can alter a bit of any result.
constexpr int kKernelRevision = 2;

class ModelRunner final : public ModelRunnerBase, private ModelHolder {
 public:
  ModelRunner(const RunnerSetup& setup, Collectives& hosts)
      : setup_(setup),
        hosts_(hosts),
        device_(open_device(setup.config, hosts.rank(), setup.threads, setup.cores)),
        sampler_(setup.config, setup.sampled_vocabulary),
        graphs_(*device_, setup.config) {
    log::info("computing on {} with {} thread{}", device_->numerics(), setup.threads,
              setup.threads == 1 ? "" : "s");
  }

  void load_model(const std::function<void()>& progress) override {
    const Config& config = setup_.config;
    connect_ranks();
    const std::optional<DeviceMemory> memory = device_->own_memory();
    budget_ =
        memory ? device_budget(config, hosts_.rank(), *memory) : MemoryBudget{.bytes = setup_.memory_budget};
    LoadTarget target{.device = device_.get(),
                      .rank = hosts_.rank(),
                      .ranks = hosts_.size(),
                      .memory_budget = budget_.bytes,
                      .threads = setup_.threads,
                      .progress = progress,
                      .collectives = &ranks()};
    model_ = make_model_loader(config)->load_model(setup_.folder, target);
    BATON_CHECK(setup_.sampled_vocabulary <= model_->spec().vocab_size);
    std::vector<KvLayer> layers = with_cache_type(model_->cache_layers(), config.cache, *device_);
    if (config.speculative.on_workers()) {
      target.memory_budget -= static_cast<int64_t>(model_->parameters().bytes());
      std::ranges::copy(drafter_.emplace(setup_, *model_, target).cache_layers(), std::back_inserter(layers));
    }
    pool_.emplace(*device_, std::move(layers), config.cache.block_size);
    if (config.cache.swap_space_gb > 0) set_up_swap(progress);
    spec_ = model_->spec();
    batches_.emplace(*device_, spec_, config);
    arena_.emplace(*device_, device_->activation_type(model_->parameters().dtype()),
                   config.scheduler.step_token_limit());
  }

  ModelForCausalLM& get_model() override { return *model_; }

  RunnerProfile profile_run() override {
    const BatchInputs no_rows;
    ForwardPass plan(*device_, ranks(), *arena_, no_rows, pool_->layers(), {});
    model_->forward(plan);
    const size_t sampling = budget_.on_host ? Sampler::host_bytes(spec_.vocab_size, setup_.threads) : 0;
    const size_t drafting =
        drafter_ ? drafter_->plan(pool_->layers().subspan(model_->cache_layers().size())) : 0;
    const size_t peak =
        model_->parameters().bytes() + arena_->peak_bytes() + batches_->peak_bytes() + sampling + drafting;
    return {.blocks = choose_pool_blocks(setup_.config, pool_->block_bytes(), peak, budget_),
            .swap_blocks = swap_ ? swap_->blocks() : 0,
            .prefill_chunk = prefill_chunk(model_->spec(), compute()),
            .weights_digest = model_->weights_digest(),
            .numerics = numerics(*model_),
            .weights_dtype = std::string(name_of(model_->parameters().dtype()))};
  }

  void initialize_cache(int blocks) override {
    arena_->commit();
    if (drafter_) drafter_->commit();
    pool_->allocate(blocks, setup_.config.splitwise.enabled() ? Commit::kShared : Commit::kOnUse);
    log::info("KV pool: {} blocks of {} tokens, up to {:.1f} MB of {}", blocks,
              setup_.config.cache.block_size, blocks * pool_->block_bytes() / 1e6, name_of(pool_->dtype()));
    log::debug("{}{}", Footprint::kLogPrefix,
               Footprint::of(*model_, pool_->layers().first(model_->cache_layers().size()), setup_)
                   .to_json()
                   .dump());
    start_profile();
    if (setup_.config.load.dynamic)
      changer_.emplace(static_cast<ModelHolder&>(*this), setup_, ranks(), *model_);
  }

  PoolDescription open_to_peers(uint64_t epoch, std::function<void(TransferReport)> report) override {
    std::vector<std::vector<Range>> heads = model_->cache_heads();
    if (drafter_) std::ranges::copy(drafter_->cache_heads(), std::back_inserter(heads));
    transfers_.emplace(*device_, *pool_, heads, hosts_.rank(), setup_.config.splitwise, epoch,
                       std::move(report));
    return transfers_->describe();
  }

  ModelRunnerOutput execute_model(const StepRequest& step, const StepHooks& hooks) override {
    const auto turn = changer_ ? std::unique_lock(changer_->device_lock()) : std::unique_lock<FairMutex>();
    if (profile_) profile_->begin_step(step);
    ModelRunnerOutput output = execute(step, hooks);
    if (profile_) profile_->end_step();
    return output;
  }

  void execute_order(const WeightOrder& order, const ReportWeights& report) override {
    BATON_CHECK(!ahead_);
    changer_.value().execute(order, report);
  }

 private:
  std::string numerics(const ModelForCausalLM& model) const override {
    return fmt::format("revision {}; {}; {}; {}; {} KV; {}; {} ids; {}", kKernelRevision, device_->numerics(),
                       quantization_in_use(model.spec().quantization, setup_.config.quantization.method),
                       name_of(model.parameters().dtype()), name_of(pool_->dtype()),
                       fingerprint(model.spec()), setup_.sampled_vocabulary,
                       setup_.config.model.logprobs_mode);
  }

  std::unique_ptr<ModelForCausalLM> exchange_model(std::unique_ptr<ModelForCausalLM> model) override {
    graphs_.forget();
    model_.swap(model);
    if (drafter_) drafter_->attach(model_.get());
    start_profile();
    return model;
  }

  void drop_cache() override {
    graphs_.forget();
    swap_.reset();
    pool_->release();
    arena_->release();
    if (drafter_) drafter_->release();
  }

  void restore_cache(const std::function<void()>& progress) override {
    if (pool_->buffer()) return;
    arena_->commit();
    if (drafter_) drafter_->commit();
    if (setup_.config.cache.swap_space_gb > 0) set_up_swap(progress);
    pool_->allocate(pool_->blocks());
  }

  void start_profile() {
    const bool wanted = model_ && profiled() && hosts_.rank() == 0;
    profile_ = wanted ? std::make_unique<StepProfile>(model_->parameters()) : nullptr;
  }

  ModelRunnerOutput execute(const StepRequest& step, const StepHooks& hooks) {
    BegunStep begun = ahead_ ? *std::exchange(ahead_, {}) : begin(step, hooks);
    BATON_CHECK(begun.id == step.id);
    ModelRunnerOutput output{.step = step.id, .drafter_micros = begun.drafted.micros};
    for (const Run& run : step.runs) output.runs.push_back({.id = run.id});
    if (step.runs.empty()) return output;
    const std::span<const Run> runs = drafter_ ? begun.drafted.runs : step.runs;
    for (size_t i = 0; drafter_ && i < runs.size(); ++i) {
      output.runs[i].guessed = static_cast<int>(runs[i].drafts.size() - step.runs[i].drafts.size());
      output.runs[i].drafter_lag = begun.drafted.lags[i];
    }

    const StepMasks masks =
        std::ranges::any_of(step.runs, &Run::masked) ? hooks.await_masks() : StepMasks{step.id};
    BATON_CHECK(masks.step == step.id);
    ForwardPass pass(*device_, ranks(), *arena_, begun.batch.inputs, pool_->layers(), hooks.progress);
    pass.report_to(profile_.get());
    const Sampler::Work work{runs, begun.sequences, begun.batch.head_rows, masks, output.runs};
    sampler_.start(*model_, pass, *begun.hidden, work);
    return_hidden_states(*begun.hidden, begun.batch.hidden_rows, step.runs, begun.sequences, output.runs);
    begun.hidden.reset();  // the next pass must find the arena empty

    // After drafts, only the host can tell where a sequence ends.
    const bool may_run_ahead = hooks.peek_next && !profiled() &&
                               std::ranges::all_of(runs, [](const Run& run) { return run.drafts.empty(); });
    sampler_.finish(work, [&] {
      const StepRequest* next = may_run_ahead && !ahead_ ? hooks.peek_next() : nullptr;
      if (next == nullptr || (drafter_ && drafter_->needs_tokens(*next))) return;
      if (next->transfers.empty()) ahead_ = begin(*next, hooks);
    });
    return output;
  }

  /// A step whose forward pass has been queued.
  struct BegunStep {
    uint64_t id = 0;
    std::vector<WorkerSequence*> sequences;
    DraftRunner::Drafted drafted;
    Batch batch;
    std::optional<Activation> hidden;
  };

  // Loading may already exchange tensors, so their size comes from config.json and not from the model.
  void connect_ranks() {
    const Config& config = setup_.config;
    const bool on_gpu = device_->own_memory().has_value();
    if (!on_gpu && hosts_.size() > 1) return;
    const size_t bytes =
        largest_exchange_bytes(read_model_spec_file(config_file(config.load, setup_.folder)), config);
    const GpuCollectivesOptions options{
        .tensor_bytes = bytes, .one_shot = !config.parallel.disable_custom_all_reduce, .host = setup_.host};
    own_ranks_ = on_gpu ? make_gpu_collectives(*device_, hosts_, options) : make_lone_rank(*device_, bytes);
  }

  Collectives& ranks() { return own_ranks_ ? *own_ranks_ : hosts_; }
  bool profiled() const { return setup_.config.device.profile_steps; }

  Compute compute() const {
    return {.flops = device_->nominal_flops() * hosts_.size(),
            .threads = budget_.on_host ? std::optional(setup_.threads * hosts_.size()) : std::nullopt,
            .quantized = model_->parameters().quantization() != Quantization::kNone};
  }

  void set_up_swap(const std::function<void()>& progress) {
    if (budget_.on_host) {
      if (hosts_.rank() == 0)
        log::info("--swap-space changes nothing: the KV pool is in host memory already");
      return;
    }
    swap_.emplace(*device_, *pool_, choose_swap_blocks(setup_.config, pool_->block_bytes()), progress);
    log::info("swap space: {} blocks, {:.1f} MB", swap_->blocks(),
              swap_->blocks() * pool_->block_bytes() / 1e6);
  }

  void copy_blocks(std::span<const BlockCopy> copies) {
    if (swap_) return swap_->copy(copies);
    for (const BlockCopy& copy : copies) pool_->copy(copy.from, copy.to);
  }

  BegunStep begin(const StepRequest& step, const StepHooks& hooks) {
    if (step.transfers.empty()) return queue(step, hooks, {});
    BATON_CHECK(transfers_.has_value());
    BegunStep begun;
    transfers_->run(step.transfers, [&](const auto& stored) { begun = queue(step, hooks, stored); });
    return begun;
  }

  /// The engine makes the masks of guesses while the forward pass runs.
  static void send_preview(uint64_t step, std::span<const Run> runs, const StepHooks& hooks) {
    ModelRunnerOutput preview{.step = step, .preview = true};
    for (const Run& run : runs) {
      if (!run.masked || run.guesses == 0) continue;
      RunOutput& guessed = preview.runs.emplace_back(RunOutput{.id = run.id});
      for (const Token token : run.drafts) guessed.tokens.push_back({.token = token});
    }
    if (!preview.runs.empty()) hooks.send_preview(preview);
  }

  BegunStep queue(const StepRequest& step, const StepHooks& hooks, const PoolTransfers::LayerStored& stored) {
    BegunStep begun{.id = step.id, .sequences = sequences_.update(step)};
    copy_blocks(step.copies);
    if (drafter_) begun.drafted = drafter_->draft(step, begun.sequences, hooks.progress);
    if (step.runs.empty()) return begun;
    const std::span<const Run> runs = drafter_ ? begun.drafted.runs : step.runs;
    send_preview(step.id, runs, hooks);

    // A graph could not say when each layer is stored, or what each operation takes.
    const std::optional<int> graph_rows = stored || profiled() ? std::nullopt : graphs_.rows_for(runs);
    begun.batch = batches_->build(runs, begun.sequences, pool_->blocks(), graph_rows);
    ForwardPass pass(*device_, ranks(), *arena_, begun.batch.inputs, pool_->layers(), hooks.progress, stored);
    pass.report_to(profile_.get());
    const auto forward = [&] { return model_->forward(pass); };
    begun.hidden = graph_rows ? graphs_.run(*graph_rows, *arena_, forward) : forward();
    if (drafter_) drafter_->follow(runs, begun.sequences, begun.batch, *begun.hidden, hooks.progress);
    return begun;
  }

  RunnerSetup setup_;
  Collectives& hosts_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Collectives> own_ranks_;  // absent where the hosts exchange the tensors
  MemoryBudget budget_;
  Sampler sampler_;
  WorkerSequences sequences_;
  ModelSpec spec_;  // outlives each model
  // These four come with the model.
  std::unique_ptr<ModelForCausalLM> model_;
  std::optional<KvPool> pool_;
  std::optional<BatchBuilder> batches_;
  std::optional<ActivationArena> arena_;
  std::optional<HostSwap> swap_;
  std::optional<DraftRunner> drafter_;  // only with a draft model or an MTP head
  DecodeGraphs graphs_;
  std::optional<BegunStep> ahead_;
  std::unique_ptr<StepProfile> profile_;    // only on rank 0, with --profile-steps
  std::optional<PoolTransfers> transfers_;  // only with a splitwise role
  std::optional<ModelChanger> changer_;     // only with --dynamic-load-weight
};

size_t exchange_bytes(const ModelSpec& spec, const Config& config) {
  const int rows = config.scheduler.step_token_limit();
  const int widest = std::max(
      {spec.hidden_size, spec.intermediate_size, spec.heads * spec.head_dim, spec.experts.shared_size});
  const int widest_visit =
      std::max(spec.experts.intermediate_size, config.parallel.expert_parallel ? spec.hidden_size : 0);
  const size_t row_bytes = std::max(padded_row_bytes(DType::kFloat32, widest),
                                    spec.experts.per_token * padded_row_bytes(DType::kFloat32, widest_visit));
  const int head = std::max(spec.vocab_size,
                            SampleResult::fields(Sampler::max_alternatives(config.model, spec.vocab_size)));
  return std::max(rows * row_bytes, std::min(rows, Sampler::rows_at_once(config.device)) *
                                        padded_row_bytes(DType::kFloat32, head));
}

}  // namespace

std::unique_ptr<ModelRunnerBase> make_model_runner(const RunnerSetup& setup, Collectives& collectives) {
  return std::make_unique<ModelRunner>(setup, collectives);
}

size_t largest_exchange_bytes(const ModelSpec& spec, const Config& config) {
  const size_t bytes = exchange_bytes(spec, config);
  return config.speculative.on_workers() ? std::max(bytes, exchange_bytes(drafter_spec(config, spec), config))
                                         : bytes;
}

}  // namespace baton
