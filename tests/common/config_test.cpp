#include "common/config.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "tests/support/rejects.h"

namespace baton {
namespace {

using test::rejection;
using testing::HasSubstr;

TEST(Config, TheDefaultsNeedOnlyAModel) {
  EXPECT_THAT(rejection([] { Config().check(); }), HasSubstr("--model"));
  EXPECT_EQ(rejection([] { Config{.model = {.model = "m"}}.check(); }), "(accepted)");
}

TEST(Config, AValueThatCannotWorkIsRefusedByItsFlag) {
  const std::vector<std::pair<std::string, std::function<void(Config&)>>> cases{
      {"--revision", [](Config& c) { c.model.revision = ""; }},
      {"--served-model-name", [](Config& c) { c.model.served_model_names = {"a", ""}; }},
      {"--dtype is 'int8'", [](Config& c) { c.model.dtype = "int8"; }},
      {"--max-model-len is 1", [](Config& c) { c.model.max_model_len = 1; }},
      {"--generation-config", [](Config& c) { c.model.generation_config = "mine"; }},
      {"--max-logprobs is -2", [](Config& c) { c.model.max_logprobs = -2; }},
      {"--logprobs-mode", [](Config& c) { c.model.logprobs_mode = "raw"; }},
      {"--load-format is 'gguf'", [](Config& c) { c.load.load_format = "gguf"; }},
      {"--device is 'tpu'", [](Config& c) { c.device.device = "tpu"; }},
      {"--device-ids chooses GPUs", [](Config& c) { c.device = {.device = "cpu", .device_ids = {0}}; }},
      {"--device-ids is -1", [](Config& c) { c.device.device_ids = {-1}; }},
      {"--device-ids is 0,1, but --tensor-parallel-size is 1",
       [](Config& c) { c.device.device_ids = {0, 1}; }},
      {"--graph-optimization-config is 0", [](Config& c) { c.graph.capture_sizes = {4, 0}; }},
      {"--threads is 0", [](Config& c) { c.device.threads = 0; }},
      {"--block-size is 0", [](Config& c) { c.cache.block_size = 0; }},
      {"--num-gpu-blocks-override is 0", [](Config& c) { c.cache.num_blocks_override = 0; }},
      {"--kv-cache-memory-bytes is -1", [](Config& c) { c.cache.kv_cache_memory_bytes = -1; }},
      {"give only one",
       [](Config& c) { c.cache = {.num_blocks_override = 8, .kv_cache_memory_bytes = 4096}; }},
      {"--gpu-memory-utilization is 1.5", [](Config& c) { c.cache.memory_utilization = 1.5; }},
      {"--gpu-memory-utilization is nan", [](Config& c) { c.cache.memory_utilization = NAN; }},
      {"--kv-cache-free-gpu-memory-fraction is 0", [](Config& c) { c.cache.free_memory_fraction = 0; }},
      {"--max-tokens-in-paged-kv-cache is 0", [](Config& c) { c.cache.max_tokens = 0; }},
      {"--batching-type is 'v1'", [](Config& c) { c.scheduler.batching = "v1"; }},
      {"--batch-scheduler-policy is 'any'", [](Config& c) { c.scheduler.capacity_policy = "any"; }},
      {"--max-num-seqs is 0", [](Config& c) { c.scheduler.max_num_seqs = 0; }},
      {"--max-num-batched-tokens is 0", [](Config& c) { c.scheduler.max_num_batched_tokens = 0; }},
      {"--tensor-parallel-size is 0", [](Config& c) { c.parallel.tensor_parallel_size = 0; }},
      {"--stall-timeout is 0", [](Config& c) { c.parallel.stall_timeout_seconds = 0; }},
      {"--stall-timeout is inf", [](Config& c) { c.parallel.stall_timeout_seconds = INFINITY; }},
      {"--swap-space is -1", [](Config& c) { c.cache.swap_space_gb = -1; }},
      {"--swap-space holds",
       [](Config& c) { c.cache = {.enable_prefix_caching = false, .swap_space_gb = 1}; }},
      {"--splitwise-role is 'both'", [](Config& c) { c.splitwise.role = "both"; }},
      {"--cache-transfer-protocol is empty", [](Config& c) { c.splitwise.protocols = {}; }},
      {"--cache-transfer-protocol is 'udp'", [](Config& c) { c.splitwise.protocols = {"ipc", "udp"}; }},
      {"--pd-comm-port is 65536", [](Config& c) { c.splitwise.engine_port = 65536; }},
      {"--rdma-comm-ports is -1", [](Config& c) { c.splitwise.rank_ports = {-1}; }},
      {"one port for each rank", [](Config& c) { c.splitwise.rank_ports = {7, 8}; }},
      {"the port 7 twice", [](Config& c) { c.splitwise = {.engine_port = 7, .rank_ports = {7}}; }},
      {"--kv-transfer-timeout is 0", [](Config& c) { c.splitwise.timeout_seconds = 0; }},
      {"--rdma-device is 'a,b'", [](Config& c) { c.splitwise.rdma_device = "a,b"; }},
      {"--rdma-gid-index is 256", [](Config& c) { c.splitwise.rdma_gid_index = 256; }},
      {"the same --cluster-key", [](Config& c) { c.splitwise = {.role = "prefill", .host = "::"}; }},
      {"--speculative-config is 'eagle'", [](Config& c) { c.speculative.method = "eagle"; }},
      {"--quantization is 'gguf'", [](Config& c) { c.quantization.method = "gguf"; }},
      {"--log-level is 'loud'", [](Config& c) { c.log_level = "loud"; }},
  };
  for (const auto& [message, spoil] : cases) {
    Config config{.model = {.model = "m"}};
    spoil(config);
    EXPECT_THAT(rejection([&config] { config.check(); }), HasSubstr(message));
  }
}

TEST(Config, EveryOptionSurvivesJson) {
  // No designators, so every member in turn gets a value that is not its default.
  const Config config{
      {"m", "t", "r", {"a", "b"}, "float16", 77, "{{ x }}", "vllm", -1, "raw_logits", INT64_MIN},
      {"safetensors", "/d", true, "meta", {"c", "w", "o"}},
      {"cuda", 3, {1, 0}, false, true, false},
      {"int8", 32, 9, int64_t{1} << 40, 0.1 + 0.2, false, 1.5, 0.5, 99},
      {5, 64, "guaranteed_no_evict", "static"},
      {7, 2.5, true, true},
      {"decode", {"tcp"}, "::1", 7, {8, 9}, "key", 0.5, "mlx5_0", 3},
      {"ngram"},
      {false, {2, 4}},
      {"wint4"},
      {"pooling", "embed", "MEAN", false, 8},
      "debug"};
  for (const Json& json : {config.to_json(), Config().to_json()}) {
    EXPECT_EQ(Config::from_json(Json::parse(json.dump())).to_json().dump(), json.dump());
  }
  const Config copy = Config::from_json(Json::parse(config.to_json().dump()));
  EXPECT_EQ(copy.model.seed, INT64_MIN);
  EXPECT_EQ(copy.cache.memory_utilization, 0.1 + 0.2);
}

TEST(Config, BadJsonIsRefusedByItsKey) {
  const auto refusal = [](const char* text) {
    return rejection([&] { Config::from_json(Json::parse(text)); });
  };
  EXPECT_THAT(refusal(R"({"cache.block_size": "16"})"), HasSubstr("cache.block_size"));
  EXPECT_THAT(refusal(R"({"cache.block_size": 4294967312})"), HasSubstr("32 bits"));
  EXPECT_THAT(refusal(R"({"cache.size": 1})"), HasSubstr("unknown option 'cache.size'"));
  EXPECT_THAT(refusal("[]"), HasSubstr("must be an object"));
}

}  // namespace
}  // namespace baton
