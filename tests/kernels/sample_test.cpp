#include "kernels/sample.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <utility>

#include "kernels/noise.h"
#include "tests/kernels/devices.h"

namespace baton {
namespace {

BATON_ON_EVERY_DEVICE(SampleTest);

constexpr int kListed = 4;

struct Answer : SampleResult {
  Alternative top[kListed];
};

Answer sample(Device& device, const std::vector<float>& logits, const SampleRow& row, int vocabulary = 0) {
  Workbench bench(device);
  const Sample op{bench.floats(DType::kFloat32, 1, logits),
                  vocabulary > 0 ? vocabulary : static_cast<int>(logits.size()),
                  {&row, 1},
                  bench.zeros(DType::kInt32, 1, SampleResult::fields(kListed))};
  device.run(op);
  Answer answer;
  device.download(op.results, &answer);
  return answer;
}

using Fields = std::vector<int32_t>;

constexpr int32_t kUnwritten = 0x55555555;

// The results of each row of the logits.
std::vector<Fields> sample_all(Device& device, const std::vector<float>& logits, int head, int vocabulary,
                               std::span<const SampleRow> rows, int most_listed = kListed) {
  Workbench bench(device);
  const int count = logits.size() / head;
  std::vector results(count, Fields(SampleResult::fields(most_listed), kUnwritten));
  const Sample op{bench.floats(DType::kFloat32, count, logits), vocabulary, rows,
                  bench.ints(count, Fields(count * results[0].size(), kUnwritten))};
  device.run(op);
  for (int i = 0; i < count; ++i) device.download(op.results.slice_rows({i, i + 1}), results[i].data());
  EXPECT_TRUE(test::same_bits(read_values(op.logits), logits)) << "the logits were changed";
  return results;
}

testing::AssertionResult agrees(const Fields& got, const Fields& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto ours = std::bit_cast<float>(got[i]), theirs = std::bit_cast<float>(expected[i]);
    const bool is_logprob = i % 2 == 1 && i != 3;
    if (got[i] == expected[i] || (is_logprob && std::abs(ours - theirs) <= 1e-5)) continue;
    if (is_logprob)
      return testing::AssertionFailure() << "field " << i << " is " << ours << ", not " << theirs;
    return testing::AssertionFailure() << "field " << i << " is " << got[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

// Rows with every kind of setting. The head has three logits of padding.
struct Mixture {
  Mixture(int vocabulary, int count) : head(vocabulary + 3), allowed(vocabulary / 64 + 1) {
    for (size_t i = 0; i < allowed.size(); ++i) allowed[i] = i == 0 ? 0xF0F0FFFF : counter_hash(0, i);
    for (int index = 0; index < count; ++index) {
      const uint64_t seed = counter_hash(vocabulary, index);
      auto next = [&, counter = 0]<class T>(std::initializer_list<T> choices) mutable {
        return choices.begin()[counter_hash(seed, counter++) % choices.size()];
      };
      for (const float logit : seeded_values(seed, head, next({0.5F, 4.0F, 20.0F}))) {
        logits.push_back(index % 3 == 0 ? std::round(logit) : logit);  // many ties
      }
      SampleRow row{.row = index,
                    .edits = std::span(kEdits).first(next({0, 4})),
                    .temperature = next({0.0, 0.5, 1.0, 2.0}),
                    .min_p = next({0.0F, 0.0F, 0.1F}),
                    .top_k = next({0, 0, 1, 20, 200, 5000}),
                    .top_p = next({1.0, 0.9301, 0.3107}),
                    .noise_key = seed,
                    .alternatives = next({std::optional<int>(), std::optional(0), std::optional(kListed)}),
                    .scored = next({Scored::kRaw, Scored::kScaled, Scored::kProcessed}),
                    .normalize = next({true, true, false})};
      if (index % 5 == 0) row.allowed = allowed;
      if (index % 7 == 0) row = {.row = index, .given = head - 1 - index % 9, .alternatives = kListed};
      rows.push_back(row);
    }
  }

  static constexpr LogitEdit kEdits[] = {{5, 3}, {6, -HUGE_VALF}, {7, 9, 1.5F, 0.25F}, {8, -1, 2}};

  int head;
  std::vector<uint32_t> allowed;
  std::vector<float> logits;
  std::vector<SampleRow> rows;
};

TEST_P(SampleTest, AgreesWithSortingTheVocabulary) {
  for (const auto& [vocabulary, count] : {std::pair{10, 60}, {330, 400}, {2500, 60}}) {
    const Mixture mixture(vocabulary, count);
    const auto got = sample_all(*device_, mixture.logits, mixture.head, vocabulary, mixture.rows);
    const auto expected = sample_all(reference_, mixture.logits, mixture.head, vocabulary, mixture.rows);
    for (int i = 0; i < count; ++i) ASSERT_TRUE(agrees(got[i], expected[i])) << vocabulary << ", row " << i;
  }
}

TEST_P(SampleTest, ARowHasTheSameBitsAloneAndOthersAreNotWritten) {
  constexpr int kVocabulary = 1202, kCount = 16;
  Mixture mixture(kVocabulary, kCount);
  std::vector<SampleRow> rows(mixture.rows.rbegin() + 1, mixture.rows.rend());
  const auto together = sample_all(*device_, mixture.logits, mixture.head, kVocabulary, rows);
  EXPECT_EQ(together.back(), Fields(together.back().size(), kUnwritten));
  for (SampleRow row : rows) {
    const int64_t index = std::exchange(row.row, 0);
    const auto first = mixture.logits.begin() + index * mixture.head;
    EXPECT_EQ(sample_all(*device_, {first, first + mixture.head}, mixture.head, kVocabulary, {&row, 1})[0],
              together[index])
        << index;
  }
  EXPECT_EQ(sample_all(*device_, {1, 2}, 2, 2, {})[0][0], kUnwritten);
}

TEST_P(SampleTest, AgreesAtTheSizeOfARealVocabulary) {
  constexpr int kVocabulary = 128256, kHead = kVocabulary + 64, kMany = 20;
  // Cubes have a model's long tail: few tokens hold most of the mass.
  std::vector<float> logits = seeded_values(1, kHead, 1.6F);
  const std::vector<float> more = seeded_values(2, kHead, 1.6F);
  for (int i = 0; i < kHead; ++i) logits[i] = std::pow(logits[i] + more[i], 3.0F) / 2;
  const std::vector<uint32_t> allowed(kVocabulary / 32, 0x7F7F7F7F);
  for (const SampleRow& row :
       {SampleRow{.noise_key = 1},
        SampleRow{.temperature = 0.8, .top_p = 0.95, .noise_key = 2, .alternatives = kMany},
        SampleRow{.allowed = allowed,
                  .edits = Mixture::kEdits,
                  .top_k = 600,
                  .noise_key = 3,
                  .alternatives = kMany,
                  .scored = Scored::kProcessed}}) {
    EXPECT_TRUE(agrees(sample_all(*device_, logits, kHead, kVocabulary, {&row, 1}, kMany)[0],
                       sample_all(reference_, logits, kHead, kVocabulary, {&row, 1}, kMany)[0]))
        << row.noise_key;
  }
}

TEST_P(SampleTest, AgreesOnTheNucleusOfAFlatDistribution) {
  constexpr int kVocabulary = 4500, kCount = 24;
  std::vector<float> logits = seeded_values(1, size_t{kVocabulary} * kCount, 0.3F);
  for (int i = 0; i < kVocabulary * kCount / 2; ++i) logits[i] = std::round(logits[i] * 8) / 8;  // ties
  std::vector<SampleRow> rows;
  rows.reserve(kCount);
  for (int i = 0; i < kCount; ++i) {
    rows.push_back({.row = i,
                    .top_k = i % 6 == 5 ? 12 : 0,
                    .top_p = std::array{0.9013, 0.4007, 0.0203, 0.0011}[i % 4],
                    .noise_key = counter_hash(7, i),
                    .alternatives = kListed});
  }
  const auto got = sample_all(*device_, logits, kVocabulary, kVocabulary, rows);
  const auto expected = sample_all(reference_, logits, kVocabulary, kVocabulary, rows);
  for (int i = 0; i < kCount; ++i) {
    EXPECT_TRUE(agrees(got[i], expected[i])) << i;
    EXPECT_EQ(sample_all(*device_, logits, kVocabulary, kVocabulary, {&rows[i], 1})[i], got[i]) << i;
  }
}

TEST_P(SampleTest, ListsAsManyAlternativesAsThereAre) {
  constexpr int kVocabulary = 150;
  std::vector<float> logits = seeded_values(1, kVocabulary, 9);
  for (float& logit : logits) logit = logit < -7 ? -HUGE_VALF : std::round(logit);
  for (const int wanted : {32, 33, 64, 100, kVocabulary}) {
    const SampleRow row{.temperature = 0, .alternatives = wanted};
    EXPECT_TRUE(agrees(sample_all(*device_, logits, kVocabulary, kVocabulary, {&row, 1}, kVocabulary)[0],
                       sample_all(reference_, logits, kVocabulary, kVocabulary, {&row, 1}, kVocabulary)[0]))
        << wanted;
  }
}

TEST_P(SampleTest, AmongEqualLogitsTheLowestIdsAreKept) {
  std::vector<float> logits(2100);
  for (size_t i = 0; i < logits.size(); i += 2) logits[i] = -0.0F;
  EXPECT_EQ(sample(*device_, logits, {.temperature = 0}).token, 0);
  for (SampleRow row : {SampleRow{.top_k = 7}, SampleRow{.top_p = 6.5 / 2100}}) {
    row.alternatives = kListed;
    row.scored = Scored::kProcessed;
    const Answer answer = sample(*device_, logits, row);
    EXPECT_LT(answer.token, 7);
    EXPECT_EQ(answer.rank, answer.token + 1);
    EXPECT_NEAR(answer.logprob, -std::log(7), 1e-6);
    EXPECT_EQ(answer.top[3].token, 3);
  }
}

TEST_P(SampleTest, DrawsEachTokenAsOftenAsItsProbabilitySays) {
  constexpr int kDraws = 20000;
  const std::vector<double> shares{0.5, 0.25, 0.125, 0.1, 0.025};
  std::vector<float> logits;
  std::vector<SampleRow> rows;
  for (int i = 0; i < kDraws; ++i) {
    for (const double share : shares) logits.push_back(2 * std::log(share));
    rows.push_back({.row = i, .temperature = 2, .noise_key = noise_key(i % 10, i / 10 % 10, i / 100)});
  }
  Workbench bench(*device_);
  const Sample op{bench.floats(DType::kFloat32, kDraws, logits), 5, rows,
                  bench.zeros(DType::kInt32, kDraws, 4)};
  device_->run(op);
  std::vector<SampleResult> results(kDraws);
  device_->download(op.results, results.data());
  double chi_square = 0;
  for (Token token = 0; token < 5; ++token) {
    const double expected = shares[token] * kDraws;
    chi_square += std::pow(std::ranges::count(results, token, &SampleResult::token) - expected, 2) / expected;
  }
  EXPECT_LT(chi_square, 18.5);  // exceeded one time in a thousand, at four degrees of freedom
}

TEST_P(SampleTest, S04ExtremeSettingsChooseTheLikeliestToken) {
  for (uint64_t key = 0; key < 20; ++key) {
    for (SampleRow row :
         {SampleRow{.temperature = 1e-4}, SampleRow{.temperature = 1e-40}, SampleRow{.temperature = 1e-320},
          SampleRow{.top_p = 1e-9}, SampleRow{.top_p = 1e-300}, SampleRow{.min_p = 1}}) {
      row.noise_key = key;
      row.alternatives = 3;
      const Answer answer = sample(*device_, {30, 29, -30}, row);
      ASSERT_EQ(answer.token, 0);
      EXPECT_NEAR(answer.logprob, -0.3132617, 1e-6);
      EXPECT_NEAR(answer.top[2].logprob, -60.3132617, 1e-5);
    }
  }
}

TEST_P(SampleTest, ALogitOverATinyTemperatureStaysFinite) {
  const SampleRow row{
      .temperature = 1e-40, .alternatives = 0, .scored = Scored::kProcessed, .normalize = false};
  EXPECT_EQ(sample(*device_, {30, 29}, row).logprob, FLT_MAX);
}

TEST_P(SampleTest, S05PaddingIsNeverDrawnOrListed) {
  std::vector<float> logits = seeded_values(1, 320);
  logits[310] = 50;
  for (uint64_t key = 0; key < 20; ++key) {
    const Answer answer = sample(
        *device_, logits, {.temperature = key % 2 * 1.0, .noise_key = key, .alternatives = kListed}, 300);
    EXPECT_TRUE(answer.token >= 0 && answer.token < 300);
    ASSERT_EQ(answer.listed, kListed);
    for (const SampleResult::Alternative& listed : answer.top) EXPECT_LT(listed.token, 300);
  }
}

TEST_P(SampleTest, NoTokenIsDrawnWhenNoneIsPossible) {
  for (const double temperature : {0.0, 1.0}) {
    EXPECT_EQ(sample(*device_, {NAN, NAN}, {.temperature = temperature}).token, -1);
    EXPECT_EQ(sample(*device_, {1, NAN}, {.temperature = temperature, .alternatives = 1}).token, -1);
    EXPECT_EQ(
        sample(*device_, {1, 2}, {.allowed = std::span<const uint32_t>(), .temperature = temperature}).token,
        -1);
  }
}

}  // namespace
}  // namespace baton
