#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "engine/text/jinja/template.h"
#include "tests/support/paths.h"
#include "tests/support/rejects.h"

namespace baton::jinja {
namespace {

using ::testing::StartsWith;

std::string render(const std::string& source) { return Template(source).render({}); }

std::string error_of(const std::string& source) {
  return test::rejection([&] { render(source); });
}

// The table comes from tests/fixtures/make_jinja_cases.py.
TEST(Jinja, RendersOrFailsAsJinja2Does) {
  const Json table = Json::parse_file(test::fixture("jinja/expected.json"));
  size_t cases = 0;
  for (const auto& [group, rows] : table["groups"].as_object()) {
    for (const Json& row : rows.as_array()) {
      const std::string& source = row.as_array()[0].as_string();
      Json output;
      const std::string error =
          test::rejection([&] { output = Template(source).render(table["variables"].as_object()); });
      EXPECT_EQ(output.dump(), row.as_array()[1].dump()) << group << ": " << source << "\n" << error;
      ++cases;
    }
  }
  EXPECT_GT(cases, 400);
}

TEST(Jinja, S11SlicesAndCallsMethods) {
  EXPECT_EQ(render("{{ [1,2,3][::-1] | join(',') }}"), "3,2,1");
  EXPECT_EQ(render("{{ 'a|b'.split('|')[-1] }}"), "b");
}

TEST(Jinja, S12TojsonKeepsOrderAndEscapesNoHtml) {
  const std::string map = "{{ {'z': 'é<&>/', 'a': [1, 2.0, none]} | ";
  EXPECT_EQ(render(map + "tojson }}"), R"({"z": "é<&>/", "a": [1, 2.0, null]})");
  EXPECT_EQ(render(map + "tojson(ensure_ascii=true) }}"), R"({"z": "\u00e9<&>/", "a": [1, 2.0, null]})");
  EXPECT_EQ(render(map + "tojson(ensure_ascii=false, indent=2) }}"),
            "{\n  \"z\": \"é<&>/\",\n  \"a\": [\n    1,\n    2.0,\n    null\n  ]\n}");
}

TEST(Jinja, S11SyntaxErrorsNameTheirLine) {
  EXPECT_EQ(error_of("a\n{# b\n#}\n{{ 1 + }}"), "line 4: expected an expression, not '}}'");
  EXPECT_EQ(error_of("a\r\n\r\n{%- frob %}"), "line 3: unknown tag 'frob'");
  EXPECT_EQ(error_of("{% for x in y %}\n{% endif %}"),
            "line 2: unknown tag 'endif'; the open block ends with 'endfor'");
  EXPECT_EQ(error_of("{% if x %}\n\nb"), "line 3: expected 'endif', but the template ends");
  EXPECT_EQ(error_of("\n{{ 'a\nb\nc }}"), "line 2: a string is not closed");
  EXPECT_EQ(error_of("{{ x\n | frob }}"), "line 2: no filter is named 'frob'");
}

TEST(Jinja, ATemplateMustBeUtf8) {
  for (const char* source : {"é\n\x84{{ 1 }}", "\n{{ '\xE9' }}", "\n\xF0\x9F"})
    EXPECT_EQ(error_of(source), "line 2: the template is not valid UTF-8");
}

TEST(Jinja, RenderingErrorsNameTheirLineAndCause) {
  EXPECT_EQ(error_of("\n\n{{ raise_exception('roles must alternate') }}"), "line 3: roles must alternate");
  EXPECT_EQ(error_of("{% macro m() %}\n{{ x.y }}{% endmacro %}\n{{ m() }}"), "line 2: 'x' is undefined");
  EXPECT_EQ(error_of("{% macro m() %}\na{% endmacro %}\n{{ m() + 1 }}"),
            "line 3: unsupported operand types for +: 'str' and 'int'");
  EXPECT_EQ(error_of("{{ [1,\n {}.a.b] }}"), "line 2: 'dict' has no attribute 'a'");
  EXPECT_THAT(error_of("{{ [].append(1) }}"), StartsWith("line 1: list.append() is not allowed"));
  EXPECT_LT(error_of("{{ raise_exception('x' * 100000) }}").size(), 2000);
}

TEST(Jinja, ThreadsShareATemplate) {
  const Template shared(
      "{% set ns = namespace(s='>') %}{% for i in range(500) %}{% set ns.s = ns.s ~ x %}{% endfor %}{{ ns.s "
      "}}");
  std::vector<std::jthread> threads;
  for (const char letter : {'a', 'b', 'c', 'd'}) {
    threads.emplace_back([&, letter] {
      for (int i = 0; i < 20; ++i)
        EXPECT_EQ(shared.render({{"x", std::string(1, letter)}}), ">" + std::string(500, letter));
    });
  }
}

}  // namespace
}  // namespace baton::jinja
