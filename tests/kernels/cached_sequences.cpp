#include "tests/kernels/cached_sequences.h"

#include <algorithm>
#include <cmath>

#include "tests/kernels/devices.h"

namespace baton::test {
namespace {

void append(std::vector<float>& to, std::span<const float> values) {
  to.insert(to.end(), values.begin(), values.end());
}

}  // namespace

CachedSequences::CachedSequences(Device& device, const Layer& layer, const std::vector<Sequence>& sequences,
                                 const Placement& placement)
    : device_(device),
      bench_(device),
      type_(device.activation_type(layer.dtype)),
      rounding_(placement.activations.value_or(type_)) {
  const int group = layer.heads / layer.cache_heads;
  const Range query_heads = placement.query_heads.value_or(Range{0, layer.heads});
  const Range cache_heads{query_heads.begin / group, ceil_div(query_heads.end, group)};
  width_ = query_heads.size() * layer.dim;
  common_.group = group;
  common_.first_in_group = query_heads.begin % group;
  common_.scale = layer.scale;
  for (const Sequence& sequence : sequences) {
    tables_.push_back(-1);
    entries_.push_back({sequence, static_cast<int>(tables_.size()), {}});
    tables_.resize(tables_.size() + ceil_div(sequence.tokens, placement.block_size));
  }
  make_pool(layer, placement, cache_heads.size());
  store(layer, query_heads, cache_heads);
}

void CachedSequences::make_pool(const Layer& layer, const Placement& placement, int cache_heads) {
  KvLayer cache{
      nullptr,     layer.int8 ? DType::kInt8 : layer.dtype, 0, placement.block_size, cache_heads, layer.dim,
      layer.window};
  cache.head_bytes = device_.kv_head_bytes(cache);
  const int used = tables_.size() - entries_.size(), words = used * cache.block_bytes() / sizeof(int32_t);
  int block = cache.blocks = ceil_div<int64_t>(placement.unused_bytes, cache.block_bytes()) + used;
  for (int32_t& entry : tables_) entry = entry < 0 ? entry : --block;
  common_.cache = bench_.cache(cache);
  common_.block_tables = bench_.ints(1, tables_);
  used_blocks_ = {&device_, common_.cache.data + cache.offset(block, 0), DType::kInt32, 1, words, words};
  device_.upload(std::vector<int32_t>(words, -1).data(), used_blocks_);
}

void CachedSequences::store(const Layer& layer, Range query_heads, Range cache_heads) {
  const int block_size = common_.cache.block_size;
  const int64_t dim = layer.dim, whole_row = (layer.heads + 2 * layer.cache_heads) * dim;
  std::vector<float> values, rotations;
  std::vector<int32_t> slots;
  for (const auto& [sequence, table_offset, queries] : entries_) {
    const std::vector<float> whole = seeded_values(sequence.tokens, sequence.tokens * whole_row);
    append(rotations, seeded_values(~sequence.tokens, sequence.tokens * dim));
    for (int i = 0; i < sequence.tokens; ++i) {
      const auto take = [&](int first, Range heads) {
        append(values,
               std::span(whole).subspan(i * whole_row + (first + heads.begin) * dim, heads.size() * dim));
      };
      take(0, query_heads);
      take(layer.heads, cache_heads);
      take(layer.heads + layer.cache_heads, cache_heads);
      const bool seen = layer.window == 0 || i > sequence.attending().begin - layer.window;
      slots.push_back(seen ? tables_[table_offset + i / block_size] * block_size + i % block_size : -1);
    }
  }

  const auto norm = [&](uint64_t seed) {
    return layer.norms ? bench_.floats(DType::kFloat32, 1, seeded_values(seed, dim)) : Tensor();
  };
  const int rows = slots.size();
  const Tensor qkv = bench_.floats(type_, rows, rounded(values, rounding_));
  device_.run(RopeAndStore{qkv, bench_.floats(DType::kFloat32, rows, rotations), norm(3), norm(4), 0.01F,
                           bench_.ints(1, slots), common_.cache});
  int end = 0;
  for (Entry& entry : entries_) {
    end += entry.sequence.tokens;
    entry.queries = read_values(qkv.slice_rows({end - entry.sequence.queries, end}).slice_cols({0, width_}));
  }
}

std::vector<float> CachedSequences::queries() const {
  std::vector<float> all;
  for (const Entry& entry : entries_) append(all, entry.queries);
  return all;
}

std::vector<int32_t> CachedSequences::stored() const {
  std::vector<int32_t> words(used_blocks_.cols);
  device_.download(used_blocks_, words.data());
  return words;
}

Attention CachedSequences::prepare(const std::vector<Chunk>& batch) {
  int rows = 0;
  for (const Chunk& chunk : batch) rows += std::max(1, chunk.positions.size());
  Attention op = common_;
  op.queries = bench_.zeros(type_, rows, width_ + 2).slice_cols({2, width_ + 2});
  op.out = bench_.zeros(type_, rows, width_ + 6).slice_cols({6, width_ + 6});
  op.spans = bench_.zeros(DType::kInt32, batch.size(), AttentionSpan::kFields);
  refill(op, batch);
  return op;
}

void CachedSequences::refill(const Attention& op, const std::vector<Chunk>& batch) {
  std::vector<AttentionSpan> spans;
  std::vector<float> queries;
  const size_t width = width_;
  for (const auto& [sequence, positions] : batch) {
    const Entry& entry = entries_[sequence];
    const int row = queries.size() / width;
    if (positions.empty()) {
      spans.push_back({row, 0, 0, 0});
      queries.resize(queries.size() + width, NAN);
    } else {
      spans.push_back({row, positions.size(), positions.begin, entry.table_offset});
      const int first = positions.begin - entry.sequence.attending().begin;
      append(queries, std::span(entry.queries).subspan(first * width, positions.size() * width));
    }
  }
  device_.upload(spans.data(), op.spans);
  device_.upload(encode_values(rounded(queries, rounding_), op.queries.dtype).data(), op.queries);
  device_.upload(encode_values(std::vector(queries.size(), kUnwritten), op.out.dtype).data(), op.out);
}

std::vector<float> CachedSequences::attend(const std::vector<Chunk>& batch) {
  const Attention op = prepare(batch);
  device_.run(op);
  return read_values(op.out);
}

std::vector<Chunk> in_chunks(const std::vector<Sequence>& sequences, int rows) {
  std::vector<Chunk> batch;
  for (int index = 0; index < std::ssize(sequences); ++index) {
    const Range all = sequences[index].attending();
    for (int first = all.begin; first < all.end; first += rows) {
      batch.push_back({index, {first, std::min(first + rows, all.end)}});
    }
  }
  return batch;
}

}  // namespace baton::test
