#include "engine/text/chat_template.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/files.h"
#include "tests/support/paths.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using test::rejection;
using ::testing::AllOf;
using ::testing::HasSubstr;

ChatInput chat(const std::string& messages = R"([{"role": "user", "content": "Hi"}])") {
  return {.messages = Json::parse(messages)};
}

std::string render(const std::string& source, ChatInput input) {
  input.chat_template = source;
  return ChatTemplates().render(input);
}

class TemplateFolder : public ::testing::Test {
 protected:
  ChatTemplates load(const std::string& preferred = "") const {
    return ChatTemplates::from_folder(folder_.path(), preferred, Json::Object{{"bos_token", "<s>"}});
  }

  test::ScratchFolder folder_;
};

TEST_F(TemplateFolder, S21TheSeparateFileWinsAndWithNoneChatIsRefused) {
  folder_.write("tokenizer_config.json", R"({"chat_template": null})");
  EXPECT_EQ(load().source(), std::nullopt);
  EXPECT_THAT(rejection([&] { load().render(chat()); }), HasSubstr("the model has no chat template"));
  folder_.write("chat_template.json", R"({"chat_template": "legacy"})");
  EXPECT_EQ(load().render(chat()), "legacy");
  folder_.write("tokenizer_config.json", R"({"chat_template": "config {{ messages[0].content }}"})");
  EXPECT_EQ(load().render(chat()), "config Hi");
  folder_.write("chat_template.jinja", "file {{ messages[0].content }}\n");
  EXPECT_EQ(load().render(chat()), "file Hi");
  std::filesystem::remove(folder_.path() / "tokenizer_config.json");
  EXPECT_EQ(load().source(), "file {{ messages[0].content }}\n");
}

TEST_F(TemplateFolder, ToolsOrANameChooseAmongSeveral) {
  ChatInput with_tools = chat(), by_name = chat();
  with_tools.tools = Json::parse(R"([{"type": "function"}])");
  by_name.chat_template = "rag";
  folder_.write("tokenizer_config.json", R"({"chat_template": [{"name": "default", "template": "D"},
      {"name": "tool_use", "template": "T"}, {"name": "rag", "template": "R"}]})");
  EXPECT_EQ(load().render(chat()) + load().render(with_tools) + load().render(by_name), "DTR");
  EXPECT_EQ(load().source_for(chat()) + load().source_for(with_tools) + load().source_for(by_name), "DTR");
  EXPECT_EQ(load("rag").render(with_tools), "R");

  folder_.write("additional_chat_templates/tool_use.jinja", "t");
  folder_.write("additional_chat_templates/rag.jinja", "r");
  EXPECT_THAT(rejection([&] { load().render(chat()); }), HasSubstr("no default chat template"));
  folder_.write("chat_template.jinja", "d");
  EXPECT_EQ(load().render(chat()) + load().render(with_tools) + load().render(by_name), "dtr");
}

TEST_F(TemplateFolder, TheFlagBeatsTheCheckpointAndTheRequestBeatsBoth) {
  folder_.write("chat_template.jinja", "own");
  EXPECT_EQ(load("{{ 'flag' }}").render(chat()), "flag");
  EXPECT_EQ(load(folder_.write("other.jinja", "file").string()).render(chat()), "file");
  EXPECT_EQ(load("{{ 1 }}" + std::string(5000, 'x')).render(chat()).size(), 5001);  // too long for a path
  ChatInput input = chat();
  input.chat_template = "request";
  EXPECT_EQ(load("{{ 'flag' }}").render(input), "request");
  EXPECT_THAT(rejection([&] { load("typo.jinja"); }),
              HasSubstr("'typo.jinja' is neither a file nor a template"));
  EXPECT_THAT(rejection([&] { load(folder_.write("blank.jinja", "\r\n").string()); }),
              HasSubstr("blank.jinja is empty"));
}

TEST_F(TemplateFolder, S11NoOtherTemplateStandsInForOneThatCannotBeParsed) {
  folder_.write("tokenizer_config.json", R"({"chat_template": "fine"})");
  const auto broken = folder_.write("chat_template.jinja", "a\n{% if %}");
  const auto names_the_place = AllOf(HasSubstr("chat_template.jinja"), HasSubstr("line 2"));
  const ChatTemplates templates = load();
  EXPECT_THAT(rejection([&] { templates.render(chat()); }), names_the_place);
  EXPECT_THAT(rejection([&] { load(broken.string()); }), names_the_place);
  EXPECT_THAT(rejection([&] { render("\n\n{{", chat()); }), HasSubstr("line 3"));
}

