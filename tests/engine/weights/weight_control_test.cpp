#include "engine/weights/weight_control.h"

#include <gmock/gmock.h>

#include <list>
#include <random>

#include "engine/recovery/replaceable_executor.h"
#include "tests/engine/scripted_executor.h"
#include "tests/support/paths.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using namespace std::chrono_literals;
using Kind = WeightOrder::Kind;
using Status = WeightOutcome::Status;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kBlocks = 64;

/// What becomes of an order. With kWorkersLost the workers die of it.
using Fate = std::function<Status(int replica, const WeightOrder&)>;

/// Weights are a number, which is the name of their folder, and the only token that they give.
Token number_of(const CheckpointCopy& copy) {
  return std::stoi(std::filesystem::path(copy.origin).parent_path().filename());
}

/// Scripted workers whose KV is wrong from each change on, and which must have weights for each step.
class ChangingWorkers final : public Executor {
 public:
  ChangingWorkers(const Config& config, std::function<Status(const WeightOrder&)> fate)
      : fate_(std::move(fate)),
        steps_([this](const test::ScriptedSequence&) { return weights_; }, {.blocks = kBlocks}),
        info_(steps_.info()) {
    load(config.load.copy);
  }

  const WorkerInfo& info() const override { return info_; }
  void submit(const StepRequest& step) override {
    EXPECT_TRUE(weights_ && cache_);
    steps_.submit(step);
  }
  void submit_masks(const StepMasks& masks) override { steps_.submit_masks(masks); }
  std::variant<ModelRunnerOutput, WorkerFailure> collect() override { return steps_.collect(); }
  bool await_output(Deadline deadline) override { return steps_.await_output(deadline); }
  void wake() override { steps_.wake(); }
  std::optional<WorkerFailure> failure() const override { return steps_.failure(); }

  void order_weights(const WeightOrder& order, const std::function<void()>& wake) override {
    status_ = fate_(order);
    if (status_ == Status::kWorkersLost) steps_.fail("they died of an order");
    if (order.kind == Kind::kSwitch || order.kind == Kind::kDropWeights) weights_.reset();
    if (status_ == Status::kDone && order.kind == Kind::kSwitch) load(order.checkpoint);
    if (order.kind == Kind::kDropCache || order.kind == Kind::kRestoreCache) {
      cache_ = order.kind == Kind::kRestoreCache;
      spoil_cache();
    }
    wake();
  }

  std::optional<WeightOutcome> poll_weights() override {
    if (failure()) return std::nullopt;
    return WeightOutcome{status_, "so it was scripted", info_.numerics_id, info_.weights_digest};
  }

 private:
  void load(const CheckpointCopy& copy) {
    EXPECT_TRUE(std::filesystem::exists(copy.weights));
    info_.weights_digest = weights_.emplace(number_of(copy));
    info_.numerics_id = fmt::format("id {}", info_.weights_digest);
    spoil_cache();
  }

  void spoil_cache() {
    for (int block = 0; block < kBlocks; ++block) std::ranges::fill(steps_.slots(BlockId{block}), 0);
  }

  const std::function<Status(const WeightOrder&)> fate_;
  std::optional<Token> weights_;
  bool cache_ = true;
  test::ScriptedExecutor steps_;
  WorkerInfo info_;
  Status status_ = Status::kDone;
};

struct Answer {
  std::vector<Token> tokens;
  std::vector<VersionStart> versions;
  std::string error;
};

