// One behaviour of the protocol at a time, in a simulated world with no weather.
#include <gmock/gmock.h>

#include <cmath>

#include "engine/transfer/pairing.h"
#include "tests/engine/transfer/instance.h"

namespace baton::test {
namespace {

using testing::HasSubstr;
using Change = std::function<void(peer::Hello&)>;

constexpr milliseconds kMoment{200};  // enough for any exchange here, and well short of the timeout

class Protocol : public testing::Test {
 protected:
  /// Its prompt differs from the first token on with `variant`.
  Job job(int prompt, int max_output, int variant = 0) const {
    Job job{.max_output = max_output, .prefill = prefill_setup.address()};
    for (int i = 0; i < prompt; ++i) job.prompt.push_back((i / 3 + variant) % kFleetVocabulary);
    return job;
  }
  Job scoring(Job job) const {
    job.sampling.prompt_logprobs = 1;
    return job;
  }
  void start() {
    prefill = &fleet.start(prefill_setup);
    decode = &fleet.start(decode_setup);
  }
  void expect_all_handed_over() {
    fleet.finish();
    EXPECT_EQ(decode->fallbacks() + prefill->fallbacks(), 0);
    EXPECT_EQ(decode->own_prompt_rows, 0);
  }
  void expect_one_fallback(const std::string& reason) {
    fleet.finish();
    EXPECT_EQ(decode->fallbacks(reason), 1);
    EXPECT_EQ(decode->fallbacks(), 1);
  }

