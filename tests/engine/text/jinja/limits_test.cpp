#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/text/jinja/template.h"
#include "tests/support/rejects.h"

namespace baton::jinja {
namespace {

using ::testing::HasSubstr;

std::string error_of(const std::string& source,
                     const Limits& limits = {.steps = 2'000'000, .bytes = 1 << 20}) {
  return test::rejection([&] { Template(source).render({}, limits); });
}

std::string times(int count, const std::string& text) {
  std::string repeated;
  while (count-- > 0) repeated += text;
  return repeated;
}

/// Sets `ns.x` to `first`, then `count` times to `next`, and prints `result`.
std::string iterated(const std::string& first, int count, const std::string& next,
                     const std::string& result = "''") {
  return "{% set ns = namespace(x=" + first + ") %}{% for i in range(" + std::to_string(count) +
         ") %}{% set ns.x = " + next + " %}{% endfor %}{{ " + result + " }}";
}

TEST(JinjaLimits, NestingInTheSourceIsBounded) {
  for (const char* opener : {"(", "[", "{1:", "-", "not ", "f(", "x[", "1 if x else "}) {
    EXPECT_THAT(error_of("{{ " + times(20000, opener) + "1 }}"), HasSubstr("nested more than")) << opener;
  }
  for (const char* link : {"+1", ".a", "|e", "()", " or x", " if x", "[0]"}) {
    EXPECT_THAT(error_of("{{ x" + times(20000, link) + " }}"), HasSubstr("nested more than")) << link;
  }
  EXPECT_THAT(error_of(times(20000, "{% if x %}")), HasSubstr("nested more than"));
  EXPECT_THAT(error_of("{% set " + times(20000, "(") + "x"), HasSubstr("nested more than"));
  EXPECT_THAT(error_of(std::string(2 << 20, 'a')), HasSubstr("at most 1048576 bytes"));
  EXPECT_EQ(Template("{% if x %}" + times(5000, "{% elif x %}") + "{% else %}z{% endif %}").render({}), "z");
}

TEST(JinjaLimits, RecursionIsBounded) {
  for (const char* source : {
           "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
           "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
           "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
           "{% set ns = namespace() %}{% set ns.a = [ns] %}{{ ns }}",
           "{% set n = namespace() %}{% set n.g = ([n] * 999)|map('attr', 'g')|map('first') %}{{ n.g|list }}",
       }) {
    EXPECT_THAT(error_of(source), HasSubstr("recurses more than")) << source;
  }
}

TEST(JinjaLimits, NestingOfValuesIsBounded) {
  for (const char* next : {"[ns.x]", "{1: ns.x}", "ns.x|select", "cycler(ns.x)", "[1]|map('d', ns.x)",
                           "[ns.x].copy", "ns.x + [ns.x]"}) {
    EXPECT_THAT(error_of(iterated("[1]", 5000, next)), HasSubstr("nested more than")) << next;
  }
}

TEST(JinjaLimits, ALongChainOfNamespacesIsFreedWithoutRecursion) {
  EXPECT_EQ(Template(iterated("1", 100000, "namespace(x=ns.x)", "ns.x.x.x is defined")).render({}), "True");
}

TEST(JinjaLimits, WorkIsBounded) {
  const std::string each = "{% set s = 'a' * 500000 %}{% set r = range(20000) %}{% for i in r %}";
  for (const char* body : {"{% for j in r %}{% endfor %}", "{{ '' if 'b' in s }}", "{{ '' if -1 in r }}",
                           "{{ s.upper()[:0] }}", "{{ '' if s < s }}"}) {
    EXPECT_THAT(error_of(each + body + "{% endfor %}"), HasSubstr("more than 2000000 steps")) << body;
  }
  // Each level holds the one below twice, so these have 2^60 leaves.
  const std::string twins = "[[ns.x[0], ns.x[0]], [ns.x[1], ns.x[1]]]";
  EXPECT_THAT(error_of(iterated("[[], []]", 60, twins, "ns.x[0] == ns.x[1]")), HasSubstr("steps"));
  EXPECT_THAT(error_of(iterated("()", 60, "(ns.x, ns.x)", "{ns.x: 1}")), HasSubstr("steps"));
}

TEST(JinjaLimits, SizesAreBounded) {
  for (const std::string huge :
       {"'ab' * 2 ** 62", "[1] * 2 ** 62", "'a'.center(2 ** 62)", "'a'.zfill(2 ** 62)",
        "'\t'.expandtabs(2 ** 62)", "'%*d' % (2 ** 62, 1)", "'{:02000000000,}'.format(1)",
        "'a'|indent(2 ** 62)", "[1]|tojson(indent=2 ** 62)", "[1]|batch(2 ** 62, 0)", "[1]|slice(2 ** 62)",
        "('a' * 5000).replace('a', 'b' * 5000)"}) {
    EXPECT_THAT(error_of("{{ " + huge + " }}"), HasSubstr("more than 1048576 bytes")) << huge;
  }
  EXPECT_THAT(error_of(iterated("'a'", 60, "ns.x ~ ns.x")), HasSubstr("more than 1048576 bytes"));
  EXPECT_THAT(error_of(iterated("[1]", 60, "ns.x + ns.x")), HasSubstr("more than 1048576 bytes"));
  EXPECT_THAT(error_of(iterated("[1]", 60, "[ns.x, ns.x]", "ns.x")), HasSubstr("more than 1048576 bytes"));
  EXPECT_THAT(error_of("{% for i in range(5000) %}{{ 'abcdefgh' * 50 }}{% endfor %}"),
              HasSubstr("more than 1048576 bytes"));
  EXPECT_THAT(error_of(iterated("[]", 100, "ns.x + ['abcdefghij' * 50000]"), {.bytes = 1 << 20}),
              HasSubstr("bytes of memory"));
}

TEST(JinjaLimits, IntegerOverflowIsAnError) {
  const std::string ends = "{% set most = 9223372036854775807 %}{% set least = -most - 1 %}";
  for (const std::string sum : {"most + 1", "least - 1", "most * 2", "-least", "least // -1", "least|abs",
                                "2 ** 63", "1e19|int", "9223372036854775808", "most|round(-1)"}) {
    EXPECT_THAT(error_of(fmt::format("{}{{{{ {} }}}}", ends, sum)), HasSubstr("64 bits")) << sum;
  }
  EXPECT_EQ(Template(ends + "{{ 'éb'[least:most], 'éb'[most], 'ab'[least], [1, 2][::least], range(most - 1, "
                            "most, 5)|length, '%x' % least }}")
                .render({}),
            "('éb', Undefined, Undefined, [2], 1, '-8000000000000000')");
}

TEST(JinjaLimits, ManyVariablesTakeLinearWork) {
  std::string source;
  for (int i = 1; i <= 5000; ++i) source += fmt::format("{{% set v{} = v{} + 1 %}}", i, i - 1);
  EXPECT_EQ(Template(source + "{% set v99 = 0 %}{{ v5000, v99 }}").render({{"v0", 0}}, {.steps = 100'000}),
            "(5000, 0)");
}

// Steps count the bytes and items that are copied, so they would show a copy for each addition.
TEST(JinjaLimits, AppendingInALoopTakesLinearWork) {
  const Limits limits{.steps = int64_t{50000} * 40};
  EXPECT_EQ(
      Template(iterated("''", 50000, "ns.x ~ 'twenty bytes of téxt'", "ns.x|length")).render({}, limits),
      "1000000");
  EXPECT_EQ(Template(iterated("[]", 50000, "ns.x + [{'i': i}]", "ns.x[1:][-1].i")).render({}, limits),
            "49999");
}

}  // namespace
}  // namespace baton::jinja
