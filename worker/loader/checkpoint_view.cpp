#include "worker/loader/checkpoint_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "common/errors.h"
#include "worker/loader/transposed_reader.h"

namespace baton {
namespace {

constexpr std::string_view kTrunk = "model.", kHead = "lm_head.";
constexpr int64_t kMostExperts = 1 << 16;

/// A tensor of the view, and how it comes from a stored one.
struct Recipe {
  StoredTensor tensor;
  const StoredTensor* stored = nullptr;
  int64_t first_row = 0;  // in the stored tensor, once that is transposed or its experts are laid end to end
  int share = 1, shares = 1;
  bool transposed = false, stacked = false, paired = false;

  int64_t row_bytes() const { return tensor.bytes / tensor.shape[0]; }
};

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

std::string replaced(std::string text, std::string_view part, std::string_view with) {
  if (const size_t at = text.find(part); at != std::string::npos) text.replace(at, part.size(), with);
  return text;
}

std::string dotted(std::string_view layer) { return fmt::format(".{}.", layer); }

class CheckpointView final : public StateDict {
 public:
  CheckpointView(std::shared_ptr<const StateDict> stored, CheckpointLayout layout)
      : stored_(std::move(stored)), layout_(std::move(layout)), columns_(*stored_) {
    for (const std::string_view prefix : {kTrunk, std::string_view(layout_.prefix)}) {
      if (!prefix.empty() && has_stored([&](const std::string& name) { return name.starts_with(prefix); }))
        prefix_ = prefix;
    }
    for (const StoredTensor& tensor : stored_->tensors()) {
      const auto is_named = [&](const std::string& part) { return holds(tensor.name, part); };
      if (std::ranges::none_of(layout_.skipped, is_named)) add_stored(tensor);
    }
    for (const auto& [name, recipe] : recipes_) tensors_.push_back(recipe.tensor);
  }

  std::string origin() const override { return stored_->origin(); }
  std::span<const StoredTensor> tensors() const override { return tensors_; }

  void read(const StoredTensor& tensor, int64_t offset, std::span<std::byte> out) const override {
    BATON_CHECK(offset >= 0 && std::ssize(out) <= tensor.bytes - offset);
    if (out.empty()) return;
    const Recipe& recipe = recipes_.at(tensor.name);
    if (!recipe.transposed && !recipe.paired) {
      const int64_t start = recipe.first_row == 0 ? 0 : recipe.first_row * recipe.row_bytes();
      stored_->read(*recipe.stored, start + offset, out);
      return;
    }
    const int64_t row_bytes = recipe.row_bytes();
    const Range rows{static_cast<int>(offset / row_bytes),
                     static_cast<int>(ceil_div(offset + std::ssize(out), row_bytes))};
    std::vector<std::byte> whole(rows.size() * row_bytes == std::ssize(out) ? 0 : rows.size() * row_bytes);
    std::byte* to = whole.empty() ? out.data() : whole.data();
    recipe.paired ? read_paired(recipe, rows, to) : read_rows(recipe, rows, to);
    if (!whole.empty()) std::memcpy(out.data(), &whole[offset % row_bytes], out.size());
  }

  NameAndShape as_stored(NameAndShape tensor) const override {
    const auto found = recipes_.find(tensor.name);
    if (found == recipes_.end()) return stored_->as_stored({missing_name(tensor.name)});
    const Recipe& recipe = found->second;
    std::vector<int64_t>& shape = tensor.shape;
    if (!shape.empty()) shape[0] = shape[0] * recipe.shares / recipe.share;
    if (recipe.transposed) std::ranges::reverse(shape);
    if (recipe.stacked) shape.insert(shape.begin(), recipe.stored->shape[0]);
    return stored_->as_stored({recipe.stored->name, shape});
  }

 private:
  bool has_stored(const auto& matches) const {
    return std::ranges::any_of(stored_->tensors(), matches, &StoredTensor::name);
  }

  std::string declared_name(std::string name) const {
    if (name.starts_with(prefix_) && !name.starts_with(kHead)) name.replace(0, prefix_.size(), kTrunk);
    for (const auto& [stored, declared] : layout_.renames) name = replaced(name, stored, declared);
    return name;
  }

  // What this file would call a tensor that it lacks.
  std::string missing_name(std::string name) const {
    for (const auto& [layer, parts] : layout_.fused) {
      if (!has_stored([&](const std::string& other) { return holds(other, dotted(layer)); })) continue;
      for (const auto& part : parts) name = replaced(name, dotted(part.layer), dotted(layer));
    }
    for (const auto& [stored, declared] : layout_.renames) name = replaced(name, declared, stored);
    return name.starts_with(kTrunk) ? prefix_ + name.substr(kTrunk.size()) : name;
  }

  void add_stored(const StoredTensor& stored) {
    Recipe recipe{.tensor = stored, .stored = &stored};
    StoredTensor& tensor = recipe.tensor;
    tensor.name = declared_name(stored.name);
    if (layout_.u16_is_bfloat16 && tensor.type_name == "U16") tensor.dtype = DType::kBFloat16;
    if (tensor.shape.size() == 3 && tensor.bytes > 0 &&
        (tensor.name.ends_with(".experts.gate_up_proj") || tensor.name.ends_with(".experts.down_proj"))) {
      add_experts(recipe);
      return;
    }
    if (tensor.name.ends_with("_bias") && tensor.shape.size() == 2 && tensor.shape[0] == 1)
      tensor.shape.erase(tensor.shape.begin());
    recipe.transposed = tensor.shape.size() == 2 && tensor.bytes > 0 && tensor.name.ends_with(".weight") &&
                        tensor.dtype && tensor.dtype != DType::kInt32 &&
                        std::ranges::any_of(layout_.transposed, [&](const auto& start) {
                          return tensor.name.starts_with(start);
                        });
    if (recipe.transposed) std::ranges::reverse(tensor.shape);
    const auto fused = std::ranges::find_if(layout_.fused, [&](const CheckpointLayout::Fused& candidate) {
      return is_output_tensor(tensor, candidate.layer);
    });
    fused == layout_.fused.end() ? add(recipe) : add_parts(recipe, *fused);
  }

