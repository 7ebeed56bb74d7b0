#include "tests/engine/scripted_executor.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <stdexcept>
#include <utility>

#include "common/errors.h"

namespace baton::test {
namespace {

constexpr std::chrono::minutes kPatience{1};

uint64_t mix(uint64_t state, uint64_t value) {
  state = (state ^ (value + 1)) * 0x9E3779B97F4A7C15;
  state = (state ^ (state >> 29)) * 0xBF58476D1CE4E5B9;
  return state ^ (state >> 32);
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw std::logic_error(fmt::format(format, std::forward<Args>(args)...));
}

ScoredToken score(Token token, uint64_t prefix, std::optional<int> alternatives) {
  if (!alternatives) return {.token = token};
  ScoredToken scored{.token = token, .logprob = -static_cast<float>(1 + prefix % 1024) / 1024, .rank = 1};
  for (int i = 0; i < *alternatives; ++i) {
    const Token other = i - 1 < token ? i - 1 : i;
    scored.top.push_back({i == 0 ? token : other, scored.logprob - static_cast<float>(i)});
  }
  return scored;
}

}  // namespace

Script say(std::vector<Token> reply) {
  return [reply = std::move(reply)](const ScriptedSequence& sequence) {
    return reply.at(std::min(sequence.output().size(), reply.size() - 1));
  };
}

Script babble(int vocabulary) {
  return [vocabulary](const ScriptedSequence& sequence) {
    uint64_t state = mix(mix(0, sequence.sampling.seed), sequence.choice);
    for (const Token token : sequence.tokens) state = mix(state, token);
    return static_cast<Token>(state % vocabulary);
  };
}

ScriptedExecutor::ScriptedExecutor(Script script, ScriptedPool pool)
    : script_(std::move(script)),
      block_size_(pool.block_size),
      vocabulary_(pool.vocabulary),
      info_{.blocks = pool.blocks,
            .prefill_chunk = pool.prefill_chunk,
            .numerics_id = "scripted",
            .swap_blocks = pool.swap_blocks,
            .pool = std::move(pool.description)},
      slots_(static_cast<size_t>(pool.blocks + pool.swap_blocks) * pool.block_size) {}

void ScriptedExecutor::submit(const StepRequest& step) {
  const std::lock_guard lock(mutex_);
  BATON_CHECK(submitted_.size() - collected_ < kMaxStepsInFlight);
  submitted_.push_back(step);
  changed_.notify_all();
}

void ScriptedExecutor::submit_masks(const StepMasks& /*masks*/) { fail("a script takes no masks"); }

std::variant<ModelRunnerOutput, WorkerFailure> ScriptedExecutor::collect() {
  std::unique_lock lock(mutex_);
  BATON_CHECK(collected_ < submitted_.size());
  if (!changed_.wait_for(lock, kPatience, [&] { return failure_ || pause_at_ != collected_; })) {
    failure_ = WorkerFailure{"the scripted executor was left paused"};
  }
  if (failure_) return *failure_;
  const StepRequest& step = submitted_[collected_++];
  lock.unlock();
  try {
    ModelRunnerOutput output = execute(step);
    lock.lock();
    sequences_held_ = static_cast<int>(held_.size());
    changed_.notify_all();
    return output;
  } catch (const std::logic_error& error) {
    fail(fmt::format("step {}: {}", step.id, error.what()));
    return *failure();
  }
}

bool ScriptedExecutor::await_output(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  const auto ready = [&] { return failure_ || pause_at_ != collected_; };
  const auto give_up = std::chrono::steady_clock::now() + kPatience;
  if (!changed_.wait_until(lock, std::min(deadline, give_up), [&] { return ready() || woken_; }) &&
      give_up < deadline) {
    failure_ = WorkerFailure{"the scripted executor was left paused"};
  }
  woken_ = false;
  return ready();
}

void ScriptedExecutor::wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  changed_.notify_all();
}

void ScriptedExecutor::on_transfer_report(const std::function<void(TransferReport)>& listener) {
  listener_ = listener;
}

void ScriptedExecutor::report(TransferReport report) { listener_(std::move(report)); }

std::optional<WorkerFailure> ScriptedExecutor::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void ScriptedExecutor::pause_after(int steps) {
  const std::lock_guard lock(mutex_);
  pause_at_ = collected_ + steps;
  changed_.notify_all();
}

void ScriptedExecutor::resume() {
  const std::lock_guard lock(mutex_);
  pause_at_.reset();
  changed_.notify_all();
}

void ScriptedExecutor::fail(std::string message) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = WorkerFailure{std::move(message)};
  changed_.notify_all();
}

std::vector<StepRequest> ScriptedExecutor::steps() const {
  const std::lock_guard lock(mutex_);
  return {submitted_.begin(), submitted_.end()};
}

int ScriptedExecutor::sequences_held() const {
  const std::lock_guard lock(mutex_);
  return sequences_held_;
}

bool ScriptedExecutor::wait_until_submitted(size_t steps) const {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, kPatience, [&] { return submitted_.size() >= steps; });
}

bool ScriptedExecutor::wait_until_all_released() const {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, kPatience, [&] { return sequences_held_ == 0; });
}

void ScriptedExecutor::Held::append(Token token) {
  sequence.tokens.push_back(token);
  prefixes.push_back(mix(prefixes.empty() ? 0 : prefixes.back(), token));
}

void ScriptedExecutor::Held::truncate(size_t length) {
  sequence.tokens.resize(length);
  prefixes.resize(length);
}

