#include "engine/text/utf8_assembler.h"

#include <utility>

#include "common/utf8.h"

namespace baton {

Draft Utf8Assembler::push(std::string_view bytes) {
  Draft draft = end_run();
  partial_ += bytes;
  std::string_view rest = partial_;
  while (!rest.empty()) {
    const Utf8Prefix next = utf8_prefix(rest);
    if (next.status == Utf8Prefix::kCutOff) break;
    if (next.status == Utf8Prefix::kValid) {
      draft.text += rest.substr(0, next.length);
    } else {
      replace(next.length, draft.text);
    }
    rest.remove_prefix(next.length);
  }
  partial_.erase(0, partial_.size() - rest.size());
  return draft;
}

Draft Utf8Assembler::push_fallback_byte(char byte) {
  if (run_spoilt_) return {.text = std::string(kReplacementCharacter)};
  ++run_bytes_;
  partial_ += byte;
  switch (utf8_prefix(partial_).status) {
    case Utf8Prefix::kValid: return {.text = std::exchange(partial_, {}), .settles = false};
    case Utf8Prefix::kCutOff: return {.settles = false};
    default: return spoil_run();
  }
}

Draft Utf8Assembler::finish() {
  Draft draft = end_run();
  if (!partial_.empty()) replace(std::exchange(partial_, {}).size(), draft.text);
  return draft;
}

void Utf8Assembler::replace(size_t bytes, std::string& text) const {
  for (size_t left = replaces_each_byte_ ? bytes : 1; left > 0; --left) text += kReplacementCharacter;
}

Draft Utf8Assembler::spoil_run() {
  Draft draft{.revokes = true};
  for (; run_bytes_ > 0; --run_bytes_) draft.text += kReplacementCharacter;
  partial_.clear();
  run_spoilt_ = true;
  return draft;
}

Draft Utf8Assembler::end_run() {
  Draft draft = run_bytes_ > 0 && !partial_.empty() ? spoil_run() : Draft{};
  run_bytes_ = 0;
  run_spoilt_ = false;
  return draft;
}

}  // namespace baton
