#include "launch/command_line.h"

#include <gmock/gmock.h>

#include <regex>

#include "common/files.h"
#include "tests/launch/parsed_commands.h"
#include "tests/support/paths.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using test::parse;
using test::serve;
using testing::HasSubstr;

std::string dump(const Config& config) { return config.to_json().dump(); }
std::string printed(const std::string& line) { return std::get<PrintCommand>(parse(line)).text; }

TEST(CommandLine, AModelAloneLeavesTheDefaults) {
  for (const char* arguments : {"m", "--model m", "--model=m", "m --model m", "-- m"}) {
    const ServeCommand command = serve(arguments);
    EXPECT_EQ(dump(command.config), dump({.model = {.model = "m"}})) << arguments;
    EXPECT_EQ(command.http.host, "127.0.0.1");
    EXPECT_EQ(command.http.port, 8000);
  }
}

TEST(CommandLine, EveryFlagReachesItsOption) {
  const ServeCommand command = serve(
      "m --tokenizer t --revision r --served-model-name a b --dtype half --max-model-len 77 --chat-template "
      "x "
      "--generation-config vllm --max-logprobs -1 --logprobs-mode raw_logits --seed -5 --load-format "
      "safetensors "
      "--download-dir d --device cpu --threads 3 --block-size 32 --num-gpu-blocks-override 9 "
      "--gpu-memory-utilization 0.5 --no-enable-prefix-caching --max-num-seqs 5 --max-num-batched-tokens 64 "
      "--tensor-parallel-size 7 --stall-timeout 2.5 --graph-optimization-config {\"use_cudagraph\":false} "
      "--log-level debug --host :: --port 0 --enable-prompt-tokens-details");
  const Config expected{
      .model = {"m", "t", "r", {"a", "b"}, "float16", 77, "x", "vllm", -1, "raw_logits", -5},
      .load = {"safetensors", "d"},
      .device = {"cpu", 3},
      .cache = {"auto", 32, 9, {}, 0.5, false},
      .scheduler = {5, 64},
      .parallel = {7, 2.5},
      .splitwise = {.host = "::"},
      .graph = {false},
      .log_level = "debug"};
  EXPECT_EQ(dump(command.config), dump(expected));
  EXPECT_EQ(command.http.host, "::");
  EXPECT_EQ(command.http.port, 0);
  EXPECT_TRUE(command.http.enable_prompt_tokens_details);
}

TEST(CommandLine, TheFlagsForGpusReachTheirOptions) {
  const Config config =
      serve(
          "--no-exact --disable_custom_all_reduce m --device cuda -tp 3 --device-ids 9 --device-ids 2,0,2 "
          "--load-choices dummy --enforce-eager --graph-optimization-config "
          R"({"use_cudagraph":true,"graph_opt_level":0,"cudagraph_capture_sizes":[8,1]})")
          .config;
  EXPECT_EQ(dump(config), dump({.model = {.model = "m"},
                                .load = {"dummy"},
                                .device = {.device = "cuda", .device_ids = {2, 0, 2}, .exact = false},
                                .parallel = {.tensor_parallel_size = 3, .disable_custom_all_reduce = true},
                                .graph = {false, {8, 1}}}));
  EXPECT_EQ(dump(serve(R"(m --no-exact --exact --graph-optimization-config {"cudagraph_capture_sizes":null})")
                     .config),
            dump(serve("m").config));
}

TEST(CommandLine, TheFlagsForTransfersReachTheirOptions) {
  const Config config =
      serve(
          "m -tp 2 --splitwise-role decode --cache-transfer-protocol tcp,rdma --host 0.0.0.0 --pd-comm-port "
          "7 "
          "--rdma-comm-ports 8,9 --cluster-key k --kv-transfer-timeout 0.5 --rdma-device a,b "
          "--rdma-gid-index 3 --swap-space 1.5")
          .config;
  EXPECT_EQ(dump(config),
            dump({.model = {.model = "m"},
                  .cache = {.swap_space_gb = 1.5},
                  .parallel = {.tensor_parallel_size = 2},
                  .splitwise = {"decode", {"tcp", "rdma"}, "0.0.0.0", 7, {8, 9}, "k", 0.5, "a,b", 3}}));
}

