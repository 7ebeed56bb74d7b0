// What users of FastDeploy and vLLM bring along: their flags, and their files for --config.
#include <gmock/gmock.h>

#include "common/text_file.h"
#include "launch/command_line.h"
#include "launch/foreign_flags.h"
#include "tests/launch/parsed_commands.h"
#include "tests/support/paths.h"
#include "tests/support/rejects.h"

namespace baton {
namespace {

using namespace std::string_literals;
using test::parse;
using test::serve;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string options_of(const ServeCommand& command) { return command.config.to_json().dump(); }
std::string refusal(const std::string& line) {
  return test::rejection([&] { parse(line); });
}

TEST(ForeignFlags, ThoseThatBatonHasAreTakenWithoutANote) {
  for (const char* flags : {
           "--model m --tokenizer t --revision master --served-model-name a b --host 0.0.0.0 --port 1",
           "--api-key a --api-key b c",
           "--max-concurrency 512 --max-waiting-time -1 --timeout-graceful-shutdown 0",
           "--tensor-parallel-size 2 -tp 2 --data-parallel-size 2 -dp 2 --enable-expert-parallel",
           "--disable-custom-all-reduce --max-model-len 32k --max-num-seqs 8 --max-num-batched-tokens 8192",
           "--block-size 64 --gpu-memory-utilization 0.9 --kv-cache-memory-bytes 1G",
           "--no-enable-prefix-caching",
           "--num-gpu-blocks-override 9 --enable-prefix-caching --swap-space 4 --kv-offloading-size 4",
           "--splitwise-role decode --cache-transfer-protocol ipc,rdma --router 127.0.0.1:9000",
           "-dp 2 --pd-comm-port 2333,2334 --rdma-comm-ports 7671,7672 --quantization wint4 -q fp8",
           R"(--speculative-config {"method":"mtp"} --graph-optimization-config {"graph_opt_level":1})",
           "--use-cudagraph --enforce-eager --dynamic-load-weight --enable-sleep-mode --load_strategy normal",
           "--load-choices default_v1 --load-format dummy --runner pooling --convert embed",
           R"(--override-pooler-config {"normalize":true} --pooler-config {"pooling_type":"LAST"})",
           "--chat-template t --max-logprobs -1 --logprobs-mode raw_logits --seed 0",
           "--reasoning-parser ernie-x1 --tool-call-parser ernie-x1",
           "--reasoning-parser qwen3 --tool-call-parser hermes --enable-auto-tool-choice",
           "--guided-decoding-backend xgrammar --guided-decoding-disable-any-whitespace True",
           R"(--structured-outputs-config {"backend":"auto"})",
       }) {
    EXPECT_EQ(refusal("serve m "s + flags), "(accepted)") << flags;
    if (refusal("serve m "s + flags) == "(accepted)") {
      EXPECT_THAT(serve("m "s + flags).notes, ElementsAre()) << flags;
    }
  }
}

TEST(ForeignFlags, ThoseThatItHasNoNeedOfChangeNothingAndLeaveANote) {
  for (const std::string flag : {"--workers 4",
                                 "--api-server-count 2",
                                 "--metrics-port 8001",
                                 "--controller-port -1",
                                 "--engine-worker-queue-port 8002,8003",
                                 "--cache-queue-port 8004",
                                 "--timeout 0",
                                 "--local-data-parallel-id 0",
                                 "--data-parallel-rank 0",
                                 "--enable-eplb",
                                 "--eplb-config {}",
                                 "--nnodes 1",
                                 "--node-rank 0",
                                 "--enable-custom-all-reduce",
                                 "--enable-chunked-prefill",
                                 "--max-num-partial-prefills 3",
                                 "--max-long-partial-prefills 3",
                                 "--long-prefill-token-threshold 0",
                                 "--kv-cache-ratio 0.75",
                                 "--static-decode-blocks 2",
                                 "--scheduler-name local",
                                 "--compilation-config {}",
                                 "--enable-overlap-schedule",
                                 "--async-scheduling",
                                 "--enable-logprob"}) {
    const ServeCommand command = serve(flag + " m");
    EXPECT_EQ(options_of(command), options_of(serve("m"))) << flag;
    EXPECT_THAT(command.notes,
                ElementsAre(testing::StartsWith(flag.substr(0, flag.find(' ')) + " has no effect: ")));
  }
}

TEST(ForeignFlags, TheRestAreRefusedWithWhatToUseInstead) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--local-data-parallel-id 1", "--data-parallel-size"},
      {"--data-parallel-rank 1", "--data-parallel-size"},
      {"--ips a,b", "mpirun"},
      {"--nnodes 2", "mpirun"},
      {"--node-rank 1", "mpirun"},
      {"--master-addr a", "mpirun"},
      {"--kv-transfer-config {}", "--splitwise-role"},
      {"--scheduler-name global", "baton router"},
      {"--scheduler-host a", "baton router"},
      {"--scheduler-port 1", "baton router"},
      {"--scheduler-password s3cret", "baton router"},
      {"--scheduler-topic a", "baton router"},
      {"--scheduler-ttl 1", "baton router"},
      {"--rsync-config {}", "/v1/update_weights"},
      {"--quantization block_wise_fp8", "wint8"},
      {"--dynamic-load-weight --load-strategy ipc", "normal, meta"},
      {"-dp 2 --pd-comm-port 7,9", "each further replica takes the next"}};
  for (const auto& [flags, instead] : cases)
    EXPECT_THAT(refusal("serve m " + flags), testing::AllOf(HasSubstr(instead), Not(HasSubstr("s3cret"))))
        << flags;
}

