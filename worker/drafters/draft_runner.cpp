#include "worker/drafters/draft_runner.h"

#include <algorithm>
#include <set>

#include "common/futex.h"
#include "worker/drafters/drafter_files.h"
#include "worker/drafters/mtp_head.h"
#include "worker/kv_pool.h"

namespace baton {
namespace {

/// Of lag in one step, so that a long prompt does not hold up every stream at once.
constexpr int kCatchUpRows = 512;
constexpr int kEndlessLag = 1 << 30;

std::unique_ptr<ModelForCausalLM> load_drafter(const RunnerSetup& setup, const ModelForCausalLM& served,
                                               const LoadTarget& target) {
  const SpeculativeConfig& speculative = setup.config.speculative;
  const bool mtp = speculative.method == "mtp";
  Config config = setup.config;
  config.load.copy = {};
  config.load.strategy = "normal";
  config.parallel.expert_parallel = false;
  config.quantization.method = mtp ? "none" : speculative.quantization;
  if (mtp) config.model.dtype = name_of(served.parameters().dtype());
  const ModelSpec spec = drafter_spec(setup.config, served.spec());
  const std::filesystem::path folder = speculative.model.empty() ? setup.folder : fetch_drafter(config);
  try {
    return make_model_loader(config)->load_network(
        spec, mtp ? MtpHead::build : ModelRegistry::find(spec.architecture).build, folder, target);
  } catch (const InputError& error) {
    reject("cannot load the {} of --speculative-config: {}", mtp ? "MTP head" : "draft model", error.what());
  }
}

}  // namespace

DraftRunner::DraftRunner(const RunnerSetup& setup, const ModelForCausalLM& served, const LoadTarget& target)
    : config_(setup.config),
      device_(*target.device),
      ranks_(*target.collectives),
      model_(load_drafter(setup, served, target)),
      head_(dynamic_cast<MtpHead*>(model_.get())),
      shift_(head_ != nullptr ? 1 : 0),
      eager_(config_.splitwise.role == "prefill"),
      shapes_(with_cache_type(model_->cache_layers(), config_.cache, device_)),
      heads_(model_->cache_heads()),
      ledger_(config_.cache.block_size, shift_),
      batches_(device_, model_->spec(), config_, shift_),
      arena_(device_, device_.activation_type(model_->parameters().dtype()),
             config_.scheduler.step_token_limit()),
      graphs_(device_, config_),
      sampler_(config_, setup.sampled_vocabulary) {
  BATON_CHECK(setup.sampled_vocabulary <= model_->spec().vocab_size);
  attach(&served);
  if (head_ == nullptr) return;
  // Every rank holds all of the hidden states, as one head.
  const int size = model_->spec().hidden_size;
  shapes_.push_back({.dtype = arena_.dtype(),
                     .heads = 1,
                     .head_dim = size,
                     .head_bytes = config_.cache.block_size * padded_row_bytes(arena_.dtype(), size)});
  heads_.emplace_back(ranks_.size(), Range{0, 1});
}

size_t DraftRunner::plan(std::span<const KvLayer> cache) {
  cache_ = cache;
  const BatchInputs no_rows;
  ForwardPass pass(device_, ranks_, arena_, no_rows, cache_, {});
  model_->forward(pass);
  return model_->parameters().bytes() + arena_.peak_bytes() + batches_.peak_bytes();
}

void DraftRunner::release() {
  graphs_.forget();
  arena_.release();
}

void DraftRunner::attach(const ModelForCausalLM* served) {
  if (head_ != nullptr) head_->attach(served);
}

bool DraftRunner::needs_tokens(const StepRequest& step) const {
  return eager_ || std::ranges::any_of(step.runs, [](const Run& run) { return run.guesses > 0; });
}

bool DraftRunner::within_reach(const WorkerSequence& sequence, int guesses) const {
  return sequence.length() + guesses <= model_->spec().max_positions;
}

// Leaves in `wishes` those that one pass of `rows` does not fulfil. No two tasks write the same block.
std::vector<DraftRunner::Task> DraftRunner::lay_out(std::vector<Wish>& wishes,
                                                    std::span<WorkerSequence* const> sequences, int rows) {
  const int block_size = config_.cache.block_size, last_token = model_->spec().vocab_size - 1;
  std::vector<Task> tasks;
  std::vector<Wish> left;
  std::set<BlockId> written;
  for (const Wish& wish : wishes) {
    WorkerSequence& sequence = *sequences[wish.index];
    const int start = std::min(ledger_.first_missing(sequence, wish.end), wish.end - (wish.sample ? 1 : 0));
    if (start >= wish.end) continue;
    const int count =
        written.contains(sequence.blocks[start / block_size]) ? 0 : std::min(wish.end - start, rows);
    const bool whole = start + count == wish.end;
    if (!whole) left.push_back(wish);
    if (count == 0) continue;
    rows -= count;
    written.insert(sequence.blocks.begin() + start / block_size,
                   sequence.blocks.begin() + ceil_div(start + count, block_size));
    ledger_.fill(sequence, {start, start + count});

    Task& task = tasks.emplace_back(
        Task{wish.index, {.start = start, .count = count, .sample = whole && wish.sample}, sequence});
    task.sequence.sampling.logprobs.reset();
    for (Token& token : task.sequence.tokens)
      token = std::min(token, last_token);  // a prompt may hold padding
  }
  wishes = std::move(left);
  return tasks;
}

// A task that samples draws as the served model will at that position: with its penalties and random numbers.
void DraftRunner::run_pass(std::span<Task> tasks, const Progress& progress) {
  std::vector<Run> runs;
  std::vector<WorkerSequence*> sequences;
  for (Task& task : tasks) {
    runs.push_back(task.run);
    sequences.push_back(&task.sequence);
  }
  // The head gathers by slot, and a row that pads a graph's batch has none.
  const std::optional<int> graph_rows = head_ != nullptr ? std::nullopt : graphs_.rows_for(runs);
  const Batch batch = batches_.build(runs, sequences, cache_.front().blocks, graph_rows);
  ForwardPass pass(device_, ranks_, arena_, batch.inputs, cache_, progress);
  const auto forward = [&] { return model_->forward(pass); };
  const Activation hidden = graph_rows ? graphs_.run(*graph_rows, arena_, forward) : forward();
  if (batch.head_rows.empty()) return;

  // For its next guess, the head's own output stands in for the state that the served model has yet to make.
  for (int i = 0; head_ != nullptr && i < std::ssize(batch.head_rows); ++i) {
    const HeadRow& row = batch.head_rows[i];
    keep_states(hidden.slice_rows({i, i + 1}), *sequences[row.run], row.position - 1);
  }
  const StepMasks no_masks;
  std::vector<RunOutput> outputs(runs.size());
  const Sampler::Work work{runs, sequences, batch.head_rows, no_masks, outputs};
  sampler_.start(*model_, pass, hidden, work);
  sampler_.finish(work, {});
}

void DraftRunner::guess(std::span<Run> runs, std::span<WorkerSequence* const> sequences,
                        const Progress& progress) {
  std::vector<Wish> wishes;
  for (int index = 0; index < std::ssize(runs); ++index) {
    const WorkerSequence& sequence = *sequences[index];
    if (runs[index].guesses > 0 && within_reach(sequence, runs[index].guesses) && sequence.length() > shift_)
      wishes.push_back({index, sequence.length() - shift_, true});
  }
  const int rows = std::min<int>(kCatchUpRows + 2 * wishes.size(), config_.scheduler.step_token_limit());
  for (std::vector<Task> tasks = lay_out(wishes, sequences, rows); !tasks.empty();) {
    run_pass(tasks, progress);
    for (const Task& task : tasks) {
      if (task.run.sample) runs[task.index].drafts.push_back(task.sequence.tokens.back());
    }
    std::erase_if(tasks, [&](const Task& task) {
      return !task.run.sample || std::ssize(runs[task.index].drafts) == runs[task.index].guesses;
    });
    for (Task& task : tasks) {
      task.run.start += std::exchange(task.run.count, 1);
      // A draft model's KV holds if its guess does. The head's was made from a stand-in.
      if (head_ == nullptr) ledger_.fill(*sequences[task.index], {task.run.start, task.run.start + 1});
    }
  }
}

DraftRunner::Drafted DraftRunner::draft(const StepRequest& step, std::span<WorkerSequence* const> sequences,
                                        const Progress& progress) {
  ledger_.note(step, sequences);
  Drafted drafted{.runs = step.runs};
  if (std::ranges::any_of(step.runs, [](const Run& run) { return run.guesses > 0; })) {
    const Clock::time_point began = Clock::now();
    guess(drafted.runs, sequences, progress);
    drafted.micros = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - began).count();
  }
  for (size_t i = 0; i < step.runs.size(); ++i) {
    Run& run = drafted.runs[i];
    const int end = run.start + run.count - shift_;
    const bool reachable = within_reach(*sequences[i], config_.speculative.draft_limit());
    drafted.lags.push_back(reachable ? end - ledger_.first_missing(*sequences[i], end) : kEndlessLag);
    if (head_ == nullptr) continue;
    BATON_CHECK(run.hidden_rows == 0);
    run.hidden_rows = run.count + static_cast<int>(run.drafts.size());
  }
  return drafted;
}

