// What the router keeps of one request so that another instance can carry it on: the notes in the frames of
// engine/http/transport/handover_wire.h. It does not look inside them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace baton::router {

/// Memory that all open requests share.
class Budget {
 public:
  explicit Budget(size_t limit) : limit_(limit) {}

  /// All or nothing.
  bool take(size_t bytes) {
    if (bytes > limit_ - used_) return false;
    used_ += bytes;
    return true;
  }
  void give_back(size_t bytes) { used_ -= bytes; }
  size_t used() const { return used_; }

 private:
  const size_t limit_;
  size_t used_ = 0;
};

/// A frame counts only when it is whole. Then its notes are kept and its reply is passed on, so the two agree
/// wherever an instance breaks off. Past a limit the reply still passes, and `covers_reply` turns false.
class Journal {
 public:
  /// Of one frame's reply. Up to the first limit, it is held without regard to the budget.
  static constexpr size_t kSmallReplyBytes = size_t{64} << 10, kMaxHeldBytes = size_t{16} << 20;

  struct Reading {
    std::string reply;      // for the client
    bool advanced = false;  // a frame has said that there are new tokens
    int status = 0;         // not 0: the last frame has come
    std::string cause;      // why another instance should go on, if the status says so
  };

  /// `room` is for the notes. Only `clear` gives all back to the budget.
  Journal(size_t room, Budget& budget) : room_(room), budget_(budget) {}

  /// Takes the next bytes of an instance's answer. What is no frame reads as one that says it has failed.
  Reading read(std::string_view bytes);
  /// Prepares for an instance that is given `notes`.
  void restart();
  void clear();

  /// With commas between them.
  std::string_view notes() const { return notes_; }
  /// Whether the notes describe just what has been read as `reply`.
  bool covers_reply() const { return !notes_.empty() && !skipped_ && !within_reply(); }
  /// Whether part of a frame may have been passed on.
  bool within_reply() const { return frame_ && !frame_->held; }

 private:
  struct Frame {
    int status = 0;
    size_t notes_left = 0, reply_left = 0;
    bool noted = false, held = false;
    std::string notes, reply;
  };

  bool read_head(std::string_view& bytes);
  void commit(Reading& reading);
  bool charge(size_t bytes);
  void drop_frame();

  const size_t room_;
  Budget& budget_;
  size_t charged_ = 0;
  std::string notes_;
  bool skipped_ = false;  // the notes of a frame
  std::string head_;
  std::optional<Frame> frame_;
};

}  // namespace baton::router
