// The parsers of reasoning and tool calls, and their choice from a chat template.
#include <gmock/gmock.h>

#include <random>

#include "common/errors.h"
#include "common/utf8.h"
#include "engine/text/output/output_parser.h"
#include "engine/text/output/tool_prompt.h"
#include "tests/support/paths.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using Kind = OutputPiece::Kind;
using testing::HasSubstr;
using testing::Not;

OutputForm form_of(const ReasoningSyntax* reasoning, const CallSyntax* calls,
                   ReasoningStart start = ReasoningStart::kBefore) {
  OutputForm form{.reasoning = reasoning, .start = start};
  if (calls) form.calls = CallRules{.syntax = calls, .names = {"add", "now"}};
  return form;
}

/// `cuts` are offsets, in order.
OutputPieces parse(const OutputForm& form, std::string_view text, std::vector<size_t> cuts = {}) {
  OutputParser parser(form);
  OutputPieces joined;
  cuts.push_back(text.size());
  for (size_t i = 0, begin = 0; i < cuts.size(); begin = cuts[i++]) {
    for (const OutputPiece& piece : parser.push(text.substr(begin, cuts[i] - begin), i + 1 == cuts.size())) {
      const bool marks = piece.kind == Kind::kCall || piece.kind == Kind::kCallEnd;
      marks ? joined.push_back(piece) : add_text(joined, piece.kind, piece.text);
    }
  }
  return joined;
}

/// Such as "(reasoning)content@add{}!", where ! ends a whole call.
std::string show(const OutputPieces& pieces) {
  std::string text;
  for (const auto& [kind, more] : pieces) {
    text += kind == Kind::kReasoning ? '(' + more + ')'
            : kind == Kind::kCall    ? '@' + more
            : kind == Kind::kCallEnd ? "!"
                                     : more;
  }
  return text;
}

/// Insists on the same result whole, byte by byte, and cut in two at every offset.
std::string read(const OutputForm& form, std::string_view text) {
  const std::string whole = show(parse(form, text));
  std::vector<size_t> every;
  for (size_t offset = 0; offset <= text.size(); ++offset) {
    EXPECT_EQ(show(parse(form, text, {offset})), whole) << "cut at " << offset;
    every.push_back(offset);
  }
  EXPECT_EQ(show(parse(form, text, every)), whole);
  return whole;
}

const OutputForm kHermes = form_of(nullptr, &kHermesCalls), kLlama = form_of(nullptr, &kLlamaCalls);
const OutputForm kThinks = form_of(&kThinkReasoning, nullptr);

TEST(Calls, S13_ACallUnderAnyChunking) {
  const std::string text = R"(<tool_call>{"name": "add", "arguments": {"xs": [{"n": 12}]}}</tool_call>)";
  EXPECT_EQ(read(kHermes, text), R"(@add{"xs": [{"n": 12}]}!)");
  EXPECT_EQ(
      parse(kHermes, text),
      (OutputPieces{{Kind::kCall, "add"}, {Kind::kArguments, R"({"xs": [{"n": 12}]})"}, {Kind::kCallEnd}}));
}

TEST(Reasoning, S14_ABlockUnderAnyChunking) { EXPECT_EQ(read(kThinks, "<think>a<b</think>yes"), "(a<b)yes"); }

TEST(Reasoning, S15_ThePromptMayOpenOrCloseTheBlock) {
  const auto after = [](std::string_view prompt, std::string_view output, std::string_view continued = "") {
    return read(form_of(&kThinkReasoning, nullptr, reasoning_start(kThinkReasoning, prompt, continued)),
                output);
  };
  EXPECT_EQ(after("assistant\n<think>", "hmm</think>42"), "(hmm)42");
  EXPECT_EQ(after("<think>\n", "<think>\nhmm\n</think>\n\n42"), "(hmm)42");
  EXPECT_EQ(after("<think>\n", "</think>42"), "42");
  EXPECT_EQ(after("<think>\n\n</think>\n\n", "42"), "42");
  EXPECT_EQ(after("user: what is <think>?\nassistant:", "42"), "42");
  EXPECT_EQ(after("<think>so", " far</think>42", "<think>so"), "( far)42");
  EXPECT_EQ(after("It is", "\n<think>", "It is"), "\n<think>");
}