  // Whether it has a row for each output of that layer.
  static bool is_output_tensor(const StoredTensor& tensor, std::string_view layer) {
    return !tensor.shape.empty() && tensor.bytes > 0 &&
           (tensor.name.ends_with(dotted(layer) + "weight") || tensor.name.ends_with(dotted(layer) + "bias"));
  }

  void add_experts(const Recipe& stack) {
    const int64_t experts = stack.tensor.shape[0];
    if (experts > kMostExperts) reject_shape(stack, fmt::format("at most {} experts", kMostExperts));
    const size_t last_dot = stack.tensor.name.rfind('.');
    for (int64_t expert = 0; expert < experts; ++expert) {
      Recipe one = stack;
      one.stacked = true;
      one.tensor.name.insert(last_dot, fmt::format(".{}", expert)) += ".weight";
      one.tensor.shape.erase(one.tensor.shape.begin());
      one.tensor.bytes /= experts;
      one.first_row = expert * one.tensor.shape[0];
      is_output_tensor(one.tensor, "down_proj")
          ? add(one)
          : add_parts(one, {"gate_up_proj", {{"gate_proj"}, {"up_proj"}}});
    }
  }

  void add_parts(const Recipe& whole, const CheckpointLayout::Fused& fused) {
    int shares = 0;
    for (const auto& part : fused.parts) shares += part.share;
    if (whole.tensor.shape[0] % shares != 0)
      reject_shape(whole, fmt::format("outputs that divide into {} equal shares", shares));
    for (int64_t first_row = whole.first_row; const auto& [layer, share] : fused.parts) {
      Recipe part = whole;
      part.tensor.name = replaced(whole.tensor.name, dotted(fused.layer), dotted(layer));
      part.tensor.shape[0] = whole.tensor.shape[0] / shares * share;
      part.tensor.bytes = part.tensor.shape[0] * whole.row_bytes();
      part.first_row = first_row;
      part.share = share;
      part.shares = shares;
      first_row += part.tensor.shape[0];
      add(part);
    }
  }

  void add(Recipe recipe) {
    const StoredTensor& tensor = recipe.tensor;
    // One that is not made of whole heads is left for the check of shapes.
    recipe.paired = layout_.paired_head_dim > 0 &&
                    (is_output_tensor(tensor, "q_proj") || is_output_tensor(tensor, "k_proj")) &&
                    tensor.shape[0] % layout_.paired_head_dim == 0;
    const auto [place, added] = recipes_.emplace(tensor.name, recipe);
    if (!added) {
      reject("{} has both {} and {}; expected one of them", origin(), place->second.stored->name,
             recipe.stored->name);
    }
  }

  [[noreturn]] static void reject_shape(const Recipe& recipe, std::string_view expected) {
    reject("{}: {} has the shape [{}]; expected {}", recipe.stored->origin, recipe.stored->name,
           fmt::join(recipe.stored->shape, ", "), expected);
  }

  void read_rows(const Recipe& recipe, Range rows, std::byte* out) const {
    const int64_t first = recipe.first_row + rows.begin, row_bytes = recipe.row_bytes();
    if (recipe.transposed) {
      columns_.read(*recipe.stored, {static_cast<int>(first), static_cast<int>(first + rows.size())}, out);
    } else {
      stored_->read(*recipe.stored, first * row_bytes, {out, static_cast<size_t>(rows.size() * row_bytes)});
    }
  }

  // The first half of a head is its even stored rows, and the second its odd ones. Queries and keys are
  // reordered alike, so their products are the same.
  void read_paired(const Recipe& recipe, Range rows, std::byte* out) const {
    const int head = layout_.paired_head_dim, half = head / 2;
    const int64_t row_bytes = recipe.row_bytes();
    std::vector<std::byte> span;
    while (!rows.empty()) {
      const int in_half = rows.begin % half, count = std::min(rows.size(), half - in_half);
      const int first = rows.begin / head * head + 2 * in_half + rows.begin % head / half;
      span.resize((2 * count - 1) * row_bytes);
      read_rows(recipe, {first, first + 2 * count - 1}, span.data());
      for (int64_t i = 0; i < count; ++i) out = std::copy_n(&span[2 * i * row_bytes], row_bytes, out);
      rows.begin += count;
    }
  }

  std::shared_ptr<const StateDict> stored_;
  CheckpointLayout layout_;
  TransposedReader columns_;
  std::string prefix_;  // what this file has in place of kTrunk
  std::map<std::string, Recipe> recipes_;
  std::vector<StoredTensor> tensors_;
};

}  // namespace

std::unique_ptr<StateDict> view_checkpoint(std::shared_ptr<const StateDict> stored,
                                           const CheckpointLayout& layout) {
  return std::make_unique<CheckpointView>(std::move(stored), layout);
}

}  // namespace baton
