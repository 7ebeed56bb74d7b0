// Guides around reasoning, and masks that are slow, on worker processes with a real model.
#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <latch>

#include "engine/executor/process_executor.h"
#include "engine/guidance/guide.h"
#include "engine/guidance/guide_maker.h"
#include "tests/engine/scripted_engine.h"
#include "tests/support/paths.h"

namespace baton::test {
namespace {

using testing::HasSubstr;
using testing::MatchesRegex;

constexpr Token kSpecialOpen = 0, kSpecialClose = 1, kEos = 2;

/// Calls `before` ahead of each mask.
class DelayedGrammar final : public Grammar {
 public:
  DelayedGrammar(std::shared_ptr<const Grammar> inner, std::function<void()> before)
      : inner_(std::move(inner)), before_(std::move(before)) {}

  std::unique_ptr<Matcher> start() const override {
    return std::make_unique<Delayed>(inner_->start(), before_);
  }
  size_t bytes() const override { return 0; }

 private:
  struct Delayed final : Matcher {
    Delayed(std::unique_ptr<Matcher> matcher, std::function<void()> delay)
        : inner(std::move(matcher)), before(std::move(delay)) {}
    bool accept(Token token) override { return inner->accept(token); }
    void undo(int tokens) override { inner->undo(tokens); }
    TokenMask allowed() override { return before(), inner->allowed(); }
    bool complete() const override { return inner->complete(); }

    std::unique_ptr<Matcher> inner;
    std::function<void()> before;
  };

  std::shared_ptr<const Grammar> inner_;
  std::function<void()> before_;
};

class Guidance : public testing::Test {
 protected:
  void SetUp() override { start({}); }

  void start(Config config) {
    const std::filesystem::path folder = fixture("models/llama");
    config.model.model = folder;
    config.device.device = "cpu";
    config.device.threads = 1;
    config.log_level = "warning";
    const auto model = std::make_shared<ServedModel>(read_served_model(config, folder, folder));
    config.model.max_model_len = model->max_model_len;
    engine_.emplace(config, model,
                    start_process_executor({.config = config,
                                            .folder = folder,
                                            .spec = model->spec,
                                            .sampled_vocabulary = model->sampled_vocabulary(),
                                            .program = baton_program()}));
  }

  Request request(const char* regex, const std::optional<ReasoningBlock>& block = {}) {
    Request made = counting_request(9, 60);
    made.sampling = {.seed = 3, .stop_tokens = {kEos}, .logprobs = 1};
    made.text.skip_special_tokens = false;
    const auto constraint =
        regex != nullptr ? std::optional(Constraint{Constraint::Kind::kRegex, regex, "regex"}) : std::nullopt;
    made.guide = engine_->guides().make(constraint, block);
    return made;
  }

  static Request delayed(Request made, std::function<void()> before) {
    Guide guide = *made.guide;
    Form form = *guide.form;
    form.grammar = std::make_shared<DelayedGrammar>(form.grammar, std::move(before));
    guide.form = std::make_shared<Form>(std::move(form));
    made.guide = std::make_shared<Guide>(std::move(guide));
    return made;
  }

  Joined run(Request made) { return start_on(*engine_, std::move(made)).wait(); }

  /// The text of a reply that begins with `output`, or its error.
  std::string after(Request made, std::vector<Token> output) {
    made.resumed = {{std::move(output)}};
    const Joined reply = run(std::move(made));
    return reply.error.empty() ? reply.choices[0].text : reply.error;
  }

  double metric(const std::string& name) const {
    const std::string text = engine_->metrics();
    return std::stod(text.substr(text.find(' ', text.find('\n' + name))));
  }