TEST(Reasoning, OnlyTagsAndTheNewlinesBesideThemAreDropped) {
  EXPECT_EQ(read(kThinks, "\n<think>\na\n\nb\n</think>\n\n  c\n"), "(a\n\nb)  c\n");
  EXPECT_EQ(read(kThinks, "\na <think>b</think>"), "\na <think>b</think>");
  EXPECT_EQ(read(kThinks, "<think>a\n</thi"), "(a\n</thi)");
  EXPECT_EQ(read(kThinks, "<thi"), "<thi");
}

TEST(Reasoning, ErnieAlsoEnclosesItsAnswer) {
  const OutputForm form = form_of(&kErnieReasoning, call_syntax("ernie-x1"), ReasoningStart::kInside);
  EXPECT_EQ(read(form, "a\n</think>\n\n<response>\nb\nc\n</response>\n"), "(a)b\nc");
  EXPECT_EQ(read(form, "a\n</think>\n<b>"), "(a)<b>");
  EXPECT_EQ(
      read(form, "a\n</think>\n\n\n<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n</tool_call>\n"),
      "(a)@now{}!");
}

TEST(Calls, ModelsMayDepartFromTheTemplate) {
  const std::pair<std::string, std::string> cases[] = {
      {"Yes.\n<tool_call>\n{\"name\": \"now\"}\n</tool_call>\n<tool_call>{\"name\": "
       "\"now\"}</tool_call>\nSo.",
       "Yes.@now{}!@now{}!\nSo."},
      {R"(<tool_call>{"arguments": {"a": 1}, "name": "add"}</tool_call>)", R"(@add{"a":1}!)"},
      {R"(<tool_call>{"name": "add", "arguments": "{\"a\": 1}"})", R"(@add{"a":1}!)"},
      {R"(<tool_call>{"name": "add", "parameters": {}, "id": "1"}}</tool)", "@add{}!"},
      {R"(<tool_call>{"name": "add", "arguments": {}</tool_call>)", "@add{}!"},
      {R"(<tool_call>[{"name": "now"}, {"name": "add", "arguments": {}}]</tool_call>)", "@now{}!@add{}!"},
      {R"(<tool_call>{"name": "now"} <tool_call><tool_call>{"name": "now"})", "@now{}! <tool_call>@now{}!"},
      {R"(<tool_call>{"name": "add", "arguments": {"a": "}\"</tool_call>"}})",
       R"(@add{"a": "}\"</tool_call>"}!)"},
      {"<tool_call>{\"name\": \"add\", \"arguments\": {\"a\": \"1\n2\"}}", R"(@add{"a": "1\n2"}!)"},
  };
  for (const auto& [text, wanted] : cases) EXPECT_EQ(read(kHermes, text), wanted);
}

TEST(Calls, WhatIsMalformedOrCutOffLosesNoText) {
  for (const std::string text : {"a <tool_call> b", "a\n<tool_c", R"(<tool_call>{"name": "ad)",
                                 "<tool_call>{'name': 'add'}</tool_call>",
                                 R"(<tool_call>{"name": "other", "arguments": {}}</tool_call>)",
                                 R"(<tool_call>{"name": "add", "args": {"a": 1}})",
                                 R"(<tool_call>{"name": "add", "arguments": [1]})"}) {
    EXPECT_EQ(read(kHermes, text), text);
  }
  EXPECT_EQ(read(kHermes, R"(<tool_call>{"name": "add", "arguments": {"a": "b)"), R"(@add{"a": "b)");
  EXPECT_EQ(
      parse(kHermes, R"(<tool_call>{"name": "add", "arguments": {"a": 1,}}</tool_call>)"),
      (OutputPieces{
          {Kind::kCall, "add"}, {Kind::kArguments, R"({"a": 1,)"}, {Kind::kContent, "}}</tool_call>"}}));
}

TEST(Calls, ABareCallBeginsTheAnswerOrFollowsItsTag) {
  EXPECT_EQ(read(kLlama, R"({"type": "function", "name": "add", "parameters": {"a": 1}}; {"name": "now"})"),
            R"(@add{"a": 1}!@now{}!)");
  EXPECT_EQ(read(kLlama, R"(So. <|python_tag|>{"name": "now", "parameters": {}})"), "So.@now{}!");
  for (const std::string text : {R"( {"name": "Ann", "age": 3})", R"(Write {"name": "now"})", "[1, 2]", " "})
    EXPECT_EQ(read(kLlama, text), text);
  const std::string long_answer = R"({"story": ")" + std::string(1000, 'a');
  EXPECT_EQ(show(OutputParser(kLlama).push(long_answer, false)), long_answer);
}