  Fleet fleet;
  World& world = fleet.world;
  InstanceSetup prefill_setup{.role = "prefill", .port = 100}, decode_setup{.role = "decode", .port = 200};
  Instance *prefill = nullptr, *decode = nullptr;
};

TEST_F(Protocol, PromptsAroundBlockEdgesAreComputedOnceForAllChoices) {
  prefill_setup.limits.prefix_caching = decode_setup.limits.prefix_caching = false;
  start();
  int tokens = 0;
  for (int prompt = 1; prompt <= 10; ++prompt) {
    decode->submit(job(prompt, 1), 3);
    tokens += prompt - 1;
  }
  expect_all_handed_over();
  EXPECT_EQ(prefill->rows, tokens);
  EXPECT_EQ(decode->rows, 30);
  for (const Instance* side : {prefill, decode}) {
    EXPECT_EQ(side->metric("kv_transfer_tokens_total"), tokens);
    EXPECT_EQ(side->metric("kv_transfer_seconds_count"), 9);
  }
}

TEST_F(Protocol, OnlyWhatDecodeLacksIsLeased) {
  start();
  for (const int prompt : {17, 17, 30}) {
    decode->submit(job(prompt, 1));
    expect_all_handed_over();
  }
  ASSERT_EQ(decode->leases.size(), 2);
  EXPECT_EQ(decode->leases[1].first_block, 4);
  EXPECT_EQ(decode->leases[1].blocks.size(), 4);
  EXPECT_EQ(decode->outcome(0).cached_tokens, 0);
  EXPECT_EQ(decode->outcome(1).cached_tokens, 16);
  EXPECT_EQ(prefill->rows, 29);
}

TEST_F(Protocol, TwoEqualPromptsAtOnceAreComputedOnceAndNeitherReadsTheOthersLease) {
  start();
  decode->submit(job(17, 3));
  decode->submit(job(17, 3));
  expect_all_handed_over();
  EXPECT_EQ(decode->leases.size(), 2);
  EXPECT_EQ(prefill->rows, 16);
  EXPECT_EQ(decode->outcome(1).cached_tokens, 16);
}

TEST_F(Protocol, PromptLogprobsTravelInTheAnswer) {
  start();
  decode->submit(scoring(job(40, 2)), 2);
  decode->submit(scoring(job(40, 0)));
  expect_all_handed_over();
  EXPECT_EQ(decode->outcome(1).prompt.size(), 39);
}

TEST_F(Protocol, AQueueOfManyTimeoutsAtPrefillIsNoFailureWhicheverSideIsImpatient) {
  prefill_setup.workers.longest_step = 10 * kTimeout;
  prefill_setup.adjust = [](TransferSettings& settings) { settings.self.timeout_ms /= 10; };
  start();
  for (int variant = 0; variant < 4; ++variant) decode->submit(job(40, 1, variant));
  expect_all_handed_over();
  EXPECT_GT(world.now().time_since_epoch(), 10 * kTimeout);
}

TEST_F(Protocol, APoolFullOfFinishedExportsHoldsUpEvenUrgentWorkOnlyUntilTheyAreAcross) {
  prefill_setup.workers.pool = {8, 4};
  fleet.fabric.delay = kTimeout / 2;
  start();
  for (int variant = 0; variant < 3; ++variant) decode->submit(job(17, 1, variant));
  world.run_for(kMoment);
  Job ordinary = job(20, 10, 3);
  ordinary.prefill.reset();
  ordinary.priority = -1;
  prefill->submit(ordinary);
  world.run_for(kMoment);
  EXPECT_EQ(prefill->stats().held_blocks, 8);
  EXPECT_EQ(prefill->rows, 32);
  expect_all_handed_over();
}

TEST_F(Protocol, APreemptedImportIsCancelledAndOrderedAgain) {
  decode_setup.workers.pool = {8, 4};
  fleet.fabric.delay = kTimeout / 2;
  start();
  decode->submit(job(25, 2));
  world.run_for(kMoment);
  Job urgent = job(25, 2, 1);
  urgent.priority = -1;
  decode->submit(urgent);
  expect_all_handed_over();
  EXPECT_EQ(decode->stats().counters.preemptions, 1);
  EXPECT_EQ(decode->leases.size(), 3);
}

TEST_F(Protocol, S34_ACancelFreesTheBlocksAtOnceThoughPrefillIsDeadAndSilent) {
  fleet.fabric.delay = kTimeout / 2;
  start();
  decode->submit(job(30, 5));
  world.run_for(kMoment);
  ASSERT_EQ(decode->stats().held_blocks, 8);
  prefill->kill(std::nullopt);
  decode->abort(0);
  EXPECT_EQ(decode->stats().held_blocks, 0);
  fleet.finish();
}

TEST_F(Protocol, S35_APoolFilledByTransfersFinishesThemAllWithoutATimeout) {
  prefill_setup.workers.pool = {64, 16};
  decode_setup.workers.pool = {8, 16};
  start();
  decode->submit(job(64, 20, 0));
  decode->submit(job(64, 20, 1));
  expect_all_handed_over();
}

TEST_F(Protocol, S36_ALateWriteCannotLandInBlocksThatAreReused) {
  for (const Bug bug : {Bug::kNone, Bug::kNoFence}) {
    Fleet own;
    own.world.bug = bug;
    decode_setup.workers.pool = {20, 4};
    own.start(prefill_setup);
    Instance& receiver = own.start(decode_setup);
    own.fabric.delay = kMoment + milliseconds(100);
    receiver.submit(job(33, 2));
    own.world.run_for(kMoment);
    own.fabric.delay = {};
    receiver.abort(0);
    receiver.submit(job(33, 47, 1));
    if (bug == Bug::kNoFence) {
      EXPECT_THROW(own.finish(), std::runtime_error);
    } else {
      own.finish();
      EXPECT_EQ(own.fabric.refused_writes, 8);
    }
  }
}

TEST_F(Protocol, S38_EitherSideMayComeBackAtItsAddress) {
  fleet.fabric.delay = kTimeout / 2;
  start();
  decode->submit(job(30, 2));
  world.run_for(kMoment);
  decode->kill(std::nullopt);
  decode = &fleet.start(decode_setup);
  decode->submit(job(30, 2, 1));  // its lease has the number and the blocks of the dead one's
  fleet.finish();
  EXPECT_EQ(decode->own_prompt_rows, 0);
  EXPECT_EQ(prefill->fallbacks(), 1);

  decode->submit(job(30, 2, 2));
  world.run_for(kMoment);
  prefill->kill(milliseconds(0));
  prefill = &fleet.start(prefill_setup);
  world.run_for(kMoment);
  EXPECT_TRUE(decode->outcome(1).ended);
  decode->submit(job(30, 2, 3));
  expect_one_fallback("unreachable");
  EXPECT_EQ(decode->own_prompt_rows, 29);
}

TEST_F(Protocol, DecodeOrdersAgainUnderANewEpochWhenItsWorkersAreReplaced) {
  fleet.fabric.delay = kTimeout / 2;
  start();
  decode->submit(job(30, 2));
  world.run_for(kMoment);
  decode->replace_workers(kMoment);
  expect_all_handed_over();
  ASSERT_EQ(decode->leases.size(), 2);
  EXPECT_NE(decode->leases[0].lease.epoch, decode->leases[1].lease.epoch);
  EXPECT_EQ(prefill->rows, 29 + 1);  // the full blocks were cached
}

TEST_F(Protocol, WhenPrefillsWorkersAreReplacedItsOrdersFallBackAtOnceAndLaterOnesWait) {
  fleet.fabric.delay = kTimeout / 2;
  start();
  decode->submit(job(30, 2));
  world.run_for(kMoment);
  prefill->replace_workers(2 * kMoment);
  world.run_for(kMoment);
  EXPECT_TRUE(decode->outcome(0).ended);
  decode->submit(job(30, 2, 1));
  expect_one_fallback("refused");
  EXPECT_EQ(decode->own_prompt_rows, 29);
}

TEST_F(Protocol, AHoldAtPrefillRefusesNewOrdersAndAFreezeTheOpenOnesToo) {
  fleet.fabric.delay = kTimeout / 2;
  start();
  decode->submit(job(30, 2));
  world.run_for(kMoment);
  prefill->hold(true, false);
  decode->submit(job(30, 2, 1));
  world.run_for(kMoment);
  EXPECT_FALSE(decode->outcome(0).ended);
  EXPECT_TRUE(decode->outcome(1).ended);
  prefill->hold(true, true);
  world.run_for(kMoment);
  EXPECT_TRUE(decode->outcome(0).ended);
  prefill->hold(false, false);
  decode->submit(job(30, 2, 2));
  fleet.finish();
  EXPECT_EQ(decode->fallbacks("refused"), 2);
  EXPECT_EQ(decode->fallbacks(), 2);
}

TEST_F(Protocol, APrefillInstanceThatWasSilentIsNotWaitedForUntilItSpeaks) {
  start();
  prefill->replace_workers(2 * kTimeout);
  decode->submit(job(30, 2));
  world.run_for(kTimeout + kMoment);
  decode->submit(job(30, 2, 1));
  world.run_for(kMoment);
  EXPECT_TRUE(decode->outcome(1).ended);
  world.run_for(kTimeout);
  decode->submit(job(30, 2, 2));
  fleet.finish();
  EXPECT_EQ(decode->fallbacks("timeout"), 2);
  EXPECT_EQ(decode->own_prompt_rows, 2 * 29);
}

TEST_F(Protocol, WithNoPrefillInstanceDecodeDoesNotWait) {
  decode = &fleet.start(decode_setup);
  decode->submit(job(30, 2), 2);
  world.run_for(kMoment);
  EXPECT_TRUE(decode->outcome(0).ended);
  expect_one_fallback("unreachable");
}

TEST_F(Protocol, ASilentPrefillInstanceCostsOneTimeout) {
  start();
  decode->submit(job(30, 2));
  world.run();
  prefill->kill(std::nullopt);
  decode->submit(job(30, 2, 1));
  world.run_for(kTimeout + kMoment);
  EXPECT_TRUE(decode->outcome(1).ended);
  expect_one_fallback("timeout");
}

TEST_F(Protocol, ASilentDecodeInstanceHoldsPrefillsBlocksForOneTimeout) {
  fleet.fabric.delay = 100 * kTimeout;
  start();
  decode->submit(job(30, 2));
  world.run_for(kMoment);
  ASSERT_GT(prefill->stats().held_blocks, 0);
  decode->kill(std::nullopt);
  world.run_for(kTimeout);
  EXPECT_EQ(prefill->stats().held_blocks, 0);
  EXPECT_EQ(prefill->fallbacks("timeout"), 1);
}

TEST_F(Protocol, RanksThatNeverReportEndTheTransferThoughBothEnginesLive) {
  fleet.fabric.delay = 100 * kTimeout;
  start();
  decode->submit(job(30, 2));
  world.run_for((Exporter::kTimeoutsToDrain + 1) * kTimeout);
  EXPECT_TRUE(decode->outcome(0).ended);
  expect_one_fallback("timeout");
}

TEST_F(Protocol, PrefillRefusesWhatItsLimitsRuleOut) {
  const std::vector<std::function<void(TransferSettings&)>> limits{
      [](TransferSettings& settings) { settings.max_model_len = 29; },
      [](TransferSettings& settings) { settings.max_logprobs = 0; },
      [](TransferSettings& settings) { settings.self.logprobs_mode = "raw_logits"; },
      [](TransferSettings& settings) { settings.max_message_bytes = 100; },
      [](TransferSettings& settings) { settings.max_exports = 0; }};
  for (const auto& limit : limits) {
    prefill_setup.adjust = limit;
    start();
    decode->submit(scoring(job(30, 2)));
    expect_one_fallback("refused");
    EXPECT_EQ(prefill->fallbacks("refused"), 1);
    EXPECT_EQ(prefill->rows, 0);
  }
}

TEST_F(Protocol, AnIdleConnectionMakesWayForAnotherAndABusyOneDoesNot) {
  decode_setup.adjust = [](TransferSettings& settings) { settings.max_links = 1; };
  start();
  decode->submit(job(30, 2));
  prefill_setup.port = 300;
  const Instance& other = fleet.start(prefill_setup);
  decode->submit(job(30, 2, 1));
  expect_one_fallback("unreachable");
  decode->submit(job(30, 2, 2));
  expect_one_fallback("unreachable");
  EXPECT_EQ(other.rows, 29);
}

TEST_F(Protocol, AMismatchIsNamedAndAnotherNumericsIdIsCounted) {
  start();
  const std::vector<std::pair<Change, std::string>> cases{
      {[](peer::Hello& h) { h.weights = 1; },
       "weights: 0000000000000001 at prefill and 0000000000000000 at decode"},
      {[](peer::Hello& h) { h.dtype = "float16"; }, "dtype: float16 at prefill and bfloat16 at decode"},
      {[](peer::Hello& h) { h.quantization = "int8"; }, "quantization: int8"},
      {[](peer::Hello& h) { h.architecture = "other"; }, "architecture: other"},
      {[](peer::Hello& h) { h.role = "decode"; }, "--splitwise-role: decode at prefill"},
      {[](peer::Hello& h) { h.pool.block_size = 8; }, "block size: 8 at prefill and 4 at decode"},
      {[](peer::Hello& h) { h.pool.layout = "tiled"; }, "layout: tiled"},
      {[](peer::Hello& h) { h.pool.layers[0].window = 7; }, "layout of layer 0"},
      {[](peer::Hello& h) { h.pool.ranks[0].protocols = {TransferProtocol::kRdma}; },
       "[rdma] at prefill and [tcp]"}};
  for (const auto& [change, named] : cases) {
    prefill_setup.adjust = [&change](TransferSettings& settings) { change(settings.self); };
    start();
    EXPECT_THAT(pair_with(peer::encode(prefill->hello()), decode->hello(), Side::kDecode, "").mismatch,
                HasSubstr(named));
    EXPECT_THAT(pair_with(peer::encode(decode->hello()), prefill->hello(), Side::kPrefill, "").mismatch,
                HasSubstr(named));
    decode->submit(job(9, 2));
    expect_one_fallback("mismatch");
  }
  EXPECT_EQ(pair_with("BTNP\x07 anything", decode->hello(), Side::kDecode, "").mismatch,
            "protocol version: 7 at prefill and 3 at decode");

  prefill_setup.adjust = [](TransferSettings& settings) { settings.self.numerics_id = "other"; };
  start();
  decode->submit(job(9, 2));
  expect_all_handed_over();
  EXPECT_EQ(decode->metric("numerics_crossings_total"), 1);
  EXPECT_EQ(prefill->metric("numerics_crossings_total"), 1);
}

TEST_F(Protocol, AMalformedMessageToPrefillClosesThatConnectionAndNothingElse) {
  fleet.fabric.delay = kTimeout / 2;
  start();
  peer::Hello hello = decode->hello();
  ++hello.pool.epoch;
  const auto changed = [&](const Change& change) {
    peer::Hello copy = hello;
    change(copy);
    return peer::encode(copy);
  };
  const std::string greeting = peer::encode(hello), order = peer::encode(peer::Order{1, 0, {1, 2, 3}});
  const std::vector<std::vector<std::string>> dialogues{
      {""},
      {"GET / HTTP/1.1"},
      {order},
      {greeting + "x"},
      {changed([](peer::Hello& h) { h.timeout_ms = 0; })},
      {changed([](peer::Hello& h) { h.host = "a.name"; })},
      {changed([](peer::Hello& h) { h.host = "192.0.2.1"; })},
      {changed([](peer::Hello& h) { h.dtype.resize(1000); })},
      {changed([](peer::Hello& h) { h.pool.ranks.clear(); })},
      {changed([](peer::Hello& h) { h.pool.ranks[0].port = 70000; })},
      {changed([](peer::Hello& h) { h.pool.ranks[0].heads.clear(); })},
      {changed([](peer::Hello& h) { h.pool.ranks[0].heads[0].end = 2; })},
      {changed([](peer::Hello& h) { h.pool.ranks[0].heads[0].end = 0; })},
      {changed([](peer::Hello& h) { h.pool.ranks[0].protocols[0] = TransferProtocol{9}; })},
      {changed([](peer::Hello& h) {  // within every bound but that on its bytes
        h.pool.layers.resize(1024, CacheLayerShape(h.pool.layers[0]));
        h.pool.ranks[0].heads.resize(1024, HeadRange(h.pool.ranks[0].heads[0]));
        h.pool.ranks.resize(1024, RankEndpoint(h.pool.ranks[0]));
      })},
      {changed([](peer::Hello& h) { h.weights = 1; }), order},
      {greeting, changed([](peer::Hello& h) { ++h.pool.epoch; })},
      {greeting, order, order.substr(0, order.size() - 1)},
      {greeting, peer::encode(peer::Order{0, 0, {1, 2}})},
      {greeting, peer::encode(peer::Order{1, 0, {1}})},
      {greeting, peer::encode(peer::Order{1, -1, {1, 2}})},
      {greeting, peer::encode(peer::Order{1, 1 << 30, {1, 2}})},
      {greeting, peer::encode(peer::Order{1, 0, {1, kFleetVocabulary}})},
      {greeting, peer::encode(peer::Order{.lease = 1, .prompt = {1, 2}, .prompt_logprobs = -1})},
      {greeting,
       peer::encode(peer::Order{.lease = 1, .prompt = {1, 2}, .request_id = std::string(257, 'x')})},
      {greeting, peer::encode(peer::Cancel{1, peer::Fallback{99}})},
      {greeting, peer::encode(peer::Done{1})},
      {peer::encode(decode->hello()), order}};  // names a lease of another connection

  decode->submit(job(30, 2));
  world.run_for(kMoment);
  size_t closed = 0;
  PeerChannel& stranger = fleet.network.open(
      900, [&](const PeerEvent& event) { closed += event.kind == PeerEvent::Kind::kClosed; });
  for (size_t count = 0; const auto& dialogue : dialogues) {
    const PeerId peer = stranger.connect("127.0.0.1", prefill_setup.port);
    for (const std::string& message : dialogue) stranger.send(peer, message);
    world.run_for(milliseconds(5));
    ASSERT_EQ(closed, ++count);
  }
  stranger.connect("127.0.0.1", prefill_setup.port);  // and says nothing
  fleet.finish();
  EXPECT_EQ(closed, dialogues.size() + 1);
  EXPECT_EQ(decode->own_prompt_rows, 0);
}

TEST_F(Protocol, AMalformedAnswerClosesTheConnectionAndDecodeComputes) {
  start();
  const Job scored = scoring(job(2, 2));
  const Token token = scored.prompt[1];
  const std::vector<peer::Message> answers{peer::Done{1, 0, {}},
                                           peer::Done{1, 2, {{token}}},
                                           peer::Done{1, -1, {{token}}},
                                           peer::Done{1, 0, {{token + 1}}},
                                           peer::Done{1, 0, {{token, std::nanf("")}}},
                                           peer::Done{1, 0, {{token, -1, -1}}},
                                           peer::Done{1, 0, {{token, -1, 1, {{0}, {1}}}}},
                                           peer::Done{1, 0, {{token, -1, 1, {{kFleetVocabulary}}}}},
                                           peer::Refusal{1, peer::Fallback{99}},
                                           peer::Order{1, 0, {1, 2}}};
  for (const peer::Message& answer : answers) {
    bool closed = false;
    PeerChannel* impostor = nullptr;
    impostor = &fleet.network.open(prefill_setup.port, [&](const PeerEvent& event) {
      closed = event.kind == PeerEvent::Kind::kClosed;
      if (event.kind != PeerEvent::Kind::kMessage) return;
      const bool greeted = std::holds_alternative<peer::Hello>(peer::decode(event.text));
      impostor->send(event.peer, greeted ? peer::encode(prefill->hello()) : peer::encode(answer));
    });
    decode = &fleet.start(decode_setup);
    decode->submit(scored);
    expect_one_fallback("malformed");
    EXPECT_TRUE(closed);
  }
}

TEST_F(Protocol, NoChangedByteOfADialogueHarmsPrefill) {
  start();
  const std::vector<std::string> dialogue{
      peer::encode(decode->hello()),
      peer::encode(
          peer::Order{.lease = 1, .first_block = 1, .prompt = job(9, 0).prompt, .prompt_logprobs = 1}),
      peer::encode(peer::Renewal{{1, 2}}), peer::encode(peer::Cancel{1, peer::Fallback::kTimeout})};
  PeerChannel& stranger = fleet.network.open(900, [](const PeerEvent&) {});
  for (int round = 0; round < 3000; ++round) {
    std::vector<std::string> messages = dialogue;
    std::string& victim = messages[world.between(0, 3)];
    victim[world.between(0, static_cast<int>(victim.size()) - 1)] = static_cast<char>(world.between(0, 255));
    const PeerId peer = stranger.connect("127.0.0.1", prefill_setup.port);
    for (std::string& message : messages) {
      stranger.send(peer, std::move(message));
      world.run_for(milliseconds(20));
    }
    fleet.finish();
  }
  EXPECT_GT(prefill->rows, 1000);
}

}  // namespace
}  // namespace baton::test
