// The variables of one scope while it runs.
#pragma once

#include <unordered_map>

#include "engine/text/jinja/syntax.h"

namespace baton::jinja {

class Frame final : public Object, public std::enable_shared_from_this<Frame> {
 public:
  explicit Frame(Frame* outer) : outer_(outer ? outer->shared_from_this() : nullptr) {}

  /// Looks here, then outward. Null if no scope has set the name.
  const Value* find(Symbol name) {
    for (Frame* frame = this; frame; frame = frame->outer_.get()) {
      if (const Value* value = frame->find_here(name)) return value;
    }
    return nullptr;
  }

  void set(Symbol name, Value value) {
    if (Value* slot = find_here(name)) {
      *slot = std::move(value);
    } else if (variables_.size() < kFewVariables) {
      hold(2 * sizeof(variables_[0]));
      variables_.emplace_back(name, std::move(value));
    } else {
      hold(3 * sizeof(variables_[0]));
      further_.emplace(name, std::move(value));
    }
  }

  /// For a macro, which may outlive the scope and be one of its variables.
  Frame& pinned() {
    if (!std::exchange(pinned_, true)) Budget::pin(shared_from_this());
    return *this;
  }

  void release() noexcept override {
    variables_.clear();
    further_.clear();
    outer_.reset();
  }

 private:
  static constexpr size_t kFewVariables = 16;  // a list is quicker for so many, which few scopes pass

  Value* find_here(Symbol name) {
    for (auto& [symbol, value] : variables_) {
      if (symbol == name) return &value;
    }
    if (further_.empty()) return nullptr;
    spend();
    const auto found = further_.find(name);
    return found == further_.end() ? nullptr : &found->second;
  }

  std::shared_ptr<Frame> outer_;
  std::vector<std::pair<Symbol, Value>> variables_;
  std::unordered_map<Symbol, Value> further_;
  bool pinned_ = false;
};

}  // namespace baton::jinja