// NOLINTBEGIN(concurrency-mt-unsafe): these tests have one thread
TEST(CommandLine, TheKeyMayComeFromTheEnvironmentAndIsNotInTheHelp) {
  ::setenv("BATON_CLUSTER_KEY", "inherited", 1);
  EXPECT_EQ(serve("m --splitwise-role prefill --host ::").config.splitwise.cluster_key, "inherited");
  EXPECT_EQ(serve("m --cluster-key given").config.splitwise.cluster_key, "given");
  EXPECT_THAT(printed("serve --help"), testing::Not(HasSubstr("inherited")));
  ::unsetenv("BATON_CLUSTER_KEY");
}

TEST(CommandLine, ApiKeysComeFromFlagsOrElseTheFirstVariableThatIsSet) {
  const auto keys = [](const char* arguments) { return serve(arguments).http.access.api_keys; };
  for (const char* name : {"FD_API_KEY", "VLLM_API_KEY", "BATON_API_KEY"}) ::setenv(name, "", 1);
  EXPECT_THAT(keys("m"), testing::IsEmpty());
  ::setenv("FD_API_KEY", "a,b", 1);
  EXPECT_THAT(keys("m"), testing::ElementsAre("a", "b"));
  ::setenv("VLLM_API_KEY", "c,d", 1);
  EXPECT_THAT(keys("m"), testing::ElementsAre("c,d"));
  ::setenv("BATON_API_KEY", "s3cret\n", 1);
  EXPECT_THAT(test::rejection([&] { keys("m"); }),
              testing::AllOf(HasSubstr("BATON_API_KEY"), testing::Not(HasSubstr("s3cret"))));
  EXPECT_THAT(keys("m --api-key e f --api-key g"), testing::ElementsAre("e", "f", "g"));
  for (const char* name : {"FD_API_KEY", "VLLM_API_KEY", "BATON_API_KEY"}) ::unsetenv(name);
}
// NOLINTEND(concurrency-mt-unsafe)

TEST(CommandLine, SpellingsAreAlikeAndTheLastValueHolds) {
  for (const char* arguments : {"m -tp 2", "-tp=2 m", "m --tensor_parallel_size 2",
                                "--tensor_parallel-size=2 m", "m -tp 5 --tensor-parallel-size 2"}) {
    EXPECT_EQ(serve(arguments).config.parallel.tensor_parallel_size, 2) << arguments;
  }
  EXPECT_TRUE(
      serve("m --no_enable_prefix_caching --enable-prefix-caching").config.cache.enable_prefix_caching);
  EXPECT_FALSE(
      serve("m --enable-prefix-caching --no-enable-prefix-caching").config.cache.enable_prefix_caching);
}

TEST(CommandLine, ValuesAreTakenAsTheyAre) {
  const Config config = serve("--tokenizer= my_model --chat_template=a_b=c --revision [x,y]").config;
  EXPECT_EQ(dump(config),
            dump({.model = {.model = "my_model", .revision = "[x,y]", .chat_template = "a_b=c"}}));
}

