#include "worker/batch.h"

#include <algorithm>

#include "common/errors.h"
#include "kernels/attention.h"
#include "kernels/rows.h"
#include "worker/layers/rotary.h"

namespace baton {
namespace {

int rows_of(const Run& run) { return run.count + static_cast<int>(run.drafts.size()); }

}  // namespace

BatchBuilder::BatchBuilder(Device& device, const ModelSpec& spec, const Config& config, int shift)
    : device_(device), spec_(spec), block_size_(config.cache.block_size), shift_(shift) {
  const size_t rows = config.scheduler.step_token_limit();
  const size_t sequences = std::min<size_t>(rows, config.scheduler.max_num_seqs);
  reserve(tokens_, rows);
  reserve(slots_, rows);
  reserve(rotations_, rows * spec.head_dim);
  if (spec.learned_positions) reserve(positions_, rows);
  reserve(spans_, sequences * AttentionSpan::kFields);
  reserve(block_tables_, sequences * ceil_div(*config.model.max_model_len, block_size_));
  reserve(wanted_, rows);
  reserve(token_sources_, 2 * rows);
  reserve(token_indices_, rows);
}

template <class T>
void BatchBuilder::reserve(Staged<T>& staged, size_t count) {
  staged.capacity = count;
  staged.buffer = device_.allocate(count * sizeof(T), Commit::kOnUse);
  bytes_ += count * sizeof(T);
}

template <class T>
Tensor BatchBuilder::upload(Staged<T>& staged, int rows) {
  BATON_CHECK(staged.host.size() <= staged.capacity);
  const int cols = staged.host.size() / rows;
  const Tensor tensor{
      &device_, staged.buffer.get(), std::is_same_v<T, float> ? DType::kFloat32 : DType::kInt32, rows, cols,
      cols};
  device_.upload(staged.host.data(), tensor);
  staged.host.clear();
  return tensor;
}

void BatchBuilder::add_rows(const Run& run, const WorkerSequence& sequence, int blocks, bool span_per_row) {
  const int end = run.start + rows_of(run), used_blocks = ceil_div(end, block_size_);
  BATON_CHECK(used_blocks <= std::ssize(sequence.blocks));
  const int first_row = tokens_.host.size(), table_offset = block_tables_.host.size();
  const int span_rows = span_per_row ? 1 : rows_of(run);
  for (int i = 0; i < rows_of(run); i += span_rows)
    spans_.host.insert(spans_.host.end(), {first_row + i, span_rows, run.start + i, table_offset});
  for (const BlockId block : std::span(sequence.blocks).first(used_blocks)) {
    BATON_CHECK(Range{0, blocks}.contains(static_cast<int>(block)));
    block_tables_.host.push_back(static_cast<int>(block));
  }
  for (int position = run.start; position < end; ++position) {
    const int draft = position - run.start - run.count;
    const bool awaited = draft < 0 && position + shift_ == std::ssize(sequence.tokens);
    token_indices_.host.push_back(awaited ? *sequence.awaited : tokens_.capacity + tokens_.host.size());
    tokens_.host.push_back(awaited ? 0 : draft < 0 ? sequence.tokens[position + shift_] : run.drafts[draft]);
    slots_.host.push_back(block_tables_.host[table_offset + position / block_size_] * block_size_ +
                          position % block_size_);
    if (spec_.learned_positions) positions_.host.push_back(position);
    rotations_.host.resize(rotations_.host.size() + spec_.head_dim);
    write_rotation(spec_.rope, position, std::span(rotations_.host).last(spec_.head_dim));
  }
}

void BatchBuilder::pad(int rows) {
  for (int row = tokens_.host.size(); row < rows; ++row) {
    token_indices_.host.push_back(tokens_.capacity + row);
    spans_.host.insert(spans_.host.end(), {row, 0, 0, 0});
  }
  tokens_.host.resize(rows);
  slots_.host.resize(rows, -1);
  rotations_.host.resize(static_cast<size_t>(rows) * spec_.head_dim);
  if (spec_.learned_positions) positions_.host.resize(rows);
  wanted_.host.resize(rows);
}

Tensor BatchBuilder::token_sources() const {
  return {&device_, token_sources_.buffer.get(), DType::kInt32, static_cast<int>(token_sources_.capacity), 1,
          1};
}

Tensor BatchBuilder::upload_tokens() {
  const int rows = tokens_.host.size(), first_uploaded = tokens_.capacity;
  if (std::ranges::min(token_indices_.host) >= first_uploaded) {
    token_indices_.host.clear();
    return upload(tokens_, 1);
  }
  device_.upload(tokens_.host.data(), token_sources().slice_rows({first_uploaded, first_uploaded + rows}));
  tokens_.host.clear();
  std::byte* tokens = tokens_.buffer.get();
  device_.run(
      GatherRows{token_sources(), upload(token_indices_, 1), {&device_, tokens, DType::kInt32, rows, 1, 1}});
  return {&device_, tokens, DType::kInt32, 1, rows, rows};
}

Batch BatchBuilder::build(std::span<const Run> runs, std::span<WorkerSequence* const> sequences, int blocks,
                          std::optional<int> padded_rows) {
  Batch batch;
  std::vector<std::pair<size_t, int>> only_hidden;  // an index in hidden_rows, and its row
  for (int index = 0; index < std::ssize(runs); ++index) {
    const Run& run = runs[index];
    const int first_row = tokens_.host.size(), rows = rows_of(run);
    BATON_CHECK(run.logits_rows <= rows && run.hidden_rows <= rows);
    add_rows(run, *sequences[index], blocks, padded_rows.has_value());
    for (int i = 0; i < rows; ++i) {
      const int position = run.start + i + 1 + shift_;
      const HeadRow row{.run = index,
                        .position = position,
                        .scores_prompt = run.score_prompt && position < sequences[index]->prompt_length,
                        .samples = run.sample && i + 1 >= run.count,
                        .returns_logits = i >= rows - run.logits_rows};
      const bool returns_hidden = i >= rows - run.hidden_rows;
      if (returns_hidden) batch.hidden_rows.push_back({index, static_cast<int>(wanted_.host.size())});
      if (row.scores_prompt || row.samples || row.returns_logits) {
        batch.head_rows.push_back(row);
        wanted_.host.push_back(first_row + i);
      } else if (returns_hidden) {
        only_hidden.emplace_back(batch.hidden_rows.size() - 1, first_row + i);
      }
    }
  }
  for (const auto& [entry, row] : only_hidden) {
    batch.hidden_rows[entry].wanted = wanted_.host.size();
    wanted_.host.push_back(row);
  }
  BATON_CHECK(std::ranges::all_of(tokens_.host,
                                  [&](Token token) { return Range{0, spec_.vocab_size}.contains(token); }));

  if (padded_rows) pad(*padded_rows);
  const int rows = tokens_.host.size();
  batch.inputs = {.rows = rows,
                  .tokens = upload_tokens(),
                  .slots = upload(slots_, 1),
                  .rotations = upload(rotations_, rows),
                  .positions = spec_.learned_positions ? upload(positions_, 1) : Tensor(),
                  .spans = upload(spans_, padded_rows.value_or(runs.size())),
                  .block_tables = upload(block_tables_, 1),
                  .wanted = upload(wanted_, 1),
                  .sampled = token_sources().slice_rows({0, static_cast<int>(tokens_.capacity)})};
  return batch;
}

}  // namespace baton
