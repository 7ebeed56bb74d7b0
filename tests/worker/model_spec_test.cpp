#include <gmock/gmock.h>

#include <cmath>

#include "tests/support/paths.h"
#include "tests/support/rejects.h"
#include "worker/layers/rotary.h"
#include "worker/partition.h"
#include "worker/registry.h"

namespace baton {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

ModelSpec spec_with(const std::string& keys) {
  const test::ScratchFolder folder;
  folder.write("config.json",
               R"({"architectures": ["LlamaForCausalLM"], "hidden_size": 896, "num_hidden_layers": 3,
                                  "num_attention_heads": 14, "num_key_value_heads": 2, )" +
                   keys + "}");
  return read_model_spec(folder.path());
}

TEST(ModelSpec, S17BothSpellingsOfRopeMeanTheSame) {
  const RopeSpec plain = spec_with(R"("rope_theta": 500000, "rope_scaling": null)").rope;
  EXPECT_NEAR(plain.inverse_frequencies[1], 0.6636, 1e-4);
  EXPECT_EQ(spec_with(R"("rope_parameters": {"rope_theta": 500000.0})").rope.inverse_frequencies,
            plain.inverse_frequencies);

  const RopeSpec scaled =
      spec_with(R"("rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 4})").rope;
  EXPECT_EQ(scaled.inverse_frequencies[1], plain.inverse_frequencies[1] / 4);
  for (const char* keys :
       {R"("rope_parameters": {"rope_theta": 5e5, "rope_type": "linear", "factor": 4})",
        R"("rope_parameters": {"rope_theta": 5e5}, "rope_scaling": {"rope_type": "linear", "factor": 4})"}) {
    EXPECT_EQ(spec_with(keys).rope.inverse_frequencies, scaled.inverse_frequencies) << keys;
  }
}

TEST(ModelSpec, LinearScalingLengthensTheContext) {
  EXPECT_EQ(spec_with(R"("max_position_embeddings": 4096, "rope_scaling": {"type": "linear", "factor": 4})")
                .rope.extended_context,
            16384);
}

TEST(ModelSpec, TheOriginalContextAtTheTopOfTheFileWins) {
  const std::string yarn =
      R"("rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 64})";
  EXPECT_EQ(spec_with(yarn).rope.extended_context, 256);
  EXPECT_EQ(spec_with(yarn + R"(, "original_max_position_embeddings": 128)").rope.extended_context, 512);
}

TEST(ModelSpec, AbsentAndNullKvHeadsDifferForQwen) {
  const test::ScratchFolder folder;
  const auto kv_heads = [&](const std::string& family, const std::string& keys) {
    folder.write("config.json", R"({"architectures": [")" + family +
                                    R"(ForCausalLM"], "num_attention_heads": 64)" + keys + "}");
    return read_model_spec(folder.path()).kv_heads;
  };
  EXPECT_EQ(kv_heads("Llama", ""), 64);
  for (const char* family : {"Qwen2", "Qwen3"}) {
    EXPECT_EQ(kv_heads(family, ""), 32);
    EXPECT_EQ(kv_heads(family, R"(, "num_key_value_heads": null)"), 64);
  }
}

