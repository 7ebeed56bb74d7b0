// What steers a request whose tokens are not the workers' alone to choose: its caller, or a beam search.
#pragma once

#include <memory>
#include <vector>

#include "engine/reply.h"
#include "engine/scheduler/scheduler.h"

namespace baton {

/// It answers the request's parked sequences, and tells the reply. If it cannot, it fails the reply.
class Pilot {
 public:
  /// The scheduler and the reply must outlive the pilot.
  struct Parts {
    Scheduler& scheduler;
    Reply& reply;
    int vocabulary = 0;          // the logits in a row
    int sampled_vocabulary = 0;  // the ids that may be chosen
  };

  virtual ~Pilot() = default;

  /// The request's first sequence. Comes before any other call.
  virtual void start(SequenceId first) = 0;
  /// Takes what is meant for it out of `progress`, and puts in what the reply needs.
  virtual void steer(Progress& progress) = 0;
  /// Takes the caller's answer to a LogitsToEdit, which has been checked.
  virtual void resume(std::vector<float> logits) = 0;
  /// Gives the reply what there is, before it is aborted.
  virtual void abort() {}
  /// The tokens that it has chosen itself, for each beam.
  virtual int rounds() const { return 0; }
};

/// For Request::edit_logits, with one choice.
std::unique_ptr<Pilot> make_edit_pilot(const Request& request, const Pilot::Parts& parts);
/// For Request::beams, with edits or without.
std::unique_ptr<Pilot> make_beam_pilot(const Request& request, Lengths lengths, const Pilot::Parts& parts);

}  // namespace baton
