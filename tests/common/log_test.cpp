#include "common/log.h"

#include <gmock/gmock.h>

#include <climits>
#include <random>

#include "common/files.h"
#include "common/log_events.h"
#include "common/timeline.h"
#include "tests/support/paths.h"

namespace baton {
namespace {

TEST(Log, ALineNamesItsProcessAndCannotBeSplit) {
  log::set_up("rank 3", log::parse_level("INFO"));
  testing::internal::CaptureStderr();
  log::debug("hidden");
  log::warning("model '{}'", "a\nb\x1b{}");
  const std::string written = testing::internal::GetCapturedStderr();
  EXPECT_THAT(written, testing::EndsWith("[rank 3] model 'a\\x0ab\\x1b{}'\n"));
  EXPECT_THAT(written, testing::Not(testing::HasSubstr("hidden")));
}

TEST(Log, AJsonLineIsOneObjectThatAPipeKeepsWholeWhateverItsText) {
  log::set_up("rank 3", log::Level::kInfo);
  log::set_format(log::Format::kJson);
  std::mt19937 random(1);
  for (const size_t size : {0, 1, 7, 100, 600, 4000, 4096, 100000}) {
    std::string bytes(size, ' ');
    for (char& byte : bytes) byte = static_cast<char>(random());
    testing::internal::CaptureStderr();
    log::request(bytes, bytes, {{"size", size}});
    const std::string written = testing::internal::GetCapturedStderr();
    EXPECT_LE(written.size(), PIPE_BUF);
    EXPECT_EQ(written.find('\n'), written.size() - 1);
    const Json line = Json::parse(written);
    EXPECT_EQ(line["process"].as_string(), "rank 3");
    EXPECT_EQ(line["size"].as_int(), size);
    EXPECT_EQ(line["truncated"].is_null(), size < 4000);
  }
  log::set_format(log::Format::kText);
}

TEST(Timeline, AFullFileMakesWayAndEachOfTheTwoIsWholeByItself) {
  constexpr int kLimit = 4000, kSteps = 200;
  const test::ScratchFolder folder;
  const std::string path = folder.path() / "timeline.json";
  timeline::start(path, "rank \"0\"", kLimit);
  for (int step = 1; step <= kSteps; ++step) {
    timeline::span("step", std::chrono::steady_clock::now(), {{"step", step}});
    timeline::flush();
  }
  std::vector<int64_t> steps;
  for (const std::string& name : {path + ".1", path}) {
    const std::string text = read_text_file(name);
    EXPECT_LE(text.size(), kLimit);
    const Json events = Json::parse(text.substr(0, text.rfind(',')) + ']');
    EXPECT_THAT(events.as_array().at(0)["args"]["name"].as_string(), testing::StartsWith("rank \"0\" ("));
    for (const Json& event : events.as_array()) {
      if (event["ph"] == Json("X")) steps.push_back(event["args"]["step"].as_int());
    }
  }
  EXPECT_EQ(steps.back(), kSteps);
  EXPECT_EQ(steps.front(), kSteps + 1 - std::ssize(steps));
  EXPECT_GT(steps.front(), 1);
}

}  // namespace
}  // namespace baton