TEST(CommandLine, CountsTakeSuffixesAndAreDecimal) {
  const std::vector<std::pair<std::string, int64_t>> cases{{"010", 10},       {"32k", 32'000},
                                                           {"32K", 32'768},   {"25.6k", 25'600},
                                                           {"1.001k", 1'001}, {"8G", int64_t{8} << 30}};
  for (const auto& [text, count] : cases) {
    EXPECT_EQ(serve("m --kv-cache-memory-bytes " + text).config.cache.kv_cache_memory_bytes, count);
  }
}

TEST(CommandLine, FlagsForWhatIsAlwaysSoChangeNothing) {
  EXPECT_EQ(
      dump(
          serve(
              "--enable-logprob --enable-chunked-prefill m --async-scheduling --splitwise-role mixed -q none "
              "--load-choices default_v1 --speculative-config {\"method\":\"none\"} --speculative-config "
              "none")
              .config),
      dump(serve("m").config));
}

TEST(CommandLine, AMistakeIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "no command"},
      {"srve m", "unknown command 'srve'; did you mean 'serve'?"},
      {"launch m", "unknown command 'launch'; see 'baton --help'"},
      {"serve m --prot 1", "unknown flag --prot; did you mean --port?"},
      {"serve m -port 1", "did you mean --port?"},
      {"serve m --max_num_seq=1", "unknown flag --max-num-seq; did you mean --max-num-seqs?"},
      {"serve m --tensor-parallel 2", "did you mean --tensor-parallel-size?"},
      {"serve m --tp 2", "did you mean --tensor-parallel-size?"},
      {"serve m --policy round_robin", "--policy is a flag of 'baton router'"},
      {"serve m --api-key=", "--api-key has a key that is empty"},
      {"serve m --ssl-keyfile k", "--ssl-keyfile needs --ssl-certfile"},
      {"serve m --ssl-certfile c --ssl-cert-reqs 2", "needs --ssl-ca-certs"},
      {"serve m --ssl-ca-certs c --ssl-cert-reqs 2", "needs --ssl-certfile"},
      {"serve m --ssl-cert-reqs 3", "--ssl-cert-reqs is 3"},
      {"serve m --allowed-origins a.example", "--allowed-origins has 'a.example'"},
      {"serve m --allowed-origins [*]", "expected a JSON list"},
      {"router --allow-credentials", "needs --allowed-origins"},
      {"router --max-concurrency 0", "--max-concurrency is 0"},
      {"router --max-waiting-time -2", "--max-waiting-time is -2"},
      {"serve m --max-waiting-time 0", "--max-waiting-time is 0"},
      {"serve m --timeout-graceful-shutdown nan", "--timeout-graceful-shutdown is nan"},
      {"serve", "no model"},
      {"serve m n", "unexpected argument 'n'"},
      {"serve m --model n", "given twice"},
      {"serve --colour red m", "unknown flag --colour; see 'baton serve --help'"},
      {"serve m --port", "--port"},
      {"serve m --port 65536", "--port is 65536"},
      {"serve m --port http", "--port is 'http'"},
      {"serve m -tp 0", "--tensor-parallel-size is 0"},
      {"serve m --threads 1.5", "--threads is '1.5'"},
      {"serve m --max-model-len 1.5K", "--max-model-len is '1.5K'"},
      {"serve m --max-model-len 1.0001k", "--max-model-len is '1.0001k'"},
      {"serve m --max-model-len k", "--max-model-len is 'k'"},
      {"serve m --max-model-len 4G", "--max-model-len is 4G"},
      {"serve m --seed 9007199254740992G", "--seed is"},
      {"serve m --stall-timeout 5s", "--stall-timeout is '5s'"},
      {"serve m -q gguf", "--quantization is 'gguf'; expected one of: none, wint8, wint4"},
      {"serve m --speculative-config ngram", "--speculative-config is 'ngram'"},
      {"serve m --speculative-config {}", "--speculative-config"},
      {"serve m --speculative-config {\"method\":\"draft_model\"}", "but no model"},
      {"serve m --speculative-config {\"method\":\"ngram\",\"num_speculative_tokens\":0}",
       "num_speculative_tokens"},
      {"serve m --graph-optimization-config {\"use_graph\":true}", "unknown key 'use_graph'"},
      {"serve m --graph-optimization-config {\"use_cudagraph\":1}", "use_cudagraph of --graph"},
      {R"(serve m --graph-optimization-config {"cudagraph_capture_sizes":[]})", "is empty"},
      {R"(serve m --graph-optimization-config {"cudagraph_capture_sizes":["8"]})", "each size in cudagraph_"},
      {R"(serve m --graph-optimization-config {"cudagraph_capture_sizes":[4294967297]})", "out of range"},
      {"serve m --device-ids 0,", "--device-ids is '0,'"},
      {"serve m --device-ids=", "--device-ids is ''"},
      {"serve m --splitwise-role both", "--splitwise-role is 'both'"},
      {"serve m --splitwise-role decode --host 0.0.0.0 --cluster-key=", "the same --cluster-key"},
      {"serve m --cache-transfer-protocol ipc,", "--cache-transfer-protocol is ''"},
      {"serve m --router localhost", "--router is 'localhost'"},
      {"serve m --router ::1:9000", "--router is '::1:9000'"},
      {"serve m --router h:65536", "--router is 'h:65536'"},
      {"serve m --router 192.0.2.1:9000", "--cluster-key"},
      {"serve m -dp 0", "--data-parallel-size is 0"},
      {"serve m -dp 2 -tp 2 --device-ids 0,1", "--device-ids has 2 values"},
      {"serve m -dp 2 --threads 0", "--threads is 0"},
      {"serve m -dp 2 --pd-comm-port 65535", "--pd-comm-port is 65536"},
      {"router --host 0.0.0.0", "--cluster-key"},
      {"router --port 70000", "--port is 70000"},
      {"router --policy random", "--policy is 'random'"},
      {"router --request-timeout-secs nan", "--request-timeout-secs is"},
      {"router --health-check-interval-secs 0", "--health-check-interval-secs is 0"},
      {"router --log-level loud", "loud"},
      {"router m", "see 'baton router --help'"},
      {"serve m --load-strategy meta", "only --dynamic-load-weight could bring them"},
      {"serve m --dynamic-load-weight --load-strategy rsync", "expected one of: normal, meta"},
      {"worker", "--rank"},
  };
  for (const auto& mistake : cases) {
    EXPECT_THAT(test::rejection([&] { parse(mistake.first); }), HasSubstr(mistake.second)) << mistake.first;
  }
}

TEST(CommandLine, AServerKnowsItsRouterAndItsReplicas) {
  EXPECT_EQ(serve("m -dp 3").replicas, 3);
  EXPECT_EQ(serve("m --router localhost:9000").router, (router::Address{"localhost", 9000}));
  EXPECT_EQ(serve("m --router http://[::1]:80/").router, (router::Address{"::1", 80}));
}

TEST(CommandLine, TheRouterTakesFastDeploysFlags) {
  const router::Options plain = std::get<RouterCommand>(parse("router")).options;
  EXPECT_EQ(plain.host, "127.0.0.1");
  EXPECT_EQ(plain.port, 9000);
  const router::Options given =
      std::get<RouterCommand>(parse("router --host :: --port 1 --splitwise --request_timeout_secs 2 --policy "
                                    "round_robin --cluster-key k"))
          .options;
  EXPECT_TRUE(given.splitwise);
  EXPECT_EQ(given.request_timeout_seconds, 2);
  EXPECT_EQ(given.policy, router::Policy::kRoundRobin);
  EXPECT_EQ(given.cluster_key, "k");
}

TEST(CommandLine, AWorkerKnowsItsRank) {
  EXPECT_EQ(std::get<WorkerCommand>(parse("worker --rank 3")).rank, 3);
}

TEST(CommandLine, HelpAndVersionArePrinted) {
  EXPECT_EQ(printed("--version"), "baton " BATON_VERSION "\n");
  EXPECT_THAT(printed("--help"), HasSubstr("serve"));
  EXPECT_THAT(printed("serve -h"), HasSubstr("--tensor-parallel-size"));
}

TEST(CommandLine, TheManualHasEveryFlagOfTheHelp) {
  const std::string manual = read_text_file(test::fixture("../../docs/command-line.md"));
  const std::string help = printed("serve --help") + printed("router --help") + printed("bench --help");
  const std::regex flag("--[a-z-]+");
  for (std::sregex_iterator match(help.begin(), help.end(), flag), end; match != end; ++match) {
    EXPECT_TRUE(manual.find(match->str()) != std::string::npos) << match->str();
  }
}

}  // namespace
}  // namespace baton
