#include "worker/loader/fill_parameters.h"

#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <future>
#include <set>

#include "common/errors.h"
#include "kernels/quantized.h"
#include "worker/loader/held_formats.h"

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
  if (!stored.coding && (!stored.dtype || stored.dtype == DType::kInt32)) {
    reject("{}: {} has the type {}; expected BF16, F16 or F32", stored.origin, found.name, stored.type_name);
  }
}

const StoredTensor* find_twin(const Parameter& parameter, const StoredTensor& stored,
                              const StateDict& state) {
  const std::string& name = parameter.source.other_name;
  const StoredTensor* twin = name.empty() || name == stored.name ? nullptr : state.find(name);
  if (twin == nullptr) return nullptr;
  check_fit(parameter, *twin, state);
  if (twin->coding || stored.coding) {
    reject(
        "{} has both {} and {}, one of them quantised, though config.json ties them; set tie_word_embeddings "
        "to false to use both",
        state.origin(), stored_name(state, stored.name), stored_name(state, twin->name));
  }
  return twin;
}

int64_t row_bytes_of(const StoredTensor& stored) { return stored.bytes / stored.shape[0]; }

// What a row's bytes mean.
uint64_t type_hash(const StoredTensor& stored) {
  if (!stored.coding) return static_cast<uint64_t>(*stored.dtype);
  const RowCoding& coding = *stored.coding;
  const int parts[] = {static_cast<int>(coding.format), coding.group_size, coding.coarse_inputs ? 1 : 0};
  return XXH3_64bits_withSeed(coding.scatter.data(), coding.scatter.size() * sizeof(int32_t),
                              XXH3_64bits(parts, sizeof parts));
}

// AutoGPTQ writes a bias of zeros for a layer that has none.
bool is_idle_bias(const StoredTensor& tensor, const StateDict& state) {
  if (!tensor.name.ends_with(".bias") || tensor.shape.size() != 1) return false;
  const StoredTensor* weight = state.find(tensor.name.substr(0, tensor.name.rfind('.')) + ".weight");
  if (weight == nullptr || !weight->coding || weight->shape[0] != tensor.shape[0]) return false;
  std::vector<std::byte> bytes(tensor.bytes);
  state.read(tensor, 0, bytes);
  return std::ranges::count(bytes, std::byte{0}) == tensor.bytes;
}

using Balances = std::map<const PackedMatrix*, std::vector<float>>;

Balances set_balances(const Parameters& parameters, const InputEnergies& energies) {
  Balances balances;
  for (const Parameter& parameter : parameters.all()) {
    const PackedMatrix* matrix = parameter.matrix;
    if (matrix == nullptr || matrix->format == WeightFormat::kExact || is_grouped(matrix->format) ||
        balances.contains(matrix))
      continue;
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
  Filler(Device& device, const StateDict& state, const Balances& balances, const GroupedPlaces& places)
      : device_(device), state_(state), balances_(balances), places_(places) {}

  void fill(const Piece& piece) {
    const Parameter& parameter = *piece.parameter;
    std::span<const std::byte> raw = read(piece, *piece.stored, raw_);
    const size_t row_bytes = raw.size() / piece.rows.size();
    if (piece.twin != nullptr) compare_twin(piece, raw);

    const uint64_t name = XXH3_64bits(parameter.source.name.data(), parameter.source.name.size());
    const uint64_t type = type_hash(*piece.stored);
    for (int row = std::max(piece.rows.begin, parameter.source.first_own_row); row < piece.rows.end; ++row) {
      const uint64_t parts[] = {name, static_cast<uint64_t>(row), type,
                                XXH3_64bits(&raw[(row - piece.rows.begin) * row_bytes], row_bytes)};
      report.digest += XXH3_64bits(parts, sizeof parts);
    }

    const int first = parameter.offset + piece.rows.begin - parameter.source.rows.begin;
    if (parameter.matrix != nullptr && is_grouped(parameter.matrix->format)) {
      const auto& [part, columns, section] = places_.of(parameter);
      device_.pack(regroup_({raw.data(), piece.rows.size(), *parameter.matrix, first, parameter.gate}, part,
                            *columns, section));
    } else if (parameter.matrix != nullptr) {
      if (piece.stored->coding) raw = restored(piece, raw);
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
    const size_t row_bytes = row_bytes_of(stored);
    buffer.resize(std::max(buffer.size(), piece.rows.size() * row_bytes));
    const std::span<std::byte> raw(buffer.data(), piece.rows.size() * row_bytes);
    state_.read(stored, piece.rows.begin * row_bytes, raw);
    report.bytes_read += raw.size();
    return raw;
  }

  std::span<const std::byte> restored(const Piece& piece, std::span<const std::byte> raw) {
    restored_.resize(piece.rows.size() * piece.stored->shape[1]);
    restore_rows(*piece.stored->coding, raw.data(), piece.rows.size(), restored_.data());
    return std::as_bytes(std::span(restored_));
  }

  // Of a tensor's elements, once any codes are restored.
  static DType type_of(const StoredTensor& stored) { return stored.dtype.value_or(DType::kFloat32); }

  // Whole rows are read even so, since the digest is of whole rows.
  std::span<const std::byte> own_columns(const Piece& piece, std::span<const std::byte> raw) {
    const Parameter& parameter = *piece.parameter;
    if (!parameter.source.total_columns) return raw;
    const size_t element = size_of(type_of(*piece.stored)), own_bytes = parameter.matrix->inputs * element;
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
    if (type_of(stored) == wanted) return raw.data();
    const size_t count = raw.size() / size_of(type_of(stored));
    converted_.resize(count * size_of(wanted));
    visit_float_type(type_of(stored), [&]<class From>(From) {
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
  const GroupedPlaces& places_;
  Quantizer quantize_;
  Regrouper regroup_;
  std::vector<float> restored_;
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
    if (parameter.source.rows.empty()) continue;
    const int step = std::max<int64_t>(1, kPieceBytes / row_bytes_of(stored) / kPieceRowUnit) * kPieceRowUnit;
    const Range rows = parameter.source.rows;
    for (int first = rows.begin; first < rows.end; first += step) {
      pieces.push_back({&parameter, &stored, twin, {first, std::min(rows.end, first + step)}});
    }
  }
  const GroupedPlaces places(parameters, state);
  parameters.allocate();
  places.upload_orders(parameters.device());
  const Balances balances = set_balances(parameters, energies);

  std::atomic<size_t> next = 0;
  const auto work = [&] {
    Filler filler(parameters.device(), state, balances, places);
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
    if (!used.contains(&stored) && !is_idle_bias(stored, state))
      report.unused.push_back(stored_name(state, stored.name));
  }
  return report;
}

}  // namespace baton
