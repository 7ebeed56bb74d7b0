#include "worker/process/worker.h"

#include <algorithm>

#include "comm/control_socket.h"
#include "comm/step_codec.h"
#include "common/errors.h"
#include "common/timeline.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// Covers the engine's turn between two steps when it has not queued the second in advance.
constexpr auto kSpin = 200us;

/// Waiting for the engine is no fault, however long it lasts, and a worker dies with its engine.
Deadline idle_deadline() { return Clock::now() + 1h; }

/// Counts each arrival at an exchange as progress. By layers alone, a rank that hangs inside one would tie
/// with those that wait for it. It also puts the exchange in the timeline.
class CountingCollectives final : public Collectives {
 public:
  CountingCollectives(std::unique_ptr<Collectives> inner, Futex& progress)
      : inner_(std::move(inner)), progress_(progress) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  Tensor stage(Device& device, DType dtype, int rows, int cols, Split split) override {
    return inner_->stage(device, dtype, rows, cols, split);
  }
  void all_gather(const Tensor& staged, Split split) override {
    progress_.add(1);
    if (!timeline::enabled() || size() == 1) return inner_->all_gather(staged, split);
    const Clock::time_point began = Clock::now();
    inner_->all_gather(staged, split);
    timeline::span("exchange", began);
  }

 private:
  std::unique_ptr<Collectives> inner_;
  Futex& progress_;
};

void trace_step(const StepRequest& step, Clock::time_point began) {
  size_t rows = 0;
  for (const Run& run : step.runs) rows += run.count + run.drafts.size() + run.guesses;
  timeline::span("step", began, {{"step", step.id}, {"sequences", step.runs.size()}, {"rows", rows}});
}

}  // namespace

Worker::Worker(const RunnerSetup& setup, EngineLine& line, std::unique_ptr<Collectives> ranks,
               const RunnerFactory& make_runner)
    : has_peers_(setup.config.splitwise.enabled()),
      line_(line),
      progress_(line.progress()),
      collectives_(std::make_unique<CountingCollectives>(std::move(ranks), progress_)) {
  progress_.add(1);
  runner_ = make_runner(setup, *collectives_);
}

RunnerProfile Worker::load() {
  runner_->load_model([this] { progress_.add(1); });
  progress_.add(1);
  return runner_->profile_run();
}

PoolDescription Worker::initialize_cache(int blocks, uint64_t epoch,
                                         std::function<void(TransferReport)> report) {
  runner_->initialize_cache(blocks);
  progress_.add(1);
  PoolDescription pool = has_peers_ ? runner_->open_to_peers(epoch, std::move(report)) : PoolDescription{};
  progress_.store(0);
  return pool;
}

std::string Worker::next_message() {
  std::optional<std::string> message;
  while (!message) message = line_.receive(kSpin, idle_deadline());
  progress_.add(1);
  return std::move(*message);
}

void Worker::accept(std::string_view message) {
  if (message.starts_with(kWeightOrderKind)) {
    next_order_ = wire::decode<WeightOrder>(message.substr(1));
  } else {
    next_step_ = decode_message<StepRequest>(message);
  }
}

const StepRequest* Worker::peek_next() {
  if (!next_step_ && !next_order_) {
    const std::optional<std::string> message = line_.receive({}, Clock::now());
    if (!message) return nullptr;
    progress_.add(1);
    accept(*message);
  }
  return next_step_ ? &*next_step_ : nullptr;
}

void Worker::run_step() {
  if (!next_step_ && !next_order_) accept(next_message());
  if (next_order_) {
    return runner_->execute_order(*std::exchange(next_order_, {}), [&line = line_](WeightReport report) {
      report.reason.resize(std::min(report.reason.size(), ControlSocket::kMaxBytes / 2));
      line.report(std::move(report));
    });
  }
  const StepRequest step = *std::exchange(next_step_, {});
  const Clock::time_point began = Clock::now();
  bool masks_due = std::ranges::any_of(step.runs, &Run::masked);
  const auto await_masks = [&] {
    BATON_CHECK(std::exchange(masks_due, false));
    auto masks = decode_message<StepMasks>(next_message());
    BATON_CHECK(masks.step == step.id);
    return masks;
  };
  const auto answer = [this](const ModelRunnerOutput& output) {
    if (collectives_->rank() == 0) line_.answer(encode_message(output));
  };
  const ModelRunnerOutput output = runner_->execute_model(step, {.progress = [this] { progress_.add(1); },
                                                                 .await_masks = await_masks,
                                                                 .peek_next = [this] { return peek_next(); },
                                                                 .send_preview = answer});
  if (masks_due) await_masks();  // every rank gets them, also one that had no use for them
  if (timeline::enabled()) trace_step(step, began);
  answer(output);
  progress_.add(1);
}

}  // namespace baton
