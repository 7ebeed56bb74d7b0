#include "worker/loader/held_formats.h"

#include <algorithm>
#include <span>

#include "common/errors.h"
#include "worker/loader/fill_parameters.h"

namespace baton {
namespace {

using Run = std::span<const Parameter>;

/// The runs of adjacent parameters of matrices for which `key` is equal.
std::vector<Run> runs_of(Run parameters, const auto& key) {
  std::vector<Run> runs;
  for (auto first = parameters.begin(), last = first; first != parameters.end(); first = last) {
    last = std::find_if(first, parameters.end(),
                        [&](const Parameter& other) { return key(other) != key(*first); });
    if (first->matrix != nullptr) runs.emplace_back(first, last);
  }
  return runs;
}

const PackedMatrix* own_matrix(const Parameter& parameter) { return parameter.matrix; }
const PackedMatrix* family(const Parameter& parameter) {
  return parameter.first_alike != nullptr ? parameter.first_alike : parameter.matrix;
}

std::vector<CodedPart> parts_of(Run matrix, const StateDict& state) {
  std::vector<CodedPart> parts;
  for (const Parameter& parameter : matrix) {
    const int first = parameter.source.first_column;
    parts.push_back({find_source(parameter, state).coding.get(), {first, first + parameter.matrix->inputs}});
  }
  return parts;
}

bool is_coded(const CodedPart& part) { return part.coding != nullptr; }

std::string name_of(Run matrix, const StateDict& state) {
  return state.as_stored({matrix[0].source.name}).name;
}

}  // namespace

std::vector<std::string> adopt_formats(Parameters& parameters, const StateDict& state) {
  std::vector<std::string> restored, widened;
  for (const Run alike : runs_of(parameters.all(), family)) {
    const std::vector<Run> matrices = runs_of(alike, own_matrix);
    std::vector<std::vector<CodedPart>> parts;
    size_t coded = 0;
    for (const Run matrix : matrices)
      coded += std::ranges::count_if(parts.emplace_back(parts_of(matrix, state)), is_coded);
    if (coded == 0) continue;
    const MatrixUse use = alike[0].use;
    const bool may_stay =
        coded == alike.size() && (use == MatrixUse::kProduct || use == MatrixUse::kTolerant);
    const auto chosen = may_stay ? choose_format(parts) : std::nullopt;
    if (!chosen) {
      if (use != MatrixUse::kFloat32) restored.push_back(name_of(alike, state));
      continue;
    }
    const auto& [format, grouping] = *chosen;
    if (grouping.columns >= 2 * round_up(alike[0].matrix->inputs, kGroupUnit))
      widened.push_back(name_of(alike, state));
    for (const Run matrix : matrices) parameters.set_format(*matrix[0].matrix, format, grouping);
  }
  std::vector<std::string> warnings;
  if (!restored.empty()) {
    warnings.push_back(
        fmt::format("{} quantised matrices, such as that of {}, are expanded and rounded to {}: each is a "
                    "table, or is computed together with a layer that is not quantised alike",
                    restored.size(), restored[0], name_of(parameters.dtype())));
  }
  if (!widened.empty()) {
    warnings.push_back(
        fmt::format("{} quantised matrices, such as that of {}, take twice their memory or more: their "
                    "groups are small, or layers that are computed together order their inputs differently",
                    widened.size(), widened[0]));
  }
  return warnings;
}

GroupedPlaces::GroupedPlaces(const Parameters& parameters, const StateDict& state) {
  for (const Run run : runs_of(parameters.all(), own_matrix)) {
    const PackedMatrix& matrix = *run[0].matrix;
    if (!is_grouped(matrix.format) || matrix.outputs == 0) continue;
    const std::vector<CodedPart> parts = parts_of(run, state);
    std::optional<Columns> columns;
    if (std::ranges::all_of(parts, is_coded)) columns = place_parts(parts, matrix.format, matrix.grouping);
    if (!columns)
      reject("{}: {} is not quantised as the weights that it replaces are", state.origin(),
             name_of(run, state));
    const Columns& kept = columns_[&matrix] = std::move(*columns);
    for (size_t i = 0; i < run.size(); ++i) places_[&run[i]] = {parts[i], &kept, kept.sections[i]};
  }
}

void GroupedPlaces::upload_orders(Device& device) const {
  for (const auto& [matrix, columns] : columns_) {
    if (matrix->grouping.ordered) device.upload(columns.order.data(), order_of(device, *matrix));
  }
}

}  // namespace baton