void DraftRunner::keep_states(const Tensor& states, const WorkerSequence& sequence, int position) {
  const int block_size = config_.cache.block_size;
  const Tensor kept = kept_states(device_, cache_.back());
  for (int row = 0; row < states.rows;) {
    const int offset = (position + row) % block_size,
              count = std::min(states.rows - row, block_size - offset);
    const int slot = static_cast<int>(sequence.blocks[(position + row) / block_size]) * block_size + offset;
    device_.run(
        GatherRows{.x = states.slice_rows({row, row + count}), .out = kept.slice_rows({slot, slot + count})});
    row += count;
  }
}

void DraftRunner::follow(std::span<const Run> runs, std::span<WorkerSequence* const> sequences, Batch& batch,
                         const Tensor& hidden, const Progress& progress) {
  const std::vector<HiddenRow> rows =
      head_ != nullptr ? std::exchange(batch.hidden_rows, {}) : std::vector<HiddenRow>();
  for (int first = 0, end = 0, position = 0; first < std::ssize(rows); first = end) {
    const HiddenRow& row = rows[first];
    if (first == 0 || rows[first - 1].run != row.run) position = runs[row.run].start;
    while (end < std::ssize(rows) && rows[end].run == row.run && rows[end].wanted == row.wanted + end - first)
      ++end;
    keep_states(hidden.slice_rows({row.wanted, row.wanted + end - first}), *sequences[row.run], position);
    position += end - first;
  }
  if (!eager_) return;

  std::vector<Wish> wishes;
  for (int index = 0; index < std::ssize(runs); ++index) {
    const int end = runs[index].start + runs[index].count;
    wishes.push_back(
        {index, std::min({end, sequences[index]->length() - shift_, model_->spec().max_positions})});
  }
  while (!wishes.empty()) {
    std::vector<Task> tasks = lay_out(wishes, sequences, config_.scheduler.step_token_limit());
    if (!tasks.empty()) run_pass(tasks, progress);
  }
}

}  // namespace baton