TEST(Calls, ArgumentsLeaveAsTheyComeAndACallInReasoningIsNone) {
  const OutputForm form = form_of(&kThinkReasoning, &kHermesCalls);
  OutputParser parser(form);
  EXPECT_EQ(show(parser.push(R"(<think><tool_call>{"name": "now"}</think>)", false)),
            R"((<tool_call>{"name": "now"}))");
  EXPECT_EQ(show(parser.push(R"(<tool_call>{"name": "add", "arguments": {"a)", false)), R"(@add{"a)");
  EXPECT_FALSE(parser.has_whole_call());
  EXPECT_EQ(show(parser.push(R"(": 1})", false)), R"(": 1}!)");
  EXPECT_TRUE(parser.has_whole_call());
}

TEST(Calls, WithoutParallelCallsASecondIsText) {
  OutputForm form = kLlama;
  form.calls->parallel = false;
  EXPECT_EQ(read(form, R"({"name": "now"}; {"name": "add"})"), R"(@now{}!; {"name": "add"})");
}

// A parser that looked back over its text would not end.
TEST(Calls, MegabytesOfAnyRepetitionAreParsed) {
  const OutputForm form = form_of(&kErnieReasoning, &kHermesCalls);
  for (const std::string_view unit : {"\n", "<tool_call>{\"", "\"a\":{},"}) {
    std::string text = unit == "\n" ? "" : "<tool_call>{";
    while (text.size() < 1 << 20) text += unit;
    EXPECT_TRUE(show(parse(form, text)) == text) << unit;
  }
}

bool is_json(std::string_view text) {
  try {
    Json::parse(text);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

std::string random_text(std::mt19937& random, const std::vector<std::string_view>& parts, unsigned most) {
  std::string text;
  for (unsigned left = random() % most; left > 0; --left) {
    const std::string_view part = parts[random() % parts.size()];
    text += random() % 8 == 0 && part[0] > 0 ? part.substr(0, random() % part.size()) : part;
  }
  return text;
}

TEST(Output, AnyChunkingOfAnyOutputParsesAsTheWholeDoes) {
  const std::vector<std::string_view> parts = {"<think>",
                                               "</think>",
                                               "<response>",
                                               "</response>",
                                               "<tool_call>",
                                               "</tool_call>",
                                               "<|python_tag|>",
                                               "\n",
                                               " ",
                                               "é",
                                               "<",
                                               "{",
                                               "}",
                                               "}}",
                                               "[",
                                               "]",
                                               ",",
                                               ";",
                                               "\"",
                                               "\\",
                                               R"("a": 1)",
                                               R"("b": "x")",
                                               R"({"name": "now"})",
                                               R"({"name": "add", "arguments": {)",
                                               R"(<tool_call>{"name": "add", "arguments": {)"};
  std::mt19937 random(1);
  int whole_calls = 0, broken_calls = 0;
  for (int round = 0; round < 10000; ++round) {
    const OutputForm form =
        form_of(random() % 2 ? &kThinkReasoning : &kErnieReasoning,
                random() % 2 ? &kHermesCalls : &kLlamaCalls, ReasoningStart(random() % 4));
    const std::string text = random_text(random, parts, 16);
    std::vector<size_t> cuts;
    for (size_t offset = 0, rarity = 1 + random() % 8; offset <= text.size(); ++offset) {
      if (random() % rarity == 0) cuts.push_back(offset);
    }
    const OutputPieces whole = parse(form, text);
    ASSERT_EQ(parse(form, text, cuts), whole) << text;
    // No tag or call has an é, so each must come out, and in one piece.
    EXPECT_EQ(std::ranges::count(show(whole), '\xa9'), std::ranges::count(text, '\xa9')) << text;
    for (size_t i = 0; i < whole.size(); ++i) {
      ASSERT_THAT(Json(whole[i].text).dump(), Not(HasSubstr(std::string(kReplacementCharacter)))) << text;
      if (whole[i].kind != Kind::kArguments) continue;
      const bool ends = i + 1 < whole.size() && whole[i + 1].kind == Kind::kCallEnd;
      ASSERT_EQ(is_json(whole[i].text), ends) << text;
      ASSERT_TRUE(is_json(close_json(whole[i].text))) << text;
      ++(ends ? whole_calls : broken_calls);
    }
  }
  EXPECT_GT(std::min(whole_calls, broken_calls), 300);
}

TEST(JsonScanner, TakesWhatTheParserTakes) {
  const std::vector<std::string_view> parts = {"{", "}",  "[",     "]",      "]",   ",",       ":",
                                               " ", "\"", "\"a\"", "\"a\":", "\\n", "\\u00e9", "-",
                                               "0", "12", ".5",    "e1",     "E-",  "true",    "null"};
  std::mt19937 random(1);
  int valid = 0;
  for (int round = 0; round < 20000; ++round) {
    const std::string text = '[' + random_text(random, parts, 6) + ']';
    JsonScanner scanner;
    const bool taken =
        std::ranges::all_of(text, [&](char byte) { return scanner.push(byte); }) && scanner.depth() == 0;
    if (taken && text.find("e11") != std::string::npos) continue;  // beyond a double
    ASSERT_EQ(taken, is_json(text)) << text;
    valid += taken;
  }
  EXPECT_GT(valid, 2000);
  EXPECT_EQ(close_json(R"({"a": [1, {"b": "c)"), R"({"a": [1, {}]})");
  EXPECT_EQ(close_json(R"({"a": 1.5, "b": tr)"), R"({"a": 1.5})");
}

TEST(Parsers, HaveTheNamesOfOtherServers) {
  EXPECT_EQ(reasoning_syntax("deepseek_r1"), reasoning_syntax("qwen3"));
  EXPECT_EQ(reasoning_syntax("ernie-45-vl"), &kErnieReasoning);
  EXPECT_EQ(call_syntax("none"), nullptr);
  EXPECT_THAT(test::rejection([] { call_syntax("other"); }),
              HasSubstr("--tool-call-parser is 'other'; expected one of: auto, none, generic, hermes"));
}

class PublishedTemplates : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder_)) GTEST_SKIP() << folder_ << " is absent";
  }

  ChatTemplates load(const std::string& name) const {
    return ChatTemplates::from_folder(folder_, folder_ / (name + ".jinja"),
                                      Json::Object{{"bos_token", "<s>"}, {"eos_token", "</s>"}});
  }

  const std::filesystem::path folder_ = test::shared_data("chat-templates");
};

TEST_F(PublishedTemplates, ChooseTheParsersAndShowTheModelItsCallsAsItWouldWriteThem) {
  const std::tuple<std::string, bool, const CallSyntax*> cases[] = {
      {"Qwen-Qwen3-0.6B", true, &kHermesCalls},
      {"Qwen-QwQ-32B", true, &kHermesCalls},
      {"Qwen-Qwen2.5-7B-Instruct", false, &kHermesCalls},
      {"NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use", false, &kHermesCalls},
      {"meta-llama-Llama-3.1-8B-Instruct", false, &kLlamaCalls},
      {"meta-llama-Llama-3.3-70B-Instruct", false, &kLlamaCalls},
      {"deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", true, &kGenericCalls},
      {"Qwen3.5-4B", true, &kGenericCalls},
      {"GLM-4.6", true, &kGenericCalls},
      {"mistralai-Mistral-Nemo-Instruct-2407", false, &kGenericCalls},
      {"microsoft-Phi-3.5-mini-instruct", false, &kGenericCalls},
  };
  for (const auto& [name, reasons, syntax] : cases) {
    SCOPED_TRACE(name);
    const ChatTemplates templates = load(name);
    EXPECT_EQ(detect_reasoning(templates), reasons ? &kThinkReasoning : nullptr);
    ASSERT_EQ(detect_calls(templates).name, syntax->name);

    ChatInput input{.messages = Json::parse(R"([{"role": "user", "content": "Add."},
        {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function",
                                              "function": {"name": "add", "arguments": "{\"a\": [1, \"é\"]}"}}]},
        {"role": "tool", "tool_call_id": "call_1", "content": "The sum"}])"),
                    .tools = Json::parse(R"([{"type": "function", "function": {"name": "add",
        "description": "Adds up", "parameters": {"type": "object", "properties": {}}}}])")};
    fit_tools(input, templates, *syntax, true);
    const std::string prompt = templates.render(input);
    EXPECT_THAT(prompt, testing::AllOf(HasSubstr("Adds up"), HasSubstr("The sum")));
    const OutputPieces pieces =
        parse(form_of(nullptr, syntax), prompt.substr(prompt.rfind(syntax->start("add"))));
    ASSERT_GE(pieces.size(), 3);
    EXPECT_EQ(pieces[0].text, "add");
    EXPECT_EQ(Json::parse(pieces[1].text).dump(), R"({"a":[1,"é"]})");
  }
}