TEST(ForeignFlags, EachOfTheTableDoesAsItSaysAndIsInTheManual) {
  const std::string manual = read_decoded_text(test::fixture("../../docs/command-line.md"));
  for (const ForeignFlag& flag : foreign_flags()) {
    std::vector<std::string> names;
    read_flag("", flag.names, names);
    for (const std::string& name : names) {
      const std::string line = "m " + name + (flag.form == ForeignFlag::kValue ? " 7" : "");
      const bool refused = flag.verdict == ForeignFlag::kRefused;
      const std::string told = refused ? refusal("serve " + line) : serve(line).notes.at(0);
      EXPECT_THAT(told,
                  testing::AllOf(testing::StartsWith(name), testing::EndsWith(std::string(flag.reason))));
      EXPECT_NE(manual.find('`' + name + '`'), std::string::npos) << name;
    }
  }
}

class ConfigFile : public testing::Test {
 protected:
  std::string flag_for(std::string_view text) const {
    return " --config " + folder_.write("a.yaml", text).string() + " ";
  }

  test::ScratchFolder folder_;
};

TEST_F(ConfigFile, ReadsFastDeploysForm) {
  const ServeCommand command = serve("--model m" + flag_for(R"(# a decode instance
max_model_len: 32768
tensor_parallel_size: 2
gpu_memory_utilization: 0.85
kv_cache_ratio: 0.7
enable_chunked_prefill: False
enable_prefix_caching: False
enable_lora: no
enforce_eager: false
splitwise_role: decode
cache_transfer_protocol: "rdma,ipc"
rdma_comm_ports: [7671, 7672]
pd_comm_port: "2334"
seed:
speculative_config: '{"method": "ngram"}'
graph_optimization_config:
  use_cudagraph: True
  cudagraph_capture_sizes:
    - 1
    - 8
)"));
  EXPECT_EQ(options_of(command),
            options_of(serve(
                "m --max-model-len 32768 -tp 2 --gpu-memory-utilization 0.85 --no-enable-prefix-caching "
                "--splitwise-role decode --cache-transfer-protocol rdma,ipc --rdma-comm-ports 7671,7672 "
                R"(--pd-comm-port 2334 --speculative-config {"method":"ngram"} )"
                R"(--graph-optimization-config {"cudagraph_capture_sizes":[1,8]})")));
  EXPECT_EQ(command.notes.size(), 2);
}

TEST_F(ConfigFile, ReadsVllmsFormAndTheCommandLineWins) {
  const std::string config = flag_for(R"(---
model: from/file
port: 6379
served-model-name: [a, b]
api-key: k
no-enable-prefix-caching: true
allowed-origins: ["https://a.example/", "http://b.example:3000"]
speculative-config: {model: "7", num_speculative_tokens: 3, adaptive: off}
chat-template: |
  one
  two
)");
  const ServeCommand alone = serve(config);
  EXPECT_EQ(alone.config.model.model, "from/file");
  EXPECT_EQ(alone.http.port, 6379);
  EXPECT_THAT(alone.config.model.served_model_names, ElementsAre("a", "b"));
  EXPECT_THAT(alone.http.access.cors.origins, ElementsAre("https://a.example", "http://b.example:3000"));
  EXPECT_FALSE(alone.config.cache.enable_prefix_caching || alone.config.speculative.adaptive);
  EXPECT_EQ(alone.config.speculative.model, "7");
  EXPECT_EQ(alone.config.model.chat_template, "one\ntwo\n");

  const ServeCommand both =
      serve("--port 1 --served-model-name c" + config + "m --enable-prefix-caching --api-key x");
  EXPECT_EQ(both.config.model.model, "m");
  EXPECT_EQ(both.http.port, 1);
  EXPECT_THAT(both.config.model.served_model_names, ElementsAre("c"));
  EXPECT_THAT(both.http.access.api_keys, ElementsAre("x"));
  EXPECT_TRUE(both.config.cache.enable_prefix_caching);
  EXPECT_TRUE(std::get<RouterCommand>(parse("router" + flag_for("splitwise: yes"))).options.splitwise);
}

TEST_F(ConfigFile, ReadsTheSameHoweverItWasSaved) {
  const auto encoded = [](std::u32string_view text, size_t width, bool big) {
    std::string bytes;
    for (const char32_t code : text) {
      for (size_t i = 0; i < width; ++i) bytes += static_cast<char>(code >> (8 * (big ? width - 1 - i : i)));
    }
    return bytes;
  };
  std::vector<std::string> files{"model: é数\nseed: 1", "\xEF\xBB\xBFmodel: é数\r\n\r\nseed: 1  \r\n",
                                 "model: é数\rseed: 1\r", "# caf\xE9\nmodel: é数\nseed: 1\n...\n"};
  for (const std::u32string_view text : {U"model: é数\r\nseed: 1\r\n", U"\uFEFFmodel: é数\nseed: 1"}) {
    for (const size_t width : {2, 4})
      files.insert(files.end(), {encoded(text, width, true), encoded(text, width, false)});
  }
  for (const std::string& file : files)
    EXPECT_EQ(options_of(serve(flag_for(file))), options_of(serve("é数 --seed 1")))
        << testing::PrintToString(file);
  EXPECT_EQ(options_of(serve("m" + flag_for("# port: 1"))), options_of(serve("m")));
}

TEST_F(ConfigFile, AMistakeIsRefusedWithItsPlace) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"port: 1\nmax_modle_len: 5", "a.yaml:2: unknown flag --max-modle-len; did you mean --max-model-len?"},
      {"\nport: http", "a.yaml:2)"},
      {"block_size: 0", "a.yaml:1)"},
      {"enable_prefix_caching: perhaps", "--enable-prefix-caching"},
      {"\n", "is empty"},
      {"api_key:", "a.yaml:1: --api-key has no value"},
      {"eplb_config:\n\ta: 1", "not tabs"},
      {"port: [1", "this is not YAML"},
      {"--port 8000", "a.yaml:1: expected lines such as"},
      {"[a]: 1", "a.yaml:1: expected a word"},
      {"port: 1\n---\nport: 2", "a second document"},
      {"config: b.yaml", "cannot name another"},
      {"tokenizer: caf\xE9", "a.yaml:1: this is not UTF-8"},
      {"\xFF\xFEp\0o"s, "breaks off at byte 4"},
      {"PK\3\4\0\0"s, "is not a text file"},
      {"eplb_config: &a {a: *a}", "over 32 deep"}};
  for (const auto& [text, cause] : cases)
    EXPECT_THAT(refusal("serve m" + flag_for(text)), HasSubstr(cause)) << text;
  EXPECT_THAT(refusal("serve m --config /no/such.yaml"), HasSubstr("cannot read /no/such.yaml"));
}

}  // namespace
}  // namespace baton