TEST_F(TemplateFolder, AMalformedKeyNamesItsFile) {
  for (const std::string key : {"3", R"([{"name": "default"}])", R"(["x"])"}) {
    folder_.write("tokenizer_config.json", R"({"chat_template": )" + key + "}");
    EXPECT_THAT(rejection([&] { load(); }), HasSubstr("tokenizer_config.json")) << key;
  }
}

TEST_F(TemplateFolder, VariablesOverrideSpecialTokens) {
  const ChatTemplates templates = load("{{ bos_token, think, tools, documents, add_generation_prompt }}");
  ChatInput input = chat();
  EXPECT_EQ(templates.render(input), "('<s>', Undefined, None, None, True)");
  input.variables = Json::Object{{"bos_token", "B"}, {"think", false}};
  EXPECT_EQ(templates.render(input), "('B', False, None, None, True)");
  input.variables = Json::Object{{"messages", 1}};
  EXPECT_THAT(rejection([&] { templates.render(input); }), HasSubstr("chat_template_kwargs"));
}

TEST_F(TemplateFolder, ARequestsTemplateReachesNothingButItsOwnOutput) {
  const std::string own = "{{ bos_token }}{{ mine }}{{ range(2)|list }}{{ messages|length }}";
  const std::string file = folder_.write("chat_template.jinja", own);
  const ChatTemplates templates = load();
  const auto outcome = [&](const std::string& source) {
    ChatInput input = chat();
    input.chat_template = source;
    std::string text;
    const std::string error = test::rejection([&] { text = templates.render(input); });
    EXPECT_EQ(templates.render(chat()), "<s>[0, 1]1") << "after " << source;
    return text.empty() ? error : text;
  };
  EXPECT_EQ(outcome(file), file);
  EXPECT_EQ(outcome("../chat_template.jinja"), "../chat_template.jinja");
  for (const char* tag : {"include '{}'", "extends '{}'", "import '{}' as m", "from '{}' import m"}) {
    const std::string source = "{% " + fmt::format(fmt::runtime(tag), file) + " %}";
    EXPECT_THAT(outcome(source), HasSubstr("cannot be parsed")) << source;
  }
  for (const std::string name : {"self", "config", "environ", "os", "open", "__builtins__", "''.__class__",
                                 "range.__globals__", "cycler.__init__", "messages|attr('__class__')"}) {
    EXPECT_EQ(outcome("{{ " + name + " is defined }}"), "False") << name;
  }
  EXPECT_EQ(outcome("{% set bos_token = 1 %}{% set mine = 2 %}{% set range = 3 %}."), ".");
  for (const char* change :
       {"{{ messages.append(1) }}", "{{ messages[0].update(a=1) }}", "{% set range.a = 1 %}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "{{ 'a' * 2 ** 40 }}"}) {
    EXPECT_THAT(outcome(change), HasSubstr("cannot render")) << change;
  }
}

TEST(ChatMessages, TextPartsAreJoinedUnlessTheTemplateLoopsOverThem) {
  const ChatInput input = chat(
      R"([{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}])");
  EXPECT_EQ(render("{% for m in messages %}{{ m.content }}{% endfor %}", input), "a\nb");
  for (const std::string parts : {"m.content", "m['content']|list", "m.get('content')[0:]", "alias"}) {
    EXPECT_EQ(render("{% for m in messages %}{% set alias = m.content %}{% for p in " + parts +
                         " %}<{{ p.text }}>{% endfor %}{% endfor %}",
                     input),
              "<a><b>")
        << parts;
  }
}

TEST(ChatMessages, NullsAreDroppedAndArgumentsParsed) {
  const ChatInput input = chat(R"([
      {"role": "assistant", "content": null, "name": null, "tool_calls": [
          {"function": {"arguments": "{\"z\": 1, \"a\": [2.0]}"}}, {"function": {"arguments": ""}}]},
      {"role": "assistant", "tool_calls": [], "reasoning": "r"}])");
  EXPECT_EQ(render("{{ messages[0] }}", input),
            "{'role': 'assistant', 'content': '', 'tool_calls': [{'function': {'arguments': {'z': 1, 'a': "
            "[2.0]}}}, {'function': {'arguments': {}}}]}");
  EXPECT_EQ(
      render("{% set m = messages[1] %}{{ m.content, 'tool_calls' in m, m.reasoning_content, m.thinking }}",
             input),
      "('', False, 'r', 'r')");
}