/// Two replicas, which start on the weights 10.
class WeightControlTest : public testing::Test {
 protected:
  WeightControlTest() {
    Config config{.model = {.max_model_len = 512}, .load = {.dynamic = true}, .device = {.device = "cuda"}};
    KeptCheckpoint first = KeptCheckpoint::at_start(config.load, folder(10));
    config.load.copy = first.paths();
    const auto model = std::make_shared<ServedModel>(
        ServedModel{.names = {"tiny"},
                    .spec = {.vocab_size = 320},
                    .max_model_len = 512,
                    .tokenizer = Tokenizer::from_folder(test::fixture("models/llama"))});
    for (int replica = 0; replica < 2; ++replica) {
      const StartWorkers start = [this, replica](const Config& now, const std::stop_token&) {
        return std::make_unique<ChangingWorkers>(now, [this, replica](const WeightOrder& order) {
          const std::lock_guard lock(mutex_);
          if (replica == 0) orders_.push_back(order.kind);
          return order.kind == Kind::kStage && order.check_only ? Status::kNoRoom : fate_(replica, order);
        });
      };
      engines_.emplace_back(config, model, start_replaceable_executor(config, start));
    }
    control_.emplace(std::vector{&engines_.front(), &engines_.back()}, config, folder(10), std::move(first));
  }

  std::filesystem::path folder(int number) const {
    const std::string name = std::to_string(number);
    scratch_.write(name + "/config.json", read_text_file(test::fixture("models/llama/config.json")));
    return scratch_.write(name + "/model.safetensors", std::string("\2\0\0\0\0\0\0\0{}", 10)).parent_path();
  }

  UpdateResult update(int number, UpdateMode mode = UpdateMode::kDrain) {
    return control_->update({FolderSource{folder(number)}, std::to_string(number), mode});
  }

  std::future<Answer> ask(int replica, int tokens = 3) {
    const auto promise = std::make_shared<std::promise<Answer>>();
    const UpdateCallback join = [promise, answer = Answer()](const RequestUpdate& update) mutable {
      for (const ChoiceUpdate& choice : update.choices) {
        for (const ScoredToken& scored : choice.tokens) answer.tokens.push_back(scored.token);
      }
      answer.versions.insert(answer.versions.end(), update.versions.begin(), update.versions.end());
      answer.error = update.error;
      if (update.last) promise->set_value(answer);
    };
    (replica == 0 ? engines_.front() : engines_.back())
        .submit({.prompt = std::vector<Token>(40, 5), .max_tokens = tokens}, join);
    return promise->get_future();
  }

  void expect_serving(Token weights) {
    for (const int replica : {0, 1})
      EXPECT_THAT(ask(replica).get().tokens, ElementsAre(weights, weights, weights));
    for (const Engine& engine : engines_) EXPECT_EQ(engine.numerics_id(), fmt::format("id {}", weights));
  }

  /// Each of the next `times` orders of that kind to the second replica.
  void doom(Kind kind, Status status, int times = 1) {
    const std::lock_guard lock(mutex_);
    fate_ = [=](int replica, const WeightOrder& order) mutable {
      return replica == 1 && order.kind == kind && times-- > 0 ? status : Status::kDone;
    };
  }

  const test::ScratchFolder scratch_;
  std::mutex mutex_;
  Fate fate_ = [](int, const WeightOrder&) { return Status::kDone; };
  std::vector<Kind> orders_;  // to the first replica
  std::list<Engine> engines_;
  std::optional<WeightControl> control_;
};

TEST_F(WeightControlTest, ARequestThatCameBeforeADrainEndsOnTheOldWeights) {
  std::future<Answer> before = ask(1, 400);
  EXPECT_FALSE(update(11).in_place);
  EXPECT_EQ(before.get().tokens, std::vector<Token>(400, 10));
  EXPECT_THAT(orders_, ElementsAre(Kind::kStage, Kind::kSwitch));
  expect_serving(11);
}

TEST_F(WeightControlTest, OneReplicasRefusalStopsAll) {
  doom(Kind::kStage, Status::kRefused);
  EXPECT_THAT(test::rejection([&] { update(11); }), HasSubstr("so it was scripted"));
  EXPECT_THAT(orders_, ElementsAre(Kind::kStage, Kind::kDiscard));
  expect_serving(10);
}