  std::optional<Engine> engine_;
};

TEST_F(Guidance, ReasoningWithoutABudgetOrAConstraintNeedsNoGuide) {
  EXPECT_EQ(request(nullptr, ReasoningBlock{"<think>", "</think>", true}).guide, nullptr);
}

TEST_F(Guidance, ABudgetForcesTheCloseAndChangesNothingBeforeIt) {
  const std::vector<Token> free = run(request(nullptr)).ids();
  for (const int budget : {0, 1, 7}) {
    const std::vector<Token> ids =
        run(request(nullptr, ReasoningBlock{"<|endoftext|>", "<|im_start|>", true, budget})).ids();
    EXPECT_TRUE(std::equal(ids.begin(), ids.begin() + budget, free.begin()));
    EXPECT_EQ(ids.at(budget), kSpecialClose);
  }
}

TEST_F(Guidance, ABudgetCountsOnlyInsideABlockThatTheOutputOpens) {
  const Request made = request(nullptr, ReasoningBlock{"<think>", "</think>", false, 2});
  EXPECT_THAT(after(made, spell("\n<think>ab")), testing::StartsWith("\n<think>ab</think>"));
  EXPECT_THAT(after(made, spell("x<think>ab")), testing::Not(HasSubstr("</think>")));
}

TEST_F(Guidance, AConstraintStartsAfterTheReasoningWhichEosCannotEnd) {
  Request made = request("<a>[0-9]", ReasoningBlock{"<think>", "</think>", false, 20});
  made.sampling.logit_bias = {{kEos, 100}, {spell("\n")[0], 50}};
  EXPECT_THAT(after(made, spell("<think>a")), MatchesRegex("<think>a\n{19}</think>\n\n<a>[0-9]"));
  EXPECT_THAT(after(made, spell("<think>a</think>")), MatchesRegex("<think>a</think>\n\n<a>[0-9]"));
  EXPECT_THAT(after(made, spell("<th")), MatchesRegex("<think>\n+</think>\n\n<a>[0-9]"));
  EXPECT_THAT(after(made, spell("<a")), MatchesRegex("<a>[0-9]"));
  EXPECT_THAT(after(made, spell("<b")), HasSubstr("the output so far does not fit"));
}

TEST_F(Guidance, SpecialTagsOpenAndCloseTheReasoningAndAppearNowhereElse) {
  Request made = request(".{20}", ReasoningBlock{"<|endoftext|>", "<|im_start|>"});
  made.sampling.logit_bias = {{kSpecialOpen, 50}, {kSpecialClose, 100}};
  const std::vector<Token> ids = run(made).ids();
  EXPECT_THAT(std::vector(ids.begin(), ids.begin() + 2), testing::ElementsAre(kSpecialOpen, kSpecialClose));
  EXPECT_THAT(std::vector(ids.begin() + 2, ids.end()), testing::Each(testing::Ge(kEos)));
}

TEST_F(Guidance, AReplyResumedAtAnyTokenGoesOnAsBefore) {
  const Request made = request("[a-c]{5}!", ReasoningBlock{"<think>", "</think>", true, 4});
  const Joined whole = run(made);
  const std::vector<Token> ids = whole.ids();
  for (auto end = ids.begin(); end != ids.end(); ++end)
    EXPECT_EQ(after(made, {ids.begin(), end}), whole.choices[0].text);
}

TEST_F(Guidance, OthersGoOnWhileAMaskIsStuckAndItsReplyKeepsItsBits) {
  const Request made = request("[a-z]{40}");
  const Joined plain = run(made), other = run(request("[0-9]{30}"));
  for (const int stuck_at : {0, 5}) {
    const double late = metric("baton:grammar_masks_late_total");
    std::promise<void> reached, release;
    std::atomic<int> masks = 0;
    Pending slow = start_on(*engine_, delayed(made, [&] {
      if (masks++ != stuck_at) return;
      reached.set_value();
      release.get_future().wait();
    }));
    reached.get_future().wait();
    EXPECT_TRUE(run(request("[0-9]{30}")).same_reply(other));
    release.set_value();
    EXPECT_TRUE(slow.wait().same_reply(plain));
    EXPECT_GT(metric("baton:grammar_masks_late_total"), late);
  }
}

TEST_F(Guidance, AnotherConstraintIsServedWhileEveryQuickThreadIsStuck) {
  const Request made = request("[0-9]{9}");
  const Joined plain = run(made);
  std::latch reached(4), release(1);
  const Request stuck = delayed(request("a"), [&] {
    if (!release.try_wait()) reached.count_down();
    release.wait();
  });
  std::array slow{start_on(*engine_, stuck), start_on(*engine_, stuck), start_on(*engine_, stuck),
                  start_on(*engine_, stuck)};
  reached.wait();
  EXPECT_TRUE(run(made).same_reply(plain));
  release.count_down();
  for (Pending& each : slow) EXPECT_EQ(each.wait().error, "");
}

TEST_F(Guidance, AMaskThatThrowsOrNeverComesFailsItsRequest) {
  const auto throws = [] { throw std::runtime_error("broken"); };
  EXPECT_THAT(run(delayed(request("a"), throws)).error, HasSubstr("broken"));

  const Request made = request("a");
  Config impatient;
  impatient.output.grammar_timeout_seconds = 0.3;
  start(impatient);
  std::promise<void> release;
  const auto hangs = [released = release.get_future().share()] { released.wait(); };
  EXPECT_THAT(run(delayed(made, hangs)).error, HasSubstr("--grammar-timeout"));
  release.set_value();
}

}  // namespace
}  // namespace baton::test
