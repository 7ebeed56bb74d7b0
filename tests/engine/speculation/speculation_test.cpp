#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "engine/speculation/ngram_index.h"
#include "engine/speculation/speculator.h"

namespace baton {
namespace {

TEST(NgramIndex, EveryMatchIsRealAndFewAreMissed) {
  std::mt19937 random(1);
  NgramIndex index(3, 5);
  std::vector<Token> text;
  int possible = 0, found = 0;
  while (text.size() < 2000) {
    index.append(text.emplace_back(random() % 12));
    if (text.size() < 4) continue;
    const auto last = text.end() - 1;
    possible += std::search(text.begin(), last, text.end() - 3, text.end()) != last ? 1 : 0;
    if (index.match_length() == 0) continue;
    ++found;
    std::vector<Token> guessed(text.end() - index.match_length(), text.end());
    guessed.push_back(index.read(index.follower(), 0));
    ASSERT_GE(index.match_length(), 3);
    ASSERT_FALSE(std::ranges::search(text, guessed).empty());
  }
  EXPECT_GT(found, 0.85 * possible);
}

TEST(NgramIndex, PrefersTheLongerMatchAndRepeatsPastTheEnd) {
  NgramIndex index(2, 4);
  for (const Token token : {1, 2, 3, 7, 9, 2, 3, 8, 1, 2, 3}) index.append(token);
  EXPECT_EQ(index.match_length(), 3);
  EXPECT_EQ(index.read(index.follower(), 0), 7);
  EXPECT_EQ(index.read(index.follower(), 8), 7);
}

/// What the n-gram drafter offers, where the prompt is 100 to 159 and the output has copied it up to 119.
std::vector<Token> drafts_after(const std::vector<Token>& more) {
  std::vector<Token> prompt(60);
  std::iota(prompt.begin(), prompt.end(), 100);
  std::vector<Token> output(prompt.begin(), prompt.begin() + 20);
  output.insert(output.end(), more.begin(), more.end());
  const DrafterFactory make = ngram_drafters({});
  return make()->offer({.prompt = prompt, .output = output}, 2).tokens;
}

TEST(NgramDrafter, KeepsItsPlaceAcrossASmallEdit) {
  using Tokens = std::vector<Token>;
  EXPECT_EQ(drafts_after({7}), (Tokens{120, 121}));
  EXPECT_EQ(drafts_after({7, 8, 120}), (Tokens{121, 122})) << "put in";
  EXPECT_EQ(drafts_after({7, 121}), (Tokens{122, 123})) << "replaced";
  EXPECT_EQ(drafts_after({123}), (Tokens{124, 125})) << "left out";
  EXPECT_EQ(drafts_after({123, 120}), (Tokens{121, 122})) << "put in, and it looked left out";
  EXPECT_EQ(drafts_after({1, 2, 3, 4, 5}), Tokens{}) << "another text";
}

TEST(NgramDrafter, OffersOnlyTokensOfItsTextHoweverThatIsEdited) {
  std::mt19937 random(3);
  const DrafterFactory make = ngram_drafters({});
  const std::unique_ptr<Drafter> drafter = make();
  std::vector<Token> text{0, 1, 2};
  for (size_t source = 0; text.size() < 3000; ++source) {
    if (random() % 12 == 0)
      source = random() % 2 == 0 ? source + random() % 5 : text.size() - 1 - random() % 3;
    source %= text.size();
    text.push_back(random() % 15 == 0 ? static_cast<Token>(random() % 50) : Token{text[source]});
    const std::span<const Token> all(text);
    const Offer offer = drafter->offer({.prompt = all.first(3), .output = all.subspan(3)}, 6);
    for (const Token token : offer.tokens) ASSERT_NE(std::ranges::find(text, token), text.end());
    ASSERT_TRUE(std::ranges::is_sorted(offer.chances, std::greater()));
  }
}

/// A machine and a text, on a clock of their own.
struct World {
  std::string method = "ngram";
  int streams = 1;
  double free_rows = 1, row_cost = 0.25;  // a step takes 1, and this for each further row
  double pass_cost = 0;                   // of the workers' drafter, which is right as often as `copied`
  double copied = 0;                      // the chance that a token goes on copying the prompt
  int vocabulary = 30;
};

/// The time that 600 tokens a stream take, with noise on each step.
double decode_time(const World& world) {
  std::mt19937 random(7);
  std::uniform_real_distribution<double> uniform;
  Scheduler scheduler({.pool = {4096, 16}, .max_sequences = 64, .max_rows = 2048, .max_prompt_rows = 2048});
  Speculator speculator({.method = world.method, .size = world.pass_cost}, scheduler, "model");
  std::map<SequenceId, std::vector<Token>> texts;
  for (int stream = 0; stream < world.streams; ++stream) {
    std::vector<Token> text(100);
    for (Token& token : text) token = static_cast<Token>(random() % world.vocabulary);
    const SequenceId id = scheduler.add({.prompt = text, .max_output = 600}, {{}}).at(0);
    for (size_t source = 0; text.size() < 700; ++source) {
      if (uniform(random) > world.copied) source = random() % 100;
      text.push_back(Token{text[source]});
    }
    texts[id] = text;
  }
  double seconds = 0;
  const auto now = [&] {
    return Clock::time_point(std::chrono::microseconds(static_cast<int64_t>(seconds * 1e4)));
  };
  while (speculator.prepare()) {
    const std::optional<StepRequest> step = scheduler.plan();
    if (!step) break;
    speculator.on_submit(*step, now());
    ModelRunnerOutput output{.step = step->id};
    int rows = 0, passes = 0;
    for (const Run& run : step->runs) {
      const int drafts = static_cast<int>(run.drafts.size()) + run.guesses;
      RunOutput& made = output.runs.emplace_back(RunOutput{.id = run.id, .guessed = run.guesses});
      for (int i = 0; run.sample && i <= drafts; ++i) {
        const Token token = texts[run.id][run.start + run.count + i];
        made.tokens.push_back({.token = token});
        if (i < drafts && (run.guesses > 0 ? uniform(random) > world.copied : run.drafts[i] != token)) break;
      }
      rows += 1 + drafts;
      passes = std::max(passes, run.guesses);
    }
    output.drafter_micros = static_cast<int64_t>(passes * world.pass_cost * 1e4);
    seconds += (1 + std::max(rows - world.free_rows, 0.0) * world.row_cost) * (0.9 + 0.2 * uniform(random)) +
               passes * world.pass_cost;
    speculator.on_output(output, now());
    scheduler.commit(output);
  }
  EXPECT_EQ(scheduler.stats().running, 0);
  return seconds;
}

double gain(const World& world) {
  World plain = world;
  plain.method = "none";
  return decode_time(plain) / decode_time(world);
}

TEST(DraftLengths, GrowWhereTheTextIsCopiedAndRowsAreCheap) {
  EXPECT_GT(gain({.copied = 0.99}), 2.5);
  EXPECT_GT(gain({.free_rows = 6, .copied = 0.99}), 4);
  EXPECT_GT(gain({.streams = 16, .row_cost = 0.002, .copied = 0.99}), 5);
  EXPECT_GT(gain({.method = "draft_model", .row_cost = 0.05, .pass_cost = 0.1, .copied = 0.8}), 1.9);
}

TEST(DraftLengths, FallToZeroWhereDraftsDoNotPay) {
  for (const int streams : {1, 16}) {
    for (const double copied : {0.0, 0.4, 0.7}) {
      for (const double row_cost : {0.25, 1.0}) {
        World world{.streams = streams, .row_cost = row_cost, .copied = copied, .vocabulary = 6};
        EXPECT_GT(gain(world), 0.98) << streams << " " << copied << " " << row_cost;
        world.method = "draft_model";
        world.pass_cost = 0.4;
        EXPECT_GT(gain(world), 0.96) << streams << " " << copied << " " << row_cost;
      }
    }
  }
}

TEST(DraftLengths, RecoverFromOneInterruptedStepWhileAllDraftsAreRight) {
  StepCosts costs(0);
  const std::vector bids{Bid{{.chances = std::vector(15, 1.0)}, 64}};
  const auto run = [&](int drafts, double slowness) {
    costs.record({.decodes = 1, .drafts = drafts, .seconds = (1 + 0.1 * drafts) * slowness});
  };
  for (const int drafts : {0, 3, 0, 3}) run(drafts, 1);
  run(15, 4);
  run(3, 1);
  ASSERT_LT(choose_draft_lengths(bids, 1, costs).at(0), 15);
  for (int step = 0; step < 60; ++step) run(choose_draft_lengths(bids, 1, costs).at(0), 1);
  EXPECT_EQ(choose_draft_lengths(bids, 1, costs).at(0), 15);
}

TEST(DraftLengths, ALagIsMadeUpOnlyForAnAnswerLongEnoughToRepayIt) {
  const StepCosts costs(0.1);
  const Offer offer{.chances = {0.8, 0.64}, .lag = 4000};
  EXPECT_EQ(choose_draft_lengths(std::vector{Bid{offer, 20}}, 1, costs).at(0), 0);
  EXPECT_EQ(choose_draft_lengths(std::vector{Bid{offer, 2000}}, 1, costs).at(0), 2);
}

}  // namespace
}  // namespace baton
