#include "comm/step_codec.h"

#include <gmock/gmock.h>

#include <bit>
#include <random>

#include "comm/wire.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using namespace std::string_literals;
using test::rejection;
using testing::HasSubstr;

/// Gives every member a random value, without the codec's own lists of fields.
struct Filler {
  std::mt19937_64* random;

  uint64_t below(uint64_t bound) const { return (*random)() % bound; }

  template <class T>
    requires std::is_scalar_v<T>
  void fill(T& value) const {
    if constexpr (std::same_as<T, bool>) {
      value = below(2) == 1;
    } else if constexpr (std::floating_point<T>) {
      value = below(8) == 0 ? -INFINITY : std::normal_distribution<T>()(*random);
    } else {
      value = static_cast<T>(static_cast<int64_t>((*random)()) >> below(64));  // of every length and sign
    }
  }
  template <class T>
  void fill(std::vector<T>& items) const {
    items.resize(below(4));
    for (T& item : items) fill(item);
  }
  void fill(std::optional<int>& value) const {
    if (below(2) == 1) fill(value.emplace());
  }
  void fill(auto& first, auto& second, auto&... rest) const {
    fill(first);
    fill(second, rest...);
  }
  void fill(std::pair<Token, float>& v) const { fill(v.first, v.second); }
  void fill(SamplingParams& v) const {
    fill(v.seed, v.temperature, v.top_p, v.top_k, v.min_p, v.repetition_penalty, v.presence_penalty,
         v.frequency_penalty, v.logit_bias, v.allowed_tokens, v.bad_words, v.stop_tokens, v.min_tokens,
         v.logprobs, v.prompt_logprobs, v.temp_scaled_logprobs, v.top_p_normalized_logprobs);
  }
  void fill(Admission& v) const { fill(v.id, v.choice, v.tokens, v.prompt_length, v.sampling); }
  void fill(BlockCopy& v) const { fill(v.from, v.to); }
  void fill(Run& v) const {
    fill(v.id, v.start, v.count, v.first_new_block, v.new_blocks, v.sample, v.drafts, v.masked,
         v.score_prompt, v.logits_rows, v.hidden_rows);
  }
  void fill(StepRequest& v) const { fill(v.id, v.released, v.admitted, v.copies, v.runs); }
  void fill(StepMasks& v) const { fill(v.step, v.allowed); }
  void fill(TokenLogprob& v) const { fill(v.token, v.logprob); }
  void fill(ScoredToken& v) const { fill(v.token, v.logprob, v.rank, v.top); }
  void fill(RunOutput& v) const { fill(v.id, v.tokens, v.prompt, v.logits, v.hidden, v.stuck); }
  void fill(ModelRunnerOutput& v) const { fill(v.step, v.runs, v.drafter_micros, v.preview); }
};

template <class Message>
Message random_message(unsigned seed) {
  std::mt19937_64 random(seed);
  Message message;
  Filler{&random}.fill(message);
  return message;
}

template <class Message>
class StepCodec : public testing::Test {};
using Messages = testing::Types<StepRequest, StepMasks, ModelRunnerOutput>;
TYPED_TEST_SUITE(StepCodec, Messages);

TYPED_TEST(StepCodec, RandomMessagesComeBackEqual) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    const auto message = random_message<TypeParam>(seed);
    ASSERT_TRUE(decode_message<TypeParam>(encode_message(message)) == message) << "seed " << seed;
  }
}

TYPED_TEST(StepCodec, AMessageCutAnywhereOrExtendedIsRefused) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    const std::string bytes = encode_message(random_message<TypeParam>(seed));
    for (size_t size = 0; size < bytes.size(); ++size) {
      ASSERT_THROW(decode_message<TypeParam>(bytes.substr(0, size)), InputError) << "seed " << seed;
    }
    ASSERT_THROW(decode_message<TypeParam>(bytes + '\0'), InputError);
  }
}

TYPED_TEST(StepCodec, ADamagedMessageIsRefusedOrDecodesToNoMoreThanItHolds) {
  for (unsigned seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    std::string bytes = encode_message(random_message<TypeParam>(seed));
    bytes[random() % bytes.size()] = static_cast<char>(random());
    const std::string outcome =
        rejection([&] { EXPECT_LE(encode_message(decode_message<TypeParam>(bytes)).size(), bytes.size()); });
    ASSERT_THAT(outcome, testing::AnyOf("(accepted)", HasSubstr("malformed message"))) << "seed " << seed;
  }
}

TEST(StepCodec, AMessageOfAnotherKindIsRefused) {
  EXPECT_THAT(rejection([] { decode_message<ModelRunnerOutput>(encode_message(StepMasks{})); }),
              HasSubstr("kind"));
}

TEST(StepCodec, ADecodingSequenceTakesAFewBytes) {
  const StepRequest step{.id = 1,
                         .runs = {{.id = SequenceId{300}, .start = 2000, .count = 1, .sample = true}}};
  EXPECT_EQ(encode_message(step).size(), 11 + 16);  // the step and its empty lists, and the run
}

// The bytes are those of Protocol Buffers' uint64, sint32 and float.
TEST(Wire, NumbersHaveTheDocumentedBytes) {
  EXPECT_EQ(wire::encode(uint64_t{150}), "\x96\x01");
  EXPECT_EQ(wire::encode(-2), "\x03");
  EXPECT_EQ(wire::encode(INT32_MIN), "\xFF\xFF\xFF\xFF\x0F");
  EXPECT_EQ(wire::encode(1.0F), "\x00\x00\x80\x3F"s);
  EXPECT_EQ(wire::encode(std::variant<int, std::string>("hi")), "\x01\x02hi");
  EXPECT_EQ(std::bit_cast<uint32_t>(wire::decode<float>("\x01\x00\xC0\xFF"s)),
            0xFFC00001);  // a NaN keeps its bits
}

TEST(Wire, AValueOutsideItsTypeIsRefused) {
  EXPECT_THROW(wire::decode<bool>("\x02"), InputError);
  EXPECT_THROW(wire::decode<int>(wire::encode(int64_t{1} << 31)), InputError);
  EXPECT_THROW(wire::decode<uint64_t>(std::string(9, '\xFF') + '\x02'), InputError);
  EXPECT_THROW((wire::decode<std::variant<int, bool>>("\x02\x01")), InputError);
}

TEST(Wire, AFalseCountAllocatesNothing) {
  for (const uint64_t count : {uint64_t{1} << 40, uint64_t{1} << 62, ~uint64_t{0}}) {
    EXPECT_THROW(wire::decode<std::vector<float>>(wire::encode(count)), InputError);
    EXPECT_THROW(wire::decode<std::vector<std::string>>(wire::encode(count)), InputError);
  }
}

}  // namespace
}  // namespace baton
