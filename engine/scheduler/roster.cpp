#include "engine/scheduler/roster.h"

#include <algorithm>
#include <functional>

#include "common/errors.h"

namespace baton {
namespace {

/// A lease covers whole blocks, and prompt logprobs come from the peer all or not at all.
bool should_import(const Sequence& sequence, const PoolShape& pool) {
  const int written = sequence.table.written;
  return sequence.job().prefill && written < sequence.lengths().shared_positions() &&
         written % pool.block_size == 0 && (sequence.unscored == 0 || sequence.scored_rows() == 0);
}

}  // namespace

Roster::Roster(const SchedulerLimits& limits)
    : limits_(limits), cache_(limits.pool, limits.prefix_caching, limits.swap_blocks) {
  BATON_CHECK(limits.seats() > 0 && limits.max_prompt_rows > 0);
}

std::span<Sequence* const> Roster::running(const Family& family) const {
  const Urgency first{family.job.priority, family.first};
  const auto begin = std::ranges::lower_bound(running_, first, {}, &Sequence::urgency);
  const auto stranger = [&](const Sequence* sequence) { return sequence->family.get() != &family; };
  return {begin, std::find_if(begin, running_.end(), stranger)};
}

Sequence* Roster::find(SequenceId id) {
  const auto entry = sequences_.find(id);
  return entry == sequences_.end() ? nullptr : &entry->second;
}

void Roster::add(Sequence sequence) {
  const SequenceId id = sequence.id;
  Sequence& added = sequences_.emplace(id, std::move(sequence)).first->second;
  waiting_.emplace(added.urgency(), &added);
}

void Roster::admit(Sequence& sequence, const Prefix& prefix) {
  BATON_CHECK(!sequence.running && sequence.runs_in_flight == 0);
  waiting_.erase(sequence.urgency());
  running_.insert(std::ranges::lower_bound(running_, sequence.urgency(), {}, &Sequence::urgency), &sequence);
  sequence.running = sequence.family->batched = true;
  sequence.preempted = false;
  cache_.attach(sequence.table, prefix, next_step_.copies);
  sequence.importing = should_import(sequence, limits_.pool);

  std::optional<int>& cached = sequence.family->cached_tokens;
  if (cached) return;
  cached = std::min(prefix.positions, sequence.lengths().prompt);
  if (limits_.prefix_caching && sequence.unscored == 0 && sequence.logits_owed == 0 &&
      sequence.job().pooling != PoolingType::kMean) {
    counters_.prefix_queries += sequence.lengths().prompt;
    counters_.prefix_hits += *cached;
  }
}

bool Roster::reserve(Sequence& sequence, int positions) {
  if (cache_.cost(sequence.table, positions) > cache_.available()) return false;
  cache_.reserve(sequence.table, positions, next_step_.copies);
  return true;
}

void Roster::stop_importing(Sequence& sequence) {
  sequence.importing = false;
  if (const auto lease = std::exchange(sequence.lease, {})) next_step_.transfers.closed.push_back(*lease);
}

void Roster::unseat(Sequence& sequence) {
  if (sequence.lease) news_.revoked.push_back(*sequence.lease);
  stop_importing(sequence);
  if (sequence.next_to_send) {
    next_step_.transfers.cancelled.push_back(sequence.job().destination->start.lease);
  }
  running_.erase(std::ranges::lower_bound(running_, sequence.urgency(), {}, &Sequence::urgency));
  sequence.running = false;
  cache_.publish(sequence.table, sequence.history());
  cache_.release(sequence.table);
  withdraw(sequence);
}

void Roster::withdraw(Sequence& sequence) {
  sequence.table.announced = 0;
  if (std::exchange(sequence.on_workers, false)) next_step_.released.push_back(sequence.id);
}

void Roster::stand_down(Sequence& sequence) {
  if (!sequence.running) return;
  unseat(sequence);
  waiting_.emplace(sequence.urgency(), &sequence);
}

void Roster::copy_beam(const Sequence& from, Sequence& sequence) {
  if (from.running && sequence.running) {
    cache_.release(sequence.table);
    cache_.attach(sequence.table, cache_.fork(from.table, from.table.written), next_step_.copies);
    sequence.table.offered = from.table.offered;
  } else {
    stand_down(sequence);
  }
  sequence.output = from.output;
  sequence.table.digests = from.table.digests;
}

void Roster::preempt(Sequence& sequence) {
  const bool branched = sequence.family->has_beams() && !sequence.output.empty();
  sequence.preempted = sequence.on_workers || sequence.lease || branched;
  if (sequence.preempted) ++counters_.preemptions;
  stand_down(sequence);
}

const Sequence& Roster::preempt_last() {
  const auto last = std::find_if(running_.rbegin(), running_.rend(), std::mem_fn(&Sequence::preemptible));
  BATON_CHECK(last != running_.rend());
  Sequence& sequence = **last;
  preempt(sequence);
  return sequence;
}

void Roster::restrict_to(Restriction restriction) {
  restriction_ = std::move(restriction);
  for (size_t i = running_.size(); i-- > 0;) {
    if (!restriction_.allows(*running_[i]) && running_[i]->preemptible()) preempt(*running_[i]);
  }
}

// The choice that must take over the prompt's KV, lest it be computed again: `sequence` is the last to hold
// it, and this one has yet to start.
Sequence* Roster::heir_of(const Sequence& sequence) const {
  const Family& family = *sequence.family;
  if (family.has_beams() || !sequence.holds_prompt() || running(family).size() > 1) return nullptr;
  const auto next = waiting_.lower_bound({family.job.priority, family.first});
  if (next == waiting_.end()) return nullptr;
  Sequence* heir = next->second;
  const bool fresh =
      heir->output.empty() && heir->runs_in_flight == 0 && heir->unscored == 0 && heir->logits_owed == 0;
  return heir->family == sequence.family && fresh ? heir : nullptr;
}

void Roster::remove(Sequence& sequence) {
  if (Sequence* heir = heir_of(sequence)) {
    admit(*heir, cache_.fork(sequence.table, sequence.lengths().shared_positions()));
  }
  if (sequence.running) {
    unseat(sequence);
  } else {
    waiting_.erase(sequence.urgency());
  }
  sequences_.erase(SequenceId{sequence.id});
}

void Roster::reset() {
  while (!running_.empty()) {
    Sequence& last = *running_.back();
    if (last.preemptible()) {
      preempt_last();
    } else {
      news_.dropped.push_back(last.job().destination->start.lease);
      remove(last);
    }
  }
  for (const auto& [urgency, sequence] : waiting_) {
    sequence->runs_in_flight = sequence->unseen = 0;
    sequence->verifying = sequence->forgoing = false;
  }
  next_step_.copies.clear();
  cache_.clear_prefix_cache();
}

void Roster::adopt_pool(int blocks, int swap_blocks, uint64_t epoch) {
  BATON_CHECK(running_.empty());
  limits_.pool.blocks = blocks;
  limits_.swap_blocks = swap_blocks;
  limits_.epoch = epoch;
  cache_ = CacheManager(limits_.pool, limits_.prefix_caching, swap_blocks);
}

std::string Roster::audit() const {
  std::vector<const BlockTable*> tables;
  tables.reserve(sequences_.size());
  for (const auto& [id, sequence] : sequences_) tables.push_back(&sequence.table);
  return cache_.audit(tables);
}

}  // namespace baton
