#include "launch/router/journal.h"

#include <gmock/gmock.h>

#include <random>

#include "engine/http/transport/handover_wire.h"

namespace baton::router {
namespace {

namespace wire = http::handover;

std::string more(std::string_view notes, std::string_view reply) {
  return wire::frame(wire::kMore, notes, reply);
}

TEST(Journal, NotesAndReplyAgreeWhereverAnAnswerIsCutAndHoweverItArrives) {
  const std::string first = "0 3 3\n1,2a\nb", second = "0 1 0\n3", third = "0 1 6\n40 0 0\n";
  const std::string answer = first + second + third;
  const std::pair<std::string, std::string> after[] = {
      {"", ""}, {"1,2", "a\nb"}, {"1,2,3", "a\nb"}, {"1,2,3,4", "a\nb0 0 0\n"}};
  std::mt19937 random(1);
  for (size_t cut = 0; cut <= answer.size(); ++cut) {
    Budget budget(100);
    Journal journal(100, budget);
    std::string reply;
    for (size_t at = 0, size = 0; at < cut; at += size) {
      size = 1 + random() % (cut - at);
      reply += journal.read(answer.substr(at, size)).reply;
    }
    const auto& [notes, wanted] =
        after[(cut >= first.size()) + (cut >= first.size() + second.size()) + (cut == answer.size())];
    EXPECT_EQ(journal.notes(), notes);
    EXPECT_EQ(reply, wanted);
    EXPECT_EQ(journal.covers_reply(), !notes.empty());

    journal.restart();
    EXPECT_EQ(budget.used(), notes.size());
    const Journal::Reading last = journal.read("200 0 3\nend");
    EXPECT_EQ(last.status, 200);
    EXPECT_EQ(last.reply, "end");
    journal.clear();
    EXPECT_EQ(budget.used(), 0);
  }
}

TEST(Journal, PastItsRoomOrTheBudgetTheReplyPassesAndIsNoLongerCovered) {
  for (const auto& [room, limit] : {std::pair(8, 100), std::pair(100, 8)}) {
    Budget budget(limit);
    Journal journal(room, budget);
    EXPECT_EQ(journal.read(more("1234", "a")).reply, "a");
    EXPECT_TRUE(journal.covers_reply());
    EXPECT_EQ(journal.read(more("56789", "b") + more("0", "c")).reply, "bc");
    EXPECT_FALSE(journal.covers_reply());
    EXPECT_EQ(journal.notes(), "1234");
    EXPECT_EQ(budget.used(), 4);
  }
}

TEST(Journal, ALargeReplyIsHeldIfTheBudgetAllowsAndOtherwisePassesAsItComes) {
  const std::string reply(Journal::kSmallReplyBytes + 1, 'x'), frame = more("2", reply);
  for (const bool fits : {true, false}) {
    Budget budget(fits ? 2 * reply.size() : 100);
    Journal journal(100, budget);
    journal.read(more("1", ""));
    std::string passed = journal.read(frame.substr(0, 100)).reply;
    EXPECT_EQ(passed.empty(), fits);
    EXPECT_EQ(journal.covers_reply(), fits);
    passed += journal.read(frame.substr(100)).reply;
    EXPECT_EQ(passed, reply);
    EXPECT_TRUE(journal.covers_reply());
    EXPECT_EQ(budget.used(), 3);
  }
}

TEST(Journal, ACauseOrNonsenseEndsTheAnswerAndNeverReachesTheClient) {
  const std::string endless(99, '1');
  for (const std::string& ending : std::vector<std::string>{"502 0 3\nwhy", "data: {}\n", "0 1\n", "0 -1 0\n",
                                                            "7 0 0\n", "500 0 9999999\n", endless}) {
    Budget budget(100);
    Journal journal(100, budget);
    const Journal::Reading reading = journal.read(more("1", "a") + ending + more("2", "b"));
    EXPECT_EQ(reading.status, wire::kFailed) << ending;
    EXPECT_EQ(reading.reply, "a");
    EXPECT_NE(reading.cause, "");
    EXPECT_EQ(journal.notes(), "1");
  }
}

}  // namespace
}  // namespace baton::router