// Reads come both before and after all the writes, so a run can neither rely on another of its step nor
// spoil one.
ModelRunnerOutput ScriptedExecutor::execute(const StepRequest& step) {
  update_records(step);
  for (const Run& run : step.runs) start(run);
  for (const Run& run : step.runs) {
    const Held& sequence = held(run.id);
    if (sequence.stuck) continue;
    const int end = run.start + run.count + static_cast<int>(run.drafts.size());
    for (int position = run.start; position < end; ++position) {
      slot(sequence, position) = sequence.prefixes[position];
    }
  }
  ModelRunnerOutput output{.step = step.id};
  for (const Run& run : step.runs) output.runs.push_back(finish(run));
  return output;
}

void ScriptedExecutor::update_records(const StepRequest& step) {
  for (const SequenceId id : step.released) require(held_.erase(id) == 1, "an unknown sequence is released");
  for (const Admission& admission : step.admitted) {
    const auto [entry, is_new] = held_.try_emplace(admission.id, Held{.sequence = admission});
    require(is_new, "a sequence is admitted twice");
    entry->second.truncate(0);
    for (const Token token : admission.tokens) entry->second.append(token);
  }
  for (const BlockCopy& copy : step.copies) {
    require(copy.from != copy.to, "a block is copied onto itself");
    std::ranges::copy(slots(copy.from), slots(copy.to).begin());
  }
  std::set<SequenceId> running;
  for (const Run& run : step.runs) require(running.insert(run.id).second, "a sequence has two runs");
}

ScriptedExecutor::Held& ScriptedExecutor::held(SequenceId id) {
  const auto entry = held_.find(id);
  require(entry != held_.end(), "sequence {} was not admitted", static_cast<uint64_t>(id));
  return entry->second;
}

void ScriptedExecutor::start(const Run& run) {
  Held& sequence = held(run.id);
  if (sequence.stuck) return;
  if (!run.new_blocks.empty()) {
    require(run.first_new_block <= std::ssize(sequence.blocks), "a block table has a gap");
    require(std::ranges::max(run.new_blocks) < BlockId{info_.blocks}, "a block is outside the pool");
    sequence.blocks.resize(run.first_new_block);
    sequence.blocks.insert(sequence.blocks.end(), run.new_blocks.begin(), run.new_blocks.end());
  }
  const int end = run.start + run.count;
  const auto length = std::ssize(sequence.prefixes);
  require(run.start >= 0 && run.count > 0 && end <= length && (!run.sample || end == length),
          "a run of [{}, {}) does not suit a sequence of {} tokens", run.start, end, length);
  require(run.sample || run.drafts.empty(), "a run has drafts and does not sample");
  require(!run.score_prompt || sequence.sequence.sampling.prompt_logprobs, "prompt logprobs are not set");
  read(sequence, run.start);
  for (const Token draft : run.drafts) sequence.append(draft);
}

RunOutput ScriptedExecutor::finish(const Run& run) {
  Held& state = held(run.id);
  RunOutput output{.id = run.id, .stuck = state.stuck};
  if (state.stuck) return output;
  const Admission& sequence = state.sequence;
  const SamplingParams& sampling = sequence.sampling;
  const int end = run.start + run.count;
  read(state, end + static_cast<int>(run.drafts.size()));
  for (int i = run.start + 1; run.score_prompt && i < std::min(end + 1, sequence.prompt_length); ++i) {
    output.prompt.push_back(score(sequence.tokens[i], state.prefixes[i], sampling.prompt_logprobs));
  }
  if (run.hidden_rows > 0 && end == std::ssize(sequence.tokens)) {  // a hidden state is {position, token}
    output.hidden = {0, 0};
    for (int i = run.sum_hidden ? 0 : end - 1; i < end; ++i) {
      output.hidden[0] += static_cast<float>(i);
      output.hidden[1] += static_cast<float>(sequence.tokens[i]);
    }
  }
  require(run.logits_rows <= run.count && (run.given_logits.empty() || (run.sample && run.logits_rows == 0)),
          "a run's logits do not suit it");
  for (int row = end - run.logits_rows; row < end; ++row) {
    for (int token = 0; token < vocabulary_; ++token)
      output.logits.push_back(static_cast<float>(mix(state.prefixes[row], token) % 4096) / 1024);
  }
  if (!run.sample) return output;
  state.truncate(end);
  for (size_t row = 0; row <= run.drafts.size(); ++row) {
    const std::vector<float>& given = run.given_logits;
    const std::optional<Token> token =
        given.empty() ? script_({sequence.tokens, sequence.prompt_length, sequence.choice, sampling})
                      : static_cast<Token>(std::ranges::max_element(given) - given.begin());
    if (!token) {
      output.stuck = state.stuck = true;
      break;
    }
    state.append(*token);
    output.tokens.push_back(score(*token, state.prefixes.back(), sampling.logprobs));
    if (row < run.drafts.size() && *token != run.drafts[row]) break;
  }
  return output;
}

std::span<uint64_t> ScriptedExecutor::slots(BlockId block) {
  const int index = static_cast<int>(block);
  require(index >= 0 && index < info_.blocks + info_.swap_blocks, "there is no block {}", index);
  return std::span(slots_).subspan(static_cast<size_t>(index) * block_size_, block_size_);
}

uint64_t& ScriptedExecutor::slot(const Held& sequence, int position) {
  require(position / block_size_ < std::ssize(sequence.blocks), "position {} has no block", position);
  return slots(sequence.blocks[position / block_size_])[position % block_size_];
}

void ScriptedExecutor::read(const Held& sequence, int positions) {
  for (int position = 0; position < positions; ++position) {
    require(slot(sequence, position) == sequence.prefixes[position],
            "sequence {} reads the wrong KV at position {}", static_cast<uint64_t>(sequence.sequence.id),
            position);
  }
}

}  // namespace baton::test
