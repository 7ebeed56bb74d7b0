#include "launch/router/journal.h"

#include <algorithm>
#include <charconv>

#include "common/errors.h"
#include "engine/http/transport/handover_wire.h"

namespace baton::router {
namespace {

namespace wire = http::handover;

constexpr size_t kMaxHeadBytes = 48;

std::string_view take(std::string_view& bytes, size_t& wanted) {
  const std::string_view taken = bytes.substr(0, wanted);
  bytes.remove_prefix(taken.size());
  wanted -= taken.size();
  return taken;
}

/// `text` ends with a newline.
template <class Number>
void read_number(std::string_view& text, char separator, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != separator) reject("a frame does not begin with three numbers");
  text.remove_prefix(end + 1 - text.data());
}

}  // namespace

Journal::Reading Journal::read(std::string_view bytes) {
  Reading reading;
  try {
    while (!bytes.empty() && reading.status == wire::kMore && (frame_ || read_head(bytes))) {
      Frame& frame = frame_.value();
      const std::string_view notes = take(bytes, frame.notes_left);
      if (frame.noted) frame.notes += notes;
      (frame.held ? frame.reply : reading.reply) += take(bytes, frame.reply_left);
      if (frame.notes_left == 0 && frame.reply_left == 0) commit(reading);
    }
  } catch (const InputError& error) {
    reading.status = wire::kFailed;
    reading.cause = error.what();
  }
  return reading;
}

bool Journal::read_head(std::string_view& bytes) {
  size_t length = std::min(bytes.find('\n'), kMaxHeadBytes) + 1;
  head_ += take(bytes, length);
  if (head_.size() > kMaxHeadBytes) reject("a frame's first line is too long");
  if (!head_.ends_with('\n')) return false;

  Frame frame;
  std::string_view line = head_;
  read_number(line, ' ', frame.status);
  read_number(line, ' ', frame.notes_left);
  read_number(line, '\n', frame.reply_left);
  head_.clear();
  const bool small = frame.reply_left <= kSmallReplyBytes;
  const bool is_error = frame.status >= 400 && frame.status < 600 && small;
  if (frame.status != wire::kMore && frame.status != 200 && !is_error)
    reject("a frame has the status {} and {} bytes", frame.status, frame.reply_left);
  frame.noted = !skipped_ && frame.notes_left < room_ - notes_.size() && charge(frame.notes_left + 1);
  frame.held = small || (frame.reply_left <= kMaxHeldBytes && charge(frame.reply_left));
  frame_ = std::move(frame);
  return true;
}

void Journal::commit(Reading& reading) {
  const Frame& frame = frame_.value();
  reading.status = frame.status;
  if (frame.status == wire::kMore) {
    reading.advanced = true;
    skipped_ = !frame.noted;
    if (!frame.notes.empty()) (notes_ += notes_.empty() ? "" : ",") += frame.notes;
  }
  const bool moves_on = frame.status == wire::kFailed || frame.status == wire::kLeaving;
  (moves_on ? reading.cause : reading.reply) += frame.reply;
  drop_frame();
}

void Journal::restart() {
  skipped_ = false;
  head_.clear();
  drop_frame();
}

void Journal::clear() {
  std::string().swap(notes_);
  restart();
}

bool Journal::charge(size_t bytes) {
  if (!budget_.take(bytes)) return false;
  charged_ += bytes;
  return true;
}

void Journal::drop_frame() {
  frame_.reset();
  budget_.give_back(charged_ - notes_.size());
  charged_ = notes_.size();
}

}  // namespace baton::router
