#include "common/cluster_key.h"
#include "common/address.h"

#include <gtest/gtest.h>

namespace baton {
namespace {

TEST(ClusterKey, AProofIsAnHmac) {
  // From Python: hmac.new(key, b"4:test2:ab1:c", "sha256").hexdigest()
  EXPECT_EQ(prove_key("key", "test", {"ab", "c"}),
            "87188e16b4607edeea26c2d554989dc27d16eb21613d2eff0fa5b392f77688ff");
  EXPECT_EQ(prove_key({}, "test", {"ab", "c"}),
            "70862a1a7668b63eb6e215f75f5dabbc534e8572ed101b361528557d0890d422");
}

TEST(ClusterKey, AProofHoldsOnlyForItsKeyPurposeAndParts) {
  const std::string proof = prove_key("key", "test", {"ab", "c"});
  EXPECT_TRUE(is_valid_proof(proof, "key", "test", {"ab", "c"}));
  EXPECT_FALSE(is_valid_proof(proof, "other", "test", {"ab", "c"}));
  EXPECT_FALSE(is_valid_proof(proof, "key", "other", {"ab", "c"}));
  EXPECT_FALSE(is_valid_proof(proof, "key", "test", {"a", "bc"}));
  for (const std::string& wrong : {std::string(), proof.substr(1), proof + "0"})
    EXPECT_FALSE(is_valid_proof(wrong, "key", "test", {"ab", "c"}));
}

TEST(ClusterKey, NoncesDiffer) {
  EXPECT_EQ(random_nonce().size(), kNonceSize);
  EXPECT_NE(random_nonce(), random_nonce());
}

TEST(ClusterKey, LoopbackIsKnownByItsTextAlone) {
  for (const char* host :
       {"localhost", "127.0.0.1", "127.9.8.7", "::1", "[::1]", "0:0::1", "::ffff:127.0.0.1"})
    EXPECT_TRUE(is_loopback(host)) << host;
  for (const char* host :
       {"", "[", "0.0.0.0", "::", "192.0.2.1", "::ffff:192.0.2.1", "127.example", "127::1"})
    EXPECT_FALSE(is_loopback(host)) << host;
  EXPECT_FALSE(is_loopback(std::string("127.0.0.1\0x", 11)));
}

TEST(ClusterKey, AnAddressHasOneForm) {
  EXPECT_EQ(parse_address("[0:0::1]"), "::1");
  EXPECT_EQ(parse_address("::ffff:192.0.2.1"), "192.0.2.1");
  EXPECT_EQ(parse_address("node.example"), std::nullopt);
  EXPECT_EQ(resolve_address("localhost"), "127.0.0.1");
}

}  // namespace
}  // namespace baton