TEST_F(WeightControlTest, WhereOneHasNoRoomAllLoadInPlace) {
  doom(Kind::kStage, Status::kNoRoom);
  EXPECT_TRUE(update(11).in_place);
  EXPECT_THAT(orders_, ElementsAre(Kind::kStage, Kind::kDiscard, Kind::kSwitch));
  expect_serving(11);
}

TEST_F(WeightControlTest, ASwitchThatFailsAtOneIsUndoneAtAll) {
  update(11);
  doom(Kind::kSwitch, Status::kRefused);
  EXPECT_THROW(update(12), InputError);
  EXPECT_EQ(control_->status().version.name, "11");
  expect_serving(11);
}

TEST_F(WeightControlTest, IfItCannotBeUndoneTheServerSleepsUntilAWakeup) {
  doom(Kind::kSwitch, Status::kNoRoom, 2);
  EXPECT_THROW(update(11), ControlError);
  EXPECT_TRUE(control_->status().standing.asleep.weights);
  std::future<Answer> held = ask(1);
  control_->wake({.weights = true});
  EXPECT_THAT(held.get().tokens, ElementsAre(10, 10, 10));
  expect_serving(10);
}

TEST_F(WeightControlTest, ASwitchThatFailsDuringASleepLeavesTheOldWeightsTheirName) {
  update(11);
  control_->sleep({.weights = true});
  doom(Kind::kSwitch, Status::kNoRoom);
  EXPECT_THROW(update(12), ControlError);
  EXPECT_EQ(control_->status().version.name, "11");
  control_->wake({.weights = true});
  EXPECT_THAT(ask(0).get().versions, ElementsAre(VersionStart{0, 0, "11", "id 11"}));
  expect_serving(11);
}

TEST_F(WeightControlTest, AnUpdateOutlivesOneLossOfWorkersButNotTwo) {
  doom(Kind::kStage, Status::kWorkersLost);
  EXPECT_TRUE(update(11).in_place);
  expect_serving(11);
  doom(Kind::kSwitch, Status::kWorkersLost, 2);
  EXPECT_THROW(update(12), ControlError);
  expect_serving(11);
}

TEST_F(WeightControlTest, AfterCloseCallsFail) {
  control_->close();
  EXPECT_ANY_THROW(update(11));
  expect_serving(10);
}

TEST_F(WeightControlTest, WhateverIsDoneEachTokenIsOfTheVersionThatItsReplyGives) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  const auto any = [&](int count) { return static_cast<int>(random() % count); };
  update(10);
  std::vector<std::future<Answer>> answers;
  for (int turn = 0; turn < 120; ++turn) {
    if (!control_->status().standing.pause) answers.push_back(ask(any(2), 1 + any(300)));
    const Tags tags{.weights = any(2) == 0, .kv_cache = any(2) == 0};
    switch (any(6)) {
      case 0: control_->pause(static_cast<PauseMode>(any(3))); break;
      case 1: control_->sleep(tags, PauseMode::kKeep); break;
      case 2: control_->wake({.weights = true, .kv_cache = true}); break;
      case 3: control_->wake(tags); break;
      default: update(11 + turn, any(3) == 0 ? UpdateMode::kDrain : UpdateMode::kRestart);
    }
  }
  control_->wake({.weights = true, .kv_cache = true});
  for (std::future<Answer>& pending : answers) {
    const Answer answer = pending.get();
    EXPECT_EQ(answer.error, "");
    std::vector<Token> promised(answer.tokens.size());
    for (const VersionStart& start : answer.versions)
      std::fill(promised.begin() + start.first_token, promised.end(), std::stoi(start.version));
    EXPECT_EQ(answer.tokens, promised);
  }
  for (const Engine& engine : engines_)
    EXPECT_THAT(engine.metrics(), HasSubstr("baton:worker_replacements_total 0.0\n"));
}

}  // namespace
}  // namespace baton
