// Keeps the fuzzing targets in working order between runs of libFuzzer.
#include <gmock/gmock.h>

#include "common/log.h"
#include "tests/fuzz/target.h"

namespace baton::fuzz {
namespace {

using testing::IsEmpty;

/// A broken property stops the process.
std::vector<std::string> refused_seeds(const Target& target) {
  log::set_up("test", log::Level::kError);
  std::vector<std::string> seeds = target.seeds();
  std::erase_if(seeds, target.run);
  return seeds;
}

// Some seeds of these two are errors on purpose.
TEST(FuzzSeeds, JinjaTakesMost) { EXPECT_LT(3 * refused_seeds(kJinja).size(), kJinja.seeds().size()); }
TEST(FuzzSeeds, SafetensorsTakesMost) {
  EXPECT_LT(3 * refused_seeds(kSafetensors).size(), kSafetensors.seeds().size());
}

TEST(FuzzSeeds, PeerTakesAll) { EXPECT_THAT(refused_seeds(kPeer), IsEmpty()); }
TEST(FuzzSeeds, RequestsTakesAll) { EXPECT_THAT(refused_seeds(kRequests), IsEmpty()); }
TEST(FuzzSeeds, TokenizerTakesAll) { EXPECT_THAT(refused_seeds(kTokenizer), IsEmpty()); }

}  // namespace
}  // namespace baton::fuzz