TEST(ChatMessages, ABadMessageNamesItsField) {
  const std::pair<const char*, const char*> cases[] = {
      {"{}", "messages"},
      {"[1]", "messages[0]"},
      {R"([{"content": "a"}])", "messages[0].role"},
      {R"([{"role": "user"}])", "messages[0].content"},
      {R"([{"role": "assistant", "tool_calls": [5]}])", "messages[0].tool_calls[0].function"},
      {R"([{"role": "user", "content": 1}])", "messages[0].content"},
      {R"([{"role": "user", "content": [{"type": "image_url"}]}])", "messages[0].content[0].type"},
      {R"([{"role": "user", "content": [{"type": "text"}]}])", "messages[0].content[0].text"},
      {R"([{"role": "assistant", "tool_calls": [{"function": {"arguments": "{x"}}]}])",
       "messages[0].tool_calls[0].function.arguments"},
  };
  for (const auto& [messages, field] : cases) {
    try {
      render("", chat(messages));
      ADD_FAILURE() << "accepted " << messages;
    } catch (const InputError& error) {
      EXPECT_EQ(error.field(), field);
      EXPECT_THAT(error.what(), HasSubstr(field));
    }
  }
}

TEST(ChatMessages, TheFinalMessageCanBeLeftOpen) {
  ChatInput input = chat(
      R"([{"role": "user", "content": "It is"}, {"role": "assistant", "content": [{"type": "text", "text": "It is "}]}])");
  input.continue_final_message = true;
  EXPECT_THAT(rejection([&] { render("", input); }), HasSubstr("cannot both be true"));
  input.add_generation_prompt = false;
  const auto each = [&](const std::string& body) {
    return render("{% for m in messages %}<" + body + ">{% endfor %}", input);
  };
  EXPECT_EQ(each("{{ m.content }}"), "<It is><It is ");
  EXPECT_EQ(each("{{ m.content|trim }}"), "<It is><It is");
  EXPECT_EQ(each("{% for p in m.content %}{{ p.text }}{% endfor %}"), "<><It is ");
  EXPECT_THAT(rejection([&] { each("{{ m.role }}"); }), HasSubstr("drops or alters the final message"));
  input.messages = Json::Array{};
  EXPECT_THAT(rejection([&] { each(""); }), HasSubstr("no final text"));
}

class PublishedTemplates : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder_)) GTEST_SKIP() << folder_ << " is absent";
    table_ = Json::parse_file(folder_ / "expected.json");
  }

  const std::filesystem::path folder_ = test::shared_data("chat-templates");
  Json table_;
};

TEST_F(PublishedTemplates, S11RenderAsInTransformers) {
  ASSERT_FALSE(table_["expected"].as_object().empty());
  for (const auto& [file, outputs] : table_["expected"].as_object()) {
    const auto templates = ChatTemplates::from_folder(folder_, (folder_ / file).string(), {});
    for (const auto& [name, expected] : outputs.as_object()) {
      const Json& given = table_["cases"][name];
      const ChatInput input{
          .messages = given["messages"], .tools = given["tools"], .variables = table_["variables"]};
      Json output;
      const std::string error = rejection([&] { output = templates.render(input); });
      EXPECT_EQ(output.dump(), expected.dump()) << file << ", " << name << ": " << error;
    }
  }
}

// A request's own template gets steps only in proportion to its input.
TEST_F(PublishedTemplates, RenderALongConversationInLinearWork) {
  Json::Array messages;
  for (int i = 0; i < 8001; ++i) {
    messages.emplace_back(
        Json::Object{{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", "é" + std::string(300, 'x')}});
  }
  const ChatInput input{.messages = messages, .variables = table_["variables"]};
  for (const char* file :
       {"Qwen-Qwen3-0.6B.jinja", "meta-llama-Llama-3.1-8B-Instruct.jinja", "Qwen3.5-4B.jinja"}) {
    EXPECT_GT(render(read_text_file(folder_ / file), input).size(), 8001 * 300) << file;
  }
}

}  // namespace
}  // namespace baton