TEST_F(PublishedTemplates, LlamaTakesSeveralCallsBackEachWithItsResult) {
  const ChatTemplates templates = load("meta-llama-Llama-3.1-8B-Instruct");
  ChatInput input{.messages = Json::parse(R"([{"role": "user", "content": "Add."},
      {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "one", "arguments": "{}"}},
                                           {"id": "2", "function": {"name": "two", "arguments": "{}"}}]},
      {"role": "tool", "tool_call_id": "2", "content": "Second"},
      {"role": "tool", "tool_call_id": "3", "content": "Stray"},
      {"role": "tool", "tool_call_id": "1", "content": "First"}])")};
  fit_tools(input, templates, kLlamaCalls, false);
  EXPECT_THAT(templates.render(input), testing::ContainsRegex("Add.*\"one\".*First.*\"two\".*Second.*Stray"));
}

TEST_F(PublishedTemplates, Qwen3WritesAParsedTurnBackAsItWasGenerated) {
  const ChatTemplates templates = load("Qwen-Qwen3-0.6B");
  const std::string output =
      "<think>\nFirst.\n\nThen.\n</think>\n\nWait.\n<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": "
      "1}}\n</tool_call>";
  const OutputPieces pieces = parse(form_of(&kThinkReasoning, &kHermesCalls), output);
  ASSERT_EQ(pieces.size(), 5);
  const Json call =
      Json::Object{{"function", Json::Object{{"name", pieces[2].text}, {"arguments", pieces[3].text}}}};
  Json::Array messages(1, Json::Object{{"role", "user"}, {"content", "Add."}});
  const std::string prompt = templates.render({.messages = messages});
  messages.emplace_back(Json::Object{{"role", "assistant"},
                                     {"reasoning", pieces[0].text},
                                     {"content", pieces[1].text},
                                     {"tool_calls", Json::Array(1, call)}});
  messages.emplace_back(Json::Object{{"role", "tool"}, {"content", "1"}});
  EXPECT_THAT(templates.render({.messages = messages}), testing::StartsWith(prompt + output + "<|im_end|>"));
}

}  // namespace
}  // namespace baton
