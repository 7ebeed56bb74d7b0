#include <utility>

#include "engine/steering/pilot.h"

namespace baton {
namespace {

class EditPilot final : public Pilot {
 public:
  EditPilot(const Request& request, const Parts& parts)
      : parts_(parts), tokens_(request.prompt), keeps_logits_(request.output_logits) {}

  void start(SequenceId first) override { id_ = first; }

  void steer(Progress& progress) override {
    if (!progress.tokens.empty()) {
      tokens_.push_back(progress.tokens.front().token);
      progress.logits = std::exchange(unedited_, {});
    } else if (!progress.logits.empty()) {
      if (keeps_logits_) unedited_ = progress.logits;
      parts_.reply.ask({.tokens = {tokens_}, .logits = std::exchange(progress.logits, {})});
    }
  }

  void resume(std::vector<float> logits) override { parts_.scheduler.give_logits(id_, std::move(logits)); }

 private:
  const Parts parts_;
  SequenceId id_{};
  std::vector<Token> tokens_;  // the prompt, and the output so far
  const bool keeps_logits_;
  std::vector<float> unedited_;  // of the token that is being chosen
};

}  // namespace

std::unique_ptr<Pilot> make_edit_pilot(const Request& request, const Pilot::Parts& parts) {
  return std::make_unique<EditPilot>(request, parts);
}

}  // namespace baton
