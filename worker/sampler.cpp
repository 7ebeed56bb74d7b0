#include "worker/sampler.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/errors.h"
#include "kernels/noise.h"
#include "kernels/rows.h"

namespace baton {
namespace {

ScoredToken read_result(std::span<const std::byte> fields) {
  SampleResult result;
  std::memcpy(&result, fields.data(), sizeof result);
  ScoredToken scored{result.token, result.logprob, result.rank};
  for (int i = 0; i < result.listed; ++i) {
    SampleResult::Alternative alternative;
    std::memcpy(&alternative, &fields[sizeof(int32_t) * SampleResult::fields(i)], sizeof alternative);
    scored.top.push_back({alternative.token, alternative.logprob});
  }
  return scored;
}

// Keeps the tokens up to and including the first that differs from its draft.
void accept(const Run& run, WorkerSequence& sequence, RunOutput& output) {
  const auto failed = [](const ScoredToken& scored) { return scored.token < 0; };
  std::vector<ScoredToken>& tokens = output.tokens;
  size_t agreed = 0;
  while (agreed < run.drafts.size() && tokens[agreed].token == run.drafts[agreed]) ++agreed;
  tokens.resize(std::min(tokens.size(), agreed + 1));
  sequence.awaited.reset();
  // A stuck sequence still grows by a token, since the next step may already name it.
  for (const ScoredToken& scored : tokens) sequence.tokens.push_back(std::max(scored.token, 0));
  for (std::vector<ScoredToken>* rows : {&output.prompt, &tokens}) {
    const auto first_failure = output.stuck ? rows->begin() : std::ranges::find_if(*rows, failed);
    output.stuck |= first_failure != rows->end();
    rows->erase(first_failure, rows->end());
  }
}

}  // namespace

Sampler::Sampler(const Config& config, int vocabulary)
    : vocabulary_(vocabulary),
      max_alternatives_(max_alternatives(config.model, vocabulary)),
      rows_at_once_(rows_at_once(config.device)),
      scored_(config.model.logprobs_mode.starts_with("processed") ? Scored::kProcessed : Scored::kRaw),
      normalize_(config.model.logprobs_mode.ends_with("logprobs")),
      editor_(vocabulary) {}

int Sampler::max_alternatives(const ModelConfig& config, int vocabulary) {
  return config.max_logprobs < 0 ? vocabulary : std::min(config.max_logprobs, vocabulary);
}

std::optional<int> Sampler::alternatives(const HeadRow& row, const SamplingParams& sampling) const {
  const std::optional<int> asked = row.samples         ? sampling.logprobs
                                   : row.scores_prompt ? sampling.prompt_logprobs
                                                       : std::nullopt;
  if (!asked) return std::nullopt;
  return *asked < 0 ? max_alternatives_ : std::min(*asked, max_alternatives_);
}

void Sampler::ask(const HeadRow& row, const Work& work, const std::vector<uint32_t>* mask,
                  Question& question) {
  const WorkerSequence& sequence = *work.sequences[row.run];
  const SamplingParams& sampling = sequence.sampling;
  SampleRow& out = question.row;
  out.alternatives = alternatives(row, sampling);
  out.normalize = normalize_;
  if (row.scores_prompt) {
    out.given = sequence.tokens[row.position];
    return;
  }
  const auto drafts = std::span(work.runs[row.run].drafts).first(row.position - sequence.tokens.size());
  out.edits = question.edits = editor_.edits_after(sequence, drafts);
  if (mask != nullptr && !sequence.allowed.empty()) {
    question.allowed.resize(std::min(mask->size(), sequence.allowed.size()));
    std::transform(mask->begin(), mask->begin() + question.allowed.size(), sequence.allowed.begin(),
                   question.allowed.begin(), std::bit_and());
    out.allowed = question.allowed;
  } else if (mask != nullptr || !sequence.allowed.empty()) {
    out.allowed = mask != nullptr ? *mask : sequence.allowed;
  }
  out.temperature = sampling.temperature;
  out.min_p = static_cast<float>(sampling.min_p);
  out.top_k = sampling.top_k;
  out.top_p = sampling.top_p;
  out.noise_key = noise_key(sampling.seed, sequence.choice, row.position);
  out.scored = sampling.top_p_normalized_logprobs                         ? Scored::kProcessed
               : sampling.temp_scaled_logprobs && scored_ == Scored::kRaw ? Scored::kScaled
                                                                          : scored_;
}

Sampler::Turn Sampler::sample_rows(ForwardPass& pass, const Tensor& logits, Range share, const Work& work) {
  const std::span<const HeadRow> rows = work.rows.subspan(share.begin, share.size());
  std::vector<Question> questions(rows.size());
  std::vector<SampleRow> own;
  int most_listed = 0;
  for (int i = 0; i < std::ssize(rows); ++i) {
    const HeadRow& row = rows[i];
    if (row.returns_logits && pass.ranks().rank() == 0) {  // the one rank that answers
      const std::vector<float> values = read_values(logits.slice_rows({i, i + 1}));
      std::ranges::copy(values, std::back_inserter(work.outputs[row.run].logits));
    }
    if (!row.samples && !row.scores_prompt) continue;
    most_listed = std::max(most_listed, alternatives(row, work.sequences[row.run]->sampling).value_or(0));
    const bool masked = row.samples && work.runs[row.run].masked;
    BATON_CHECK(!masked || next_mask_ < work.masks.allowed.size());
    const std::vector<uint32_t>* mask = masked ? &work.masks.allowed[next_mask_++] : nullptr;
    if (i % pass.ranks().size() != pass.ranks().rank()) continue;
    // The ranks may share the logits' memory, but no other one reads this row.
    if (const std::vector<float>& given = work.runs[row.run].given_logits; row.samples && !given.empty()) {
      BATON_CHECK(std::ssize(given) == logits.cols && !row.returns_logits);
      logits.device->upload(given.data(), logits.slice_rows({i, i + 1}));
    }
    questions[i].row.row = i;
    ask(row, work, mask, questions[i]);
    own.push_back(questions[i].row);
  }

  const size_t fields = SampleResult::fields(most_listed);
  const Shard shard = pass.shard(DType::kInt32, rows.size(), fields, Split::by_rows());
  pass.run(Sample{logits, vocabulary_, own, shard.own()});
  const Tensor joined = pass.join_ranks(shard);
  pass.run(GatherRows{.x = joined.slice_cols({0, 1}), .out = pass.inputs().sampled.slice_rows(share)});
  return {rows, fields, joined.device->begin_download(joined)};
}

void Sampler::read_last_turn(const Work& work, const std::function<void()>& meanwhile) {
  const Turn turn = std::exchange(last_turn_, {});
  if (!turn.results) return;
  const std::span<const std::byte> results = turn.results->wait(meanwhile);
  const size_t row_bytes = sizeof(int32_t) * turn.fields;
  for (size_t i = 0; i < turn.rows.size(); ++i) {
    const HeadRow& row = turn.rows[i];
    if (!row.samples && !row.scores_prompt) continue;
    RunOutput& output = work.outputs[row.run];
    (row.samples ? output.tokens : output.prompt)
        .push_back(read_result(results.subspan(i * row_bytes, row_bytes)));
  }
}

void Sampler::start(const ModelForCausalLM& model, ForwardPass& pass, const Tensor& hidden,
                    const Work& work) {
  next_mask_ = 0;
  const int rows = work.rows.size(), turns = ceil_div(rows, rows_at_once_);
  for (int index = 0; index < turns; ++index) {
    const Range share = even_share(rows, turns, index);
    const Tensor logits = pass.join_ranks(model.compute_logits(pass, hidden.slice_rows(share)));
    Turn turn = sample_rows(pass, logits, share, work);
    read_last_turn(work, {});  // only now, so that the device has work meanwhile
    last_turn_ = std::move(turn);
  }
  for (int index = 0; index < rows; ++index) {
    const HeadRow& row = work.rows[index];
    if (row.samples && work.runs[row.run].drafts.empty()) work.sequences[row.run]->awaited = index;
  }
  // A step ends when its work has, or a fault would be laid to a later one, or to none.
  if (turns == 0) last_turn_.results = hidden.device->begin_download(pass.inputs().sampled.slice_rows({}));
}

void Sampler::finish(const Work& work, const std::function<void()>& meanwhile) {
  read_last_turn(work, meanwhile);
  for (size_t i = 0; i < work.runs.size(); ++i) accept(work.runs[i], *work.sequences[i], work.outputs[i]);
}

}  // namespace baton
