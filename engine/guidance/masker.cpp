#include "engine/guidance/masker.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <ctime>

#include "engine/guidance/guide.h"

namespace baton {
namespace {

constexpr int kQuickThreads = 4, kSlowThreads = 2, kSlowNice = 5;
constexpr int kProbation = 4;    // quick masks in a row, after which a slow sequence is in every step again
constexpr int kQueueLimits = 6;  // a mask waits this many times its own limit for a thread
constexpr Clock::time_point kNotBegun = Clock::time_point::max();

Clock::duration thread_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

struct Masker::Place {
  std::optional<Cursor> cursor;  // made by the first task
  size_t seen = 0;               // of the output's tokens

  bool follow(std::span<const Token> fresh) {
    seen += fresh.size();
    return std::ranges::all_of(fresh, [this](Token token) { return cursor->accept(token); });
  }
};

/// The masks of one run.
struct Masker::Task {
  MaskThreads::Work work;
  size_t output = 0;  // the tokens that they follow
  Clock::time_point posted;
  std::atomic<Clock::time_point> began = kNotBegun;  // set by the one thread that does the work
  std::atomic<bool> done = false;                    // the rest is then ours to read
  std::vector<TokenMask> masks;
  std::string error;
  Clock::duration cost{};
  bool judged = false;
};

Masker::Masker(Scheduler& scheduler, const MaskLimits& limits, Hooks hooks)
    : scheduler_(scheduler),
      limits_(limits),
      hooks_(std::move(hooks)),
      made_(registry_.counter("baton:grammar_masks_total", "Masks of allowed tokens that were made.", {})),
      seconds_(registry_.counter("baton:grammar_mask_seconds_total", "The CPU time that they took.", {})),
      missed_(registry_.counter("baton:grammar_masks_late_total",
                                "Runs whose step went on without their masks.", {})),
      slow_sequences_(registry_.gauge("baton:grammar_slow_sequences",
                                      "Sequences that sit out steps while their masks are made.", {})),
      quick_threads_(kQuickThreads, 0, hooks_.wake),
      slow_threads_(kSlowThreads, kSlowNice, hooks_.wake) {}

void Masker::on_submit(const StepRequest& step) {
  for (const Run& run : step.runs) {
    if (!run.masked) continue;
    if (!step_) step_ = OwedStep{.id = step.id};
    step_->runs.push_back({run.id, run.drafts});
    step_->awaits_preview |= run.guesses > 0;
  }
}

void Masker::on_preview(const ModelRunnerOutput& preview) {
  OwedStep& step = step_.value();
  for (const RunOutput& guessed : preview.runs) {
    const auto run = std::ranges::find(step.runs, guessed.id, &MaskedRun::id);
    for (const ScoredToken& guess : guessed.tokens) run->drafts.push_back(guess.token);
  }
  step.awaits_preview = false;
}

std::shared_ptr<Masker::Task> Masker::assign(const Sequence& sequence, std::vector<Token> drafts,
                                             Clock::time_point now) {
  Track& track = tracks_[sequence.id];
  if (!track.place) track.place = std::make_shared<Place>();
  track.task = std::make_shared<Task>();
  track.task->output = sequence.output.size();
  track.task->posted = now;
  // A job's guide and sampling never change, so any thread may read them.
  track.task->work = [&task = *track.task, place = track.place, family = sequence.family,
                      drafts = std::move(drafts),
                      fresh = std::vector(sequence.output.begin() + static_cast<ptrdiff_t>(track.place->seen),
                                          sequence.output.end())] {
    Clock::time_point unclaimed = kNotBegun;
    if (!task.began.compare_exchange_strong(unclaimed, Clock::now())) return;
    const Clock::duration began = thread_time();
    try {
      const Job& job = family->job;
      if (!place->cursor) place->cursor.emplace(job.guide, job.sampling.stop_tokens, job.sampling.min_tokens);
      if (!place->follow(fresh)) throw std::runtime_error("the output so far does not fit it");
      task.masks = place->cursor->masks(drafts);
    } catch (const std::exception& error) {
      task.error = error.what();
    }
    task.cost = thread_time() - began;
    task.done = true;
  };
  return track.task;
}

void Masker::post_as_slow(const std::shared_ptr<Task>& task) {
  slow_threads_.post(std::array{std::shared_ptr<MaskThreads::Work>(task, &task->work)});
}

void Masker::poll(Clock::time_point now) {
  if (step_ && !step_->late && !step_->awaits_preview && scheduler_.steps_in_flight() == 1) begin_step(now);
  if (step_ && step_->late) {
    const auto finished =
        std::ranges::count_if(step_->runs, [](const MaskedRun& run) { return !run.task || run.task->done; });
    if (std::exchange(step_->finished, static_cast<int>(finished)) != finished)
      step_->late = now + limits_.late;
    if (finished == std::ssize(step_->runs) || now >= *step_->late) send_step();
  }
  if (!tracks_.empty()) tend_held(now);
}

Deadline Masker::deadline() const { return step_ ? step_->late.value_or(Deadline::max()) : Deadline::max(); }

// Every earlier step is committed, so each sequence's output is all that its run follows.
void Masker::begin_step(Clock::time_point now) {
  std::vector<std::shared_ptr<MaskThreads::Work>> batch;
  for (MaskedRun& run : step_->runs) {
    const Sequence* sequence = scheduler_.find(run.id);
    if (sequence == nullptr) continue;
    run.task = tracks_[run.id].task;
    const bool ready = run.task && run.task->output == sequence->output.size() &&
                       run.task->masks.size() == 1 && run.drafts.empty();
    if (ready) continue;
    run.task = assign(*sequence, run.drafts, now);
    batch.emplace_back(run.task, &run.task->work);
  }
  step_->late = now + limits_.late;
  quick_threads_.post(batch);
}

void Masker::send_step() {
  const OwedStep step = *std::exchange(step_, {});
  StepMasks masks{.step = step.id};
  for (const MaskedRun& run : step.runs) {
    const size_t rows = masks.allowed.size() + 1 + run.drafts.size();
    if (scheduler_.contains(run.id)) {
      Track& track = tracks_.at(run.id);
      if (run.task->done) {
        judge(run.id, track);
        std::ranges::move(std::exchange(run.task->masks, {}), std::back_inserter(masks.allowed));
      } else {
        missed_.add(1);
        track.quick_masks_due = kProbation;
        scheduler_.forgo_token(run.id);
        masks.allowed.resize(rows, TokenMask{0});
        if (run.task->began.load() == kNotBegun) post_as_slow(run.task);  // all quick threads may be stuck
      }
      if (track.quick_masks_due > 0) hold(run.id, track, true);
    }
    masks.allowed.resize(rows, TokenMask{1});  // for a sequence that is gone, any token will do
  }
  hooks_.send(masks);
}

void Masker::judge(SequenceId id, Track& track) {
  Task& task = *track.task;
  if (std::exchange(task.judged, true)) return;
  if (!task.error.empty()) return hooks_.fail(id, "the request's constraint failed: " + task.error);
  made_.add(static_cast<double>(task.masks.size()));
  seconds_.add(std::chrono::duration<double>(task.cost).count());
  const bool slow = task.cost > limits_.slow * std::ssize(task.masks);
  track.quick_masks_due = slow ? kProbation : std::max(track.quick_masks_due - 1, 0);
}

void Masker::hold(SequenceId id, Track& track, bool held) {
  track.held = held;
  scheduler_.hold_for_mask(id, held);
}

void Masker::tend_held(Clock::time_point now) {
  std::erase_if(tracks_, [this](const auto& entry) { return !scheduler_.contains(entry.first); });
  int slow = 0;
  for (auto& [id, track] : tracks_) {
    slow += track.quick_masks_due > 0 ? 1 : 0;
    const Sequence* sequence = track.held ? scheduler_.find(id) : nullptr;
    if (sequence == nullptr || sequence->runs_in_flight > 0) continue;
    if (!track.task->done) {
      if (const Clock::time_point began = track.task->began; began == kNotBegun) {
        if (now - track.task->posted > kQueueLimits * limits_.fatal)
          hooks_.fail(id, "the threads that make masks are busy with other constraints; try again");
      } else if (now - began > limits_.fatal) {
        hooks_.fail(id,
                    "the request's constraint is too complex: one token's mask took over --grammar-timeout");
      }
      continue;
    }
    judge(id, track);
    if (!scheduler_.contains(id)) continue;
    if (track.task->output == sequence->output.size() && !track.task->masks.empty()) {
      track.task->masks.resize(1);
      hold(id, track, false);
    } else {
      post_as_slow(assign(*sequence, {}, now));
    }
  }
  slow_sequences_.set(slow);
}

void Masker::reset() {
  if (!step_) return;
  const OwedStep step = *std::exchange(step_, {});
  for (const MaskedRun& run : step.runs) {
    if (run.task && scheduler_.contains(run.id)) hold(run.id, tracks_.at(run.id), true);
  }
}

std::optional<int> Masker::admitted(const Sequence& sequence, std::span<const Token> drafts) {
  const auto found = tracks_.find(sequence.id);
  if (found == tracks_.end()) return std::nullopt;
  const Track& track = found->second;
  if (track.quick_masks_due > 0 || track.held || !track.task->done) return std::nullopt;
  if (drafts.empty() || sequence.runs_in_flight > 0) return static_cast<int>(drafts.size());
  // The cursor stays where it is: the tokens since its last mask are tried along with the drafts.
  std::vector<Token> tokens(sequence.output.begin() + static_cast<ptrdiff_t>(track.place->seen),
                            sequence.output.end());
  const int behind = static_cast<int>(tokens.size());
  tokens.insert(tokens.end(), drafts.begin(), drafts.end());
  try {
    return std::max(track.place->cursor->admitted(tokens) - behind, 0);
  } catch (const std::exception&) {
    return std::nullopt;  // its next mask fails the request
  }
}

}  // namespace baton
