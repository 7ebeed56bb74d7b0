#include "engine/pooling_choice.h"

#include <gmock/gmock.h>

#include "tests/support/paths.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class PoolingChoiceTest : public testing::Test {
 protected:
  PoolingChoiceTest() { folder_.write("config.json", "{}"); }

  void write_modules(std::initializer_list<std::string> kinds, std::string_view pooling = "{}") {
    Json::Array modules;
    for (const std::string& kind : kinds)
      modules.emplace_back(
          Json::Object{{"type", "sentence_transformers.models." + kind}, {"path", "1_" + kind}});
    folder_.write("modules.json", Json(modules).dump());
    folder_.write("1_Pooling/config.json", pooling);
  }

  std::optional<Pooling> chosen() const { return choose_pooling(config_, folder_.path(), spec_).pooling; }
  std::string refusal() const {
    return test::rejection([&] { chosen(); });
  }

  test::ScratchFolder folder_;
  Config config_;
  ModelSpec spec_{.architecture = "LlamaForCausalLM", .hidden_size = 64};
};

TEST_F(PoolingChoiceTest, AModelThatGeneratesIsConvertedOnlyWhenAsked) {
  EXPECT_EQ(chosen(), std::nullopt);
  config_.pooling = {.convert = "embed"};
  EXPECT_EQ(chosen(), (Pooling{PoolingType::kLast, true}));
  config_.pooling = {.runner = "pooling"};
  EXPECT_EQ(chosen(), (Pooling{PoolingType::kLast, true}));
  config_.pooling.convert = "none";
  EXPECT_THAT(refusal(), HasSubstr("LlamaForCausalLM only generates"));
  config_.pooling = {.normalize = false};
  EXPECT_THAT(refusal(), HasSubstr("add --convert embed"));
}

TEST_F(PoolingChoiceTest, AModelWithoutAHeadOnlyEmbeds) {
  spec_.headless = true;
  EXPECT_EQ(chosen(), Pooling{});
  config_.pooling.runner = "generate";
  EXPECT_THAT(refusal(), HasSubstr("needs an output head"));
}

TEST_F(PoolingChoiceTest, TheFilesDecideInBothSpellingsAndTheFlagsWin) {
  folder_.write("1_Pooling/config.json",
                R"({"pooling_mode_cls_token": true, "pooling_mode_lasttoken": false})");
  EXPECT_EQ(chosen(), (Pooling{PoolingType::kCls, true}));
  write_modules({"Transformer", "Pooling"}, R"({"pooling_mode": "mean"})");
  EXPECT_EQ(chosen(), (Pooling{PoolingType::kMean, false}));
  write_modules({"Transformer", "Pooling", "Normalize"}, R"({"pooling_mode": ["lasttoken"]})");
  EXPECT_EQ(chosen(), (Pooling{PoolingType::kLast, true}));
  config_.pooling = {.type = "CLS", .normalize = false, .dimensions = 8};
  EXPECT_EQ(chosen(), (Pooling{PoolingType::kCls, false, 8}));
  config_.pooling = {.runner = "generate"};
  EXPECT_EQ(chosen(), std::nullopt);
}

TEST_F(PoolingChoiceTest, WhatBatonLacksIsNamed) {
  write_modules({"Transformer", "Pooling", "Dense"});
  EXPECT_THAT(refusal(), AllOf(HasSubstr("modules.json"), HasSubstr("models.Dense")));
  write_modules({"Pooling"}, R"({"pooling_mode_max_tokens": true, "pooling_mode_mean_tokens": true})");
  EXPECT_THAT(refusal(), AllOf(HasSubstr("1_Pooling/config.json"), HasSubstr("max_tokens and mean_tokens")));
  config_.pooling = {.type = "MEAN", .dimensions = 65};
  EXPECT_THAT(refusal(), HasSubstr("65 dimensions, and the model has 64"));
  folder_.write("config.json", R"({"is_causal": false})");
  EXPECT_THAT(refusal(), HasSubstr("both directions"));
  config_.splitwise.role = "prefill";
  EXPECT_THAT(refusal(), HasSubstr("--splitwise-role prefill"));
}

TEST_F(PoolingChoiceTest, ABrokenFileIsNamed) {
  write_modules({"Pooling"}, "{");
  EXPECT_THAT(refusal(), HasSubstr("1_Pooling/config.json"));
  write_modules({"Pooling"});
  folder_.write("sentence_bert_config.json", R"({"max_seq_length": "long"})");
  EXPECT_THAT(refusal(), AllOf(HasSubstr("sentence_bert_config.json"), HasSubstr("max_seq_length")));
  folder_.write("modules.json", R"([{"type": "sentence_transformers.models.Pooling", "path": "../other"}])");
  EXPECT_THAT(refusal(), AllOf(HasSubstr("modules.json"), HasSubstr("outside")));
}

}  // namespace
}  // namespace baton
