#include "launch/foreign_flags.h"

#include "common/errors.h"

namespace baton {
namespace {

using enum ForeignFlag::Form;
using enum ForeignFlag::Verdict;

constexpr std::string_view kUseMpirun =
    "start the job with mpirun or srun, which know its hosts; docs/deployment.md has examples";
constexpr std::string_view kUseRouter = "give several servers one address with 'baton router' and --router";
constexpr std::string_view kTextOnly = "baton serves only text, so leave it out";

// docs/command-line.md lists these.
constexpr ForeignFlag kFlags[] = {
    {"--workers,--api-server-count", kValue, kNeedless, "one process holds all connections"},
    {"--metrics-port", kValue, kNeedless, "/metrics is on --port, and needs no API key"},
    {"--controller-port", kValue, kNeedless, "the routes of --dynamic-load-weight are on --port"},
    {"--engine-worker-queue-port,--cache-queue-port", kValue, kNeedless,
     "the engine reaches its workers through shared memory"},
    {"--timeout", kValue, kNeedless, "--stall-timeout says how long workers may be silent"},
    {"--distributed-executor-backend", kValue, kNeedless,
     "the server starts its own workers, or takes those of mpirun or srun"},
    {"--enable-eplb", kSwitch, kNeedless,
     "experts never move; without --enable-expert-parallel each rank has a share of every one, and an even "
     "load"},
    {"--eplb-config", kValue, kNeedless, "experts never move"},
    {"--enable-custom-all-reduce", kSwitch, kNeedless,
     "it is on unless --disable-custom-all-reduce is given"},
    {"--enable-chunked-prefill,--no-enable-chunked-prefill", kSwitch, kNeedless,
     "a long prompt always runs in chunks, which changes no output; --max-num-batched-tokens sizes them"},
    {"--max-num-partial-prefills,--max-long-partial-prefills,--long-prefill-token-threshold", kValue,
     kNeedless, "any number of prompts share a step's --max-num-batched-tokens"},
    {"--kv-cache-ratio,--static-decode-blocks", kValue, kNeedless,
     "prompts and outputs take their blocks from one pool, as they need them"},
    {"--compilation-config", kValue, kNeedless,
     "the kernels come compiled; --graph-optimization-config chooses the CUDA graphs"},
    {"--enable-overlap-schedule,--async-scheduling,--no-async-scheduling", kSwitch, kNeedless,
     "a step is always planned while the last one runs"},
    {"--enable-logprob", kSwitch, kNeedless, "any request may ask for logprobs"},
    {"--trust-remote-code", kSwitch, kNeedless, "baton never runs a checkpoint's code"},
    {"--trust-request-chat-template", kSwitch, kNeedless,
     "a request may always bring a template, which can reach nothing but its own output"},
    {"--enable-request-id-headers", kSwitch, kNeedless, "replies always have X-Request-Id"},
    {"--enable-tokenizer-info-endpoint", kSwitch, kNeedless, "/tokenizer_info is always served"},
    {"--disable-uvicorn-access-log", kSwitch, kNeedless, "--log-level says how much is logged"},
    {"--max-log-len", kValue, kNeedless, "the log never has a prompt's text"},
    {"--uvicorn-log-level", kValue, kNeedless, "--log-level says how much is logged"},
    {"--disable-fastapi-docs", kSwitch, kNeedless, "there is no route /docs"},

    {"--ips,--master-addr,--master-port", kValue, kRefused, kUseMpirun},
    {"--nnodes", kValue, kRefused, kUseMpirun, "1"},
    {"--node-rank", kValue, kRefused, kUseMpirun, "0"},
    {"--local-data-parallel-id,--data-parallel-rank", kValue, kRefused,
     "one server runs all replicas of --data-parallel-size; or start several, and give each --router", "0"},
    {"--pipeline-parallel-size", kValue, kRefused, "use --tensor-parallel-size, which takes any count", "1"},
    {"--kv-transfer-config", kValue, kRefused,
     "use --splitwise-role prefill for kv_producer, or decode for kv_consumer, and "
     "--cache-transfer-protocol"},
    {"--scheduler-name", kValue, kRefused, kUseRouter, "local"},
    {"--scheduler-host,--scheduler-port,--scheduler-password,--scheduler-topic,--scheduler-ttl", kValue,
     kRefused, kUseRouter},
    {"--rsync-config", kValue, kRefused,
     "use --dynamic-load-weight, and give /v1/update_weights a folder that you have fetched"},
    {"--cpu-offload-gb", kValue, kRefused, "use --quantization, --tensor-parallel-size or --device cpu", "0"},
    {"--enable-lora", kSwitch, kRefused, "merge the adapter into the checkpoint, and serve that"},
    {"--lora-modules", kValue, kRefused, "merge the adapter into the checkpoint, and serve that"},
    {"--enable-mm", kSwitch, kRefused, kTextOnly},
    {"--limit-mm-per-prompt,--mm-processor-kwargs", kValue, kRefused, kTextOnly},
    {"--hf-overrides", kValue, kRefused, "edit config.json in a copy of the checkpoint"},
    {"--enable-ssl-refresh", kSwitch, kRefused,
     "restart the server when its certificate changes; SIGTERM drains it"},
    {"--uds", kValue, kRefused, "use --host 127.0.0.1 and --port"},
    {"--root-path,--middleware", kValue, kRefused, "put a reverse proxy before the server"},
};

/// No message quotes the value, which may be a password.
void judge(const ForeignFlag& flag, const std::string& name, std::string_view value,
           std::vector<std::string>& notes) {
  if (flag.verdict == kNeedless)
    return notes.push_back(fmt::format("{} has no effect: {}", name, flag.reason));
  if (flag.harmless.empty() || value != flag.harmless) reject("{} is not supported: {}", name, flag.reason);
  notes.push_back(fmt::format("{} has no effect: baton always works as with {}", name, flag.harmless));
}

}  // namespace

std::span<const ForeignFlag> foreign_flags() { return kFlags; }

void add_foreign_flags(CLI::App& command, std::vector<std::string>& notes) {
  FlagGroup hidden(command, "");
  for (const ForeignFlag& flag : kFlags) {
    std::vector<std::string> names;
    read_flag("", flag.names, names);
    for (const std::string& name : names) {
      if (hidden.has(name)) continue;
      const auto take = [&flag, &notes, name](const std::string& value) { judge(flag, name, value, notes); };
      if (flag.form == kValue) {
        hidden.on_value(name, "", "", take);
      } else if (flag.verdict == kNeedless) {
        hidden.on_mention(name, [take] { take(""); });
      } else {
        hidden.on_flag(name, "", [take] { take(""); });
      }
    }
  }
}

}  // namespace baton
