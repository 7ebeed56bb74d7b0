#include "engine/recovery/suspects.h"

#include <algorithm>

namespace baton {
namespace {

/// Kills at random times pass such a control one time in five, and regular ones never.
Clock::duration control_after(Clock::duration trial) {
  return std::clamp<Clock::duration>(4 * trial, std::chrono::milliseconds(200), std::chrono::seconds(10));
}

}  // namespace

std::optional<SequenceId> Suspects::on_loss(std::span<const Reach> in_flight, bool crash,
                                            Clock::time_point now) {
  const int weight = crash ? kCrash : 1;
  std::map<SequenceId, Suspect> present;
  for (const Reach& run : in_flight) present[run.job].marks[run.id] = run.end;
  for (auto& [job, fresh] : present) {
    // The first marks stay, or a job that gains a token between any two kills would never be cleared.
    Suspect& suspect = suspects_.try_emplace(job, std::move(fresh)).first->second;
    suspect.suspicion += weight;
    suspect.crashed = suspect.crashed || crash;
  }
  if (crash) ++(present.empty() ? unexplained_ : open_crashes_);

  const std::optional<SequenceId> tried = std::exchange(on_trial_, {});
  control_ends_.reset();
  control_ = {};
  if (!tried || present.size() != 1 || !present.contains(*tried)) {
    if (crash) return std::nullopt;
    for (auto& [job, suspect] : suspects_) suspect.strikes = 0;
    return std::nullopt;
  }
  const auto entry = suspects_.find(*tried);
  entry->second.strikes += weight;
  if (entry->second.strikes >= kGuiltyAt) {
    dismiss(entry, false);
    return tried;
  }
  if (!crash) control_ = control_after(now - trial_began_);
  return std::nullopt;
}

void Suspects::on_progress(const Progress& progress) {
  auto entry = suspects_.upper_bound(progress.id);  // a job's ids are consecutive
  if (entry == suspects_.begin()) return;
  std::map<SequenceId, int>& marks = (--entry)->second.marks;
  const auto mark = marks.find(progress.id);
  if (mark == marks.end() || progress.computed < mark->second) return;
  marks.erase(mark);
  if (marks.empty()) dismiss(entry, true);
}

void Suspects::forget_ended(const std::function<bool(SequenceId)>& ended) {
  for (auto next = suspects_.begin(); next != suspects_.end();) {
    const auto entry = next++;
    std::erase_if(entry->second.marks, [&](const auto& mark) { return ended(mark.first); });
    if (entry->second.marks.empty()) dismiss(entry, false);
  }
}

void Suspects::dismiss(Entry entry, bool cleared) {
  if (on_trial_ == entry->first) on_trial_.reset();
  const bool crashed = entry->second.crashed;
  suspects_.erase(entry);
  if (!crashed) return;
  if (!cleared) open_crashes_ = 0;
  if (std::ranges::none_of(suspects_, [](const auto& other) { return other.second.crashed; })) {
    unexplained_ += std::exchange(open_crashes_, 0);
  }
}

// A job with strikes is tried to the end. Otherwise they take turns, so one that cannot get on holds up no
// other.
std::optional<SequenceId> Suspects::next_to_try() const {
  std::optional<SequenceId> next;
  for (const auto& [job, suspect] : suspects_) {
    if (suspect.strikes > 0) return job;
    if (suspect.suspicion < kTriedAt) continue;
    if (!next || suspect.suspicion < suspects_.at(*next).suspicion) next = job;
  }
  return next;
}

Restriction Suspects::restriction(Clock::time_point now) {
  if (control_ends_ && now < *control_ends_) {
    Restriction control;
    for (const auto& [job, suspect] : suspects_) {
      if (suspect.suspicion >= kTriedAt) control.barred.insert(job);
    }
    return control;
  }
  control_ends_.reset();
  if (!on_trial_) {
    on_trial_ = next_to_try();
    trial_began_ = now;
  }
  return {.only = on_trial_};
}

}  // namespace baton
