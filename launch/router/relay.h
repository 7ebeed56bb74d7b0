// One request, through all its attempts. Any instance can take it over until the client has had a byte. After
// that it takes a journal that covers those bytes, and an instance that goes on from notes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launch/router/client_reply.h"
#include "launch/router/proxy.h"
#include "launch/router/setbacks.h"

namespace baton::router {

/// Whoever calls a method must hold a reference to the relay.
class Proxy::Relay final : public ReplySink, public std::enable_shared_from_this<Relay> {
 public:
  Relay(Proxy& proxy, ProxiedRequest request, std::shared_ptr<http::Exchange> exchange);

  void start();
  /// Does nothing unless the present attempt is on `instance`.
  void leave(const Instance& instance, Roster::Trouble trouble, const std::string& cause);

  void on_head(ReplyHead head) override;
  void on_body(std::string_view bytes) override;
  void on_end() override;
  void on_failure(const UpstreamFailure& failure) override;

 private:
  enum class Answer {
    kPlain,    // as for a client of its own
    kFrames,   // with notes
    kRefusal,  // to a handover, so it is not for the client
    kOpaque,   // frames for a router before this one
  };

  struct Attempt {
    InstancePtr server, prefill;  // while the request is part of their load
    std::shared_ptr<UpstreamCall> call;
    bool asked = false;  // for frames
    Answer answer = Answer::kPlain;
    int status = 0;
    bool is_stream = false, within_event = false;
    std::string held;
  };

  const PromptKey* prompt() const { return sent_.prompt ? &*sent_.prompt : nullptr; }

  // relay_moves.cpp: where the request goes.
  Placement next_placement() const;
  void attempt(const Placement& placement);
  std::string handover_member() const;
  bool can_move() const { return !client_.begun() || journal_.covers_reply(); }
  Setback blame(Setback setback) const;
  void avoid_address();
  /// If that is not possible, the present attempt is left as it is.
  bool try_elsewhere(Setback setback);
  void lose(Setback setback, const std::string& cause);
  void place_or_wait();
  /// After a 429 from the last instance that there was to ask. False once the time for that is up.
  bool wait_for_room();
  void look_again_after(std::chrono::milliseconds delay);
  void give_up(const http::Error& error);
  void release(InstancePtr& instance) const;
  void end_attempt();
  /// `status` is the client's, or that of a stream's error; 0 if it has hung up.
  void finish(metrics::Value& outcome, int status = 0);

  // relay_answers.cpp: what comes back.
  /// Whether the status says more about the instance than about the request.
  bool another_may_succeed(int status) const;
  void read_plain(std::string_view bytes);
  void read_frames(std::string_view bytes);
  void note_progress();
  void take_refusal();
  void pass_on(std::string_view bytes);
  void complete(int status, std::string_view last_bytes);
  void time_first_byte();

  Proxy& proxy_;
  RouterMetrics& metrics_;
  const ProxiedRequest sent_;
  const Deadline deadline_;
  const int64_t seed_;
  const size_t room_for_notes_;  // with none, the request is never handed over
  ClientReply client_;
  Journal journal_;
  Attempt attempt_;

  std::vector<InstancePtr> tried_;  // since the last token or wait
  Setbacks setbacks_;
  InstancePtr author_;  // of the last token in a frame
  std::optional<http::Error> last_loss_;
  std::optional<Deadline> wait_ends_;
  int attempts_ = 0;
  std::string last_instance_;
  bool accepted_ = false;  // an instance has answered with frames
  bool finished_ = false;
};

}  // namespace baton::router
