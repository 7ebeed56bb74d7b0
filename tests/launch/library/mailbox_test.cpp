#include "launch/library/mailbox.h"

#include <gmock/gmock.h>

namespace baton {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Mailbox, AtItsLimitNamesOnlyTheStreamsThatAreNotAwaited) {
  Mailbox mailbox({}, 100'000);
  mailbox.enqueue(std::vector<executor::Request>(2));
  const auto put = [&](uint64_t id, bool is_final = false) {
    const executor::Result result{.is_final = is_final,
                                  .context_logits = HostTensor(DataType::kFloat32, {10, 10'000}),
                                  .generation_logits = HostTensor(DataType::kFloat32, {1, 1, 10'000})};
    return mailbox.put({.responses = {{.request_id = id, .result = result}}});
  };
  EXPECT_THAT(put(1), IsEmpty());
  EXPECT_THAT(put(1), IsEmpty());
  EXPECT_THAT(put(1), ElementsAre(1));
  EXPECT_THAT(put(2), IsEmpty());
  EXPECT_THAT(put(1, true), IsEmpty());
  EXPECT_EQ(mailbox.await_one(1, Deadline::max(), {}).size(), 4);
  EXPECT_THAT(put(2), IsEmpty());
  EXPECT_THAT(put(2), ElementsAre(2));
}

}  // namespace
}  // namespace baton