TEST(ModelSpec, ABadValueIsNamedWithItsFile) {
  for (const auto& [keys, named] : std::initializer_list<std::pair<const char*, const char*>>{
           {R"("rope_scaling": {"rope_type": "spiral"})", "spiral"},
           {R"("rope_scaling": {"rope_type": "linear"})", "factor is missing"},
           {R"("rope_scaling": {"rope_type": "linear", "factor": 1e-30})", "a factor of 1 or more"},
           {R"("rope_parameters": {"full_attention": {"rope_theta": 5e5}})", "full_attention"},
           {R"("rope_scaling": 2)", "rope_scaling must be an object"},
           {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
           {R"("architectures": ["BertModel"])", "GPT2LMHeadModel, LlamaForCausalLM"},
           {R"("architectures": [])", "architectures"},
           {R"("num_key_value_heads": 3)", "num_key_value_heads"},
           {R"("hidden_size": "896")", "hidden_size must be an integer"},
           {R"("vocab_size": 0)", "vocab_size is 0"},
           {R"("head_dim": 7)", "head_dim"},
           {R"("hidden_act": "gelu")", "gelu"},
           {R"("quantization_config": {})", "quantization_config"}}) {
    EXPECT_THAT(test::rejection([keys = keys] { spec_with(keys); }),
                AllOf(HasSubstr("config.json"), HasSubstr(named)));
  }
}

TEST(ModelSpec, AWindowCountsOnlyWhereItIsSwitchedOn) {
  const std::string qwen =
      R"("architectures": ["Qwen2ForCausalLM"], "sliding_window": 8, "max_window_layers": 2)";
  EXPECT_THAT(spec_with(qwen).windows, ElementsAre(0, 0, 0));
  EXPECT_THAT(spec_with(qwen + R"(, "use_sliding_window": true)").windows, ElementsAre(0, 0, 8));
  EXPECT_THAT(spec_with(qwen + R"(, "use_sliding_window": true, "sliding_window": null)").windows,
              ElementsAre(0, 0, 0));
}

TEST(ModelSpec, MistralHasAWindowUnlessItIsNull) {
  const std::string mistral = R"("architectures": ["MistralForCausalLM"])";
  EXPECT_THAT(spec_with(mistral).windows, ElementsAre(4096, 4096, 4096));
  EXPECT_THAT(spec_with(mistral + R"(, "sliding_window": null)").windows, ElementsAre(0, 0, 0));
}

TEST(ModelSpec, ErniesLayoutFollowsFromWhoWroteItsConfig) {
  for (const auto& [keys, paddle] : std::initializer_list<std::pair<std::string, bool>>{
           {R"("dtype": "bfloat16")", true},
           {R"("dtype": "bfloat16", "transformers_version": "4.9.2")", true},
           {R"("dtype": "bfloat16", "transformers_version": "4.56.0.dev0")", false},
           {R"("dtype": "bfloat16", "transformers_version": "5.0.0")", false},
           {R"("dtype": "bfloat16", "torch_dtype": "bfloat16")", false},
           {R"("torch_dtype": "bfloat16")", false}}) {
    const ModelSpec spec = spec_with(R"("architectures": ["Ernie4_5_ForCausalLM"], )" + keys);
    EXPECT_EQ(!spec.layout.transposed.empty(), paddle) << keys;
    EXPECT_EQ(spec.head_dim, 128);
  }
}

TEST(ModelSpec, Gpt2NamesItsOwnKeys) {
  const test::ScratchFolder folder;
  for (const auto& [keys, named] : std::initializer_list<std::pair<std::string, const char*>>{
           {R"("activation_function": "relu")", "'relu'; expected gelu_new"},
           {R"("n_head": 7)", "n_embd (768) is no multiple of n_head (7)"},
           {R"("n_positions": 0)", "n_positions is 0"},
           {R"("layer_norm_epsilon": -1)", "layer_norm_epsilon"}}) {
    folder.write("config.json", R"({"architectures": ["GPT2LMHeadModel"], )" + keys + "}");
    EXPECT_THAT(test::rejection([&] { read_model_spec(folder.path()); }), HasSubstr(named));
  }
}

TEST(Partition, ARankHoldsEveryKvHeadThatItsQueriesRead) {
  const Partition three(spec_with(R"("intermediate_size": 20)"), 3);
  EXPECT_THAT(three.heads, ElementsAre(Range{0, 4}, Range{4, 9}, Range{9, 14}));
  EXPECT_THAT(three.kv_heads, ElementsAre(Range{0, 1}, Range{0, 2}, Range{1, 2}));
  EXPECT_THAT(three.intermediate, ElementsAre(Range{0, 0}, Range{0, 16}, Range{16, 20}));
}

TEST(Rotary, AgreesWithTheCLibraryAtAnyPosition) {
  const RopeSpec rope = spec_with(R"("rope_theta": 10000)").rope;
  std::vector<float> rotation(64);
  for (const int position : {0, 1, 2, 3, 5, 1000, 131071, 10'000'000}) {
    write_rotation(rope, position, rotation);
    for (int i = 0; i < 32; ++i) {
      const double angle = static_cast<float>(position) * rope.inverse_frequencies[i];
      EXPECT_NEAR(rotation[i], std::cos(angle), 4e-8);
      EXPECT_NEAR(rotation[32 + i], std::sin(angle), 4e-8);
    }
  }
}

}  // namespace
}  // namespace baton
