#include "worker/loader/fill_parameters.h"

#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <future>
#include <set>

#include "common/errors.h"
#include "kernels/quantized.h"

namespace baton {
namespace {

// A piece is read, hashed and packed while it is still in the core's own cache.
constexpr int64_t kPieceBytes = 128 << 10;
constexpr int kPieceRowUnit = 16;
// Threads take runs of pieces, so that they seldom touch the same huge page first.
constexpr size_t kPiecesPerTurn = 64;

struct Piece {
  const Parameter* parameter;
  const StoredTensor* stored;
  const StoredTensor* twin;  // the same tensor under its other name, if the checkpoint has both
  Range rows;
};

std::string stored_name(const StateDict& state, const std::string& name) {
  return state.as_stored({name}).name;
}

void check_fit(const Parameter& parameter, const StoredTensor& stored, const StateDict& state) {
  const NameAndShape found = state.as_stored({stored.name, stored.shape});
  const std::vector<int64_t> shape = parameter.stored_shape();
  if (stored.shape != shape) {
    reject("{}: {} has the shape [{}], but config.json implies [{}]", stored.origin, found.name,
           fmt::join(found.shape, ", "), fmt::join(state.as_stored({stored.name, shape}).shape, ", "));
  }
  if (!stored.dtype || stored.dtype == DType::kInt32) {
    reject("{}: {} has the type {}; expected BF16, F16 or F32", stored.origin, found.name, stored.type_name);
  }
}

const StoredTensor* find_twin(const Parameter& parameter, const StoredTensor& stored,
                              const StateDict& state) {
  const std::string& name = parameter.source.other_name;
  const StoredTensor* twin = name.empty() || name == stored.name ? nullptr : state.find(name);
  if (twin != nullptr) check_fit(parameter, *twin, state);
  return twin;
}

using Balances = std::map<const PackedMatrix*, std::vector<float>>;

Balances set_balances(const Parameters& parameters, const InputEnergies& energies) {
  Balances balances;
  for (const Parameter& parameter : parameters.all()) {
    const PackedMatrix* matrix = parameter.matrix;
    if (matrix == nullptr || matrix->format == WeightFormat::kExact || balances.contains(matrix)) continue;
    const auto energy = energies.find(matrix->data);
    balances[matrix] =
        energy == energies.end() ? make_balance(*matrix) : make_balance(*matrix, energy->second);
    parameters.device().upload(balances[matrix].data(), balance_of(parameters.device(), *matrix));
  }
  return balances;
}

// One thread's staging memory and its part of the report.
class Filler {
 public:
  Filler(Device& device, const StateDict& state, const Balances& balances)
      : device_(device), state_(state), balances_(balances) {}

  void fill(const Piece& piece) {
    const Parameter& parameter = *piece.parameter;
    const std::span<const std::byte> raw = read(piece, *piece.stored, raw_);
    const size_t row_bytes = raw.size() / piece.rows.size();
    if (piece.twin != nullptr) compare_twin(piece, raw);

    const uint64_t name = XXH3_64bits(parameter.source.name.data(), parameter.source.name.size());
    for (int row = std::max(piece.rows.begin, parameter.source.first_own_row); row < piece.rows.end; ++row) {
      const uint64_t parts[] = {name, static_cast<uint64_t>(row), static_cast<uint64_t>(*piece.stored->dtype),
                                XXH3_64bits(&raw[(row - piece.rows.begin) * row_bytes], row_bytes)};
      report.digest += XXH3_64bits(parts, sizeof parts);
    }

    const int first = parameter.offset + piece.rows.begin - parameter.source.rows.begin;
    if (parameter.matrix != nullptr) {
      const PackRows rows{converted(*piece.stored, own_columns(piece, raw), parameter.matrix->dtype),
                          piece.rows.size(), *parameter.matrix, first, parameter.gate};
      device_.pack(rows.matrix.format == WeightFormat::kExact
                       ? rows
                       : quantize_(rows, balances_.at(parameter.matrix)));
    } else {
      device_.upload(converted(*piece.stored, raw, DType::kFloat32),
                     parameter.vector->slice_cols({first, first + piece.rows.size()}));
    }
  }

  FillReport report;

 private:
  std::span<const std::byte> read(const Piece& piece, const StoredTensor& stored,
                                  std::vector<std::byte>& buffer) {
    const size_t row_bytes = piece.parameter->stored_width() * size_of(*stored.dtype);
    buffer.resize(std::max(buffer.size(), piece.rows.size() * row_bytes));
    const std::span<std::byte> raw(buffer.data(), piece.rows.size() * row_bytes);
    state_.read(stored, piece.rows.begin * row_bytes, raw);
    report.bytes_read += raw.size();
    return raw;
  }

  // Whole rows are read even so, since the digest is of whole rows.
  std::span<const std::byte> own_columns(const Piece& piece, std::span<const std::byte> raw) {
    const Parameter& parameter = *piece.parameter;
    if (!parameter.source.total_columns) return raw;
    const size_t element = size_of(*piece.stored->dtype), own_bytes = parameter.matrix->inputs * element;
    columns_.resize(piece.rows.size() * own_bytes);
    for (int64_t row = 0; row < piece.rows.size(); ++row) {
      const size_t first = row * parameter.stored_width() + parameter.source.first_column;
      std::memcpy(&columns_[row * own_bytes], &raw[first * element], own_bytes);
    }
    return columns_;
  }

  // Where they differ, transformers 5 uses both, and vLLM only the embedding. Neither is safe to guess.
  void compare_twin(const Piece& piece, std::span<const std::byte> raw) {
    const std::byte* twin = converted(*piece.twin, read(piece, *piece.twin, twin_), *piece.stored->dtype);
    if (std::memcmp(twin, raw.data(), raw.size()) == 0) return;
    reject(
        "{}: {} differs from {}, though config.json ties them; set tie_word_embeddings to false to use both",
        piece.twin->origin, piece.twin->name, stored_name(state_, piece.stored->name));
  }

  const std::byte* converted(const StoredTensor& stored, std::span<const std::byte> raw, DType wanted) {
    if (stored.dtype == wanted) return raw.data();
    const size_t count = raw.size() / size_of(*stored.dtype);
    converted_.resize(count * size_of(wanted));
    visit_float_type(*stored.dtype, [&]<class From>(From) {
      visit_float_type(wanted, [&]<class To>(To) {
        const auto* from = reinterpret_cast<const From*>(raw.data());
        auto* to = reinterpret_cast<To*>(converted_.data());
        for (size_t i = 0; i < count; ++i) {
          const float value = widen(from[i]);
          to[i] = narrow<To>(value);
          if (std::is_same_v<To, Float16> && std::abs(value) >= 65520 && std::isfinite(value)) {
            reject("{} holds {}, which is too large for --dtype float16", stored_name(state_, stored.name),
                   value);
          }
        }
      });
    });
    return converted_.data();
  }

  Device& device_;
  const StateDict& state_;
  const Balances& balances_;
  Quantizer quantize_;
  std::vector<std::byte> raw_, twin_, columns_, converted_;
};

}  // namespace

const StoredTensor& find_source(const Parameter& parameter, const StateDict& state) {
  const Slice& slice = parameter.source;
  const StoredTensor* stored = state.find(slice.name);
  if (stored == nullptr && !slice.other_name.empty()) stored = state.find(slice.other_name);
  if (stored == nullptr) reject("{} has no tensor {}", state.origin(), stored_name(state, slice.name));
  check_fit(parameter, *stored, state);
  return *stored;
}

FillReport fill_parameters(Parameters& parameters, const StateDict& state, int threads,
                           const std::function<void()>& progress, const InputEnergies& energies) {
  std::vector<Piece> pieces;
  std::set<const StoredTensor*> used;
  for (const Parameter& parameter : parameters.all()) {
    const StoredTensor& stored = find_source(parameter, state);
    const StoredTensor* twin = find_twin(parameter, stored, state);
    used.insert({&stored, twin});
    const int64_t row_bytes = parameter.stored_width() * size_of(*stored.dtype);
    const int step = std::max<int64_t>(1, kPieceBytes / row_bytes / kPieceRowUnit) * kPieceRowUnit;
    const Range rows = parameter.source.rows;
    for (int first = rows.begin; first < rows.end; first += step) {
      pieces.push_back({&parameter, &stored, twin, {first, std::min(rows.end, first + step)}});
    }
  }
  parameters.allocate();
  const Balances balances = set_balances(parameters, energies);

  std::atomic<size_t> next = 0;
  const auto work = [&] {
    Filler filler(parameters.device(), state, balances);
    for (size_t first = 0; (first = next.fetch_add(kPiecesPerTurn)) < pieces.size();) {
      for (size_t i = first; i < std::min(pieces.size(), first + kPiecesPerTurn); ++i) filler.fill(pieces[i]);
      if (progress) progress();
    }
    return filler.report;
  };
  std::vector<std::future<FillReport>> others;
  for (int thread = 1; thread < threads; ++thread) others.push_back(std::async(std::launch::async, work));
  FillReport report = work();
  for (auto& other : others) {
    const FillReport part = other.get();
    report.digest += part.digest;
    report.bytes_read += part.bytes_read;
  }
  for (const StoredTensor& stored : state.tensors()) {
    if (!used.contains(&stored)) report.unused.push_back(stored_name(state, stored.name));
  }
  return report;
}

}  // namespace baton
