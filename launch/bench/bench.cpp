#include "launch/bench/bench.h"

#include <cstdio>

#include "common/errors.h"
#include "common/log.h"
#include "launch/bench/limit_meter.h"
#include "launch/bench/own_server.h"
#include "launch/bench/profile.h"
#include "launch/bench/report.h"
#include "launch/bench/table.h"

namespace baton::bench {
namespace {

Json describe_server(const Config& config, const OwnServer& own) {
  const Footprint& server = own.footprint();
  const std::string& quantization = config.quantization.method;
  return Json::Object{
      {"model", config.model.model},
      {"format", quantization == "none" ? server.dtype : quantization},
      {"device", server.device},
      {"threads", server.threads},
      {"weight_bytes", server.weight_bytes},
      {"bits_a_weight", 8.0 * server.weight_bytes / (server.layer_weights + server.head_weights)},
      {"kv_bytes_a_token", server.position_bytes * std::ssize(server.windows)},
      {"memory_bytes", own.memory_bytes()},
      {"start_seconds", own.start_seconds()}};
}

client::Endpoint endpoint_of(const Target& target, const Options& options) {
  return {.label = target.label,
          .url = target.url,
          .api_key = options.api_key,
          .ca_file = options.ca_file,
          .timeout_seconds = options.timeout_seconds,
          .direct = true};  // a proxy would be measured too
}

class Bench {
 public:
  Bench(const Options& options, const Config& config, const std::function<int()>& serve)
      : options_(options), config_(config), vocabulary_(options.vocabulary) {
    for (const std::string& name : options.workloads) workloads_.push_back(Workload::parse(name));
    if (!config.model.model.empty()) own_.emplace(serve);
    // The others are asked first, so that a wrong address does not wait for a model to load.
    for (const Target& other : options.others) clients_.emplace_back(endpoint_of(other, options));
    if (own_) meet_own_server();
    for (const Client& client : clients_) client.run(calls_for(warm_up(), 0));
    if (own_) meter_.emplace(options, own_->footprint(), config.quantization.method != "none");
  }

  Json run() {
    std::vector<std::string> labels;
    labels.reserve(clients_.size());
    for (const Client& client : clients_) labels.push_back(client.label());
    Results results(labels);
    std::vector<Profile> profiles(workloads_.size());
    const Json about = own_ ? describe_server(config_, *own_) : Json();
    if (own_) own_->take_steps();
    for (int round = 0; round < options_.rounds; ++round) {
      for (size_t index = 0; index < workloads_.size(); ++index) {
        // Each round begins with another server, so that none always follows the same one.
        for (size_t turn = 0; turn < clients_.size(); ++turn) {
          const size_t server = (round + turn) % clients_.size();
          for (const Figure& figure : measure(clients_[server], workloads_[index], round))
            results.add(server, figure);
        }
        if (own_) profiles[index].add(own_->take_steps());
      }
    }
    Json::Object by_workload;
    for (size_t index = 0; config_.device.profile_steps && index < workloads_.size(); ++index)
      by_workload.emplace_back(workloads_[index].name, profiles[index].to_json());
    return Json::Object{{"version", BATON_VERSION},
                        {"hardware", describe_hardware()},
                        {"server", about},
                        {"limits", meter_ ? meter_->to_json() : Json()},
                        {"figures", results.to_json()},
                        {"profiles", by_workload}};
  }

 private:
  void meet_own_server() {
    log::info("starting a server of {}", config_.model.model);
    const Target own{std::string(kOwnLabel), own_->wait_until_ready()};
    clients_.emplace(clients_.begin(), endpoint_of(own, {.timeout_seconds = options_.timeout_seconds}));
    const Footprint& server = own_->footprint();
    vocabulary_ = server.vocabulary;
    for (const Workload& workload : workloads_) {
      if (const int length = workload.prompt_tokens + workload.new_tokens; length > server.max_model_len) {
        reject("the workload {} takes {} tokens, and the model's length is {}; give --workloads other sizes",
               workload.name, length, server.max_model_len);
      }
    }
  }

  Workload warm_up() const {
    const Workload& first = workloads_.front();
    return {.requests = 1,
            .prompt_tokens = std::min(first.prompt_tokens, 64),
            .new_tokens = std::min(first.new_tokens, 4)};
  }

  std::vector<Call> calls_for(const Workload& workload, int round) {
    return make_calls(workload, vocabulary_, ids_, options_.request_rate, round);
  }

  std::vector<Figure> measure(const Client& client, const Workload& workload, int round) {
    const std::vector<CallTimes> times = client.run(calls_for(workload, round));
    std::optional<Machine> machine;
    if (const std::optional<Rates> rates = meter_ ? meter_->since_last() : std::nullopt)
      machine.emplace(Machine{own_->footprint(), *rates});
    std::vector<Figure> figures = figures_of(workload, times, machine);
    log::info("round {} of {}, {}: {} {}", round + 1, options_.rounds, client.label(), figures.front().name,
              format_number(figures.front().value));
    return figures;
  }

  const Options& options_;
  const Config& config_;
  std::vector<Workload> workloads_;
  int vocabulary_;
  // Never seeded alike, or a server that outlives a run would find the next one's prompts in its cache.
  std::mt19937_64 ids_{std::random_device()()};
  std::optional<OwnServer> own_;
  std::vector<Client> clients_;  // our own server's comes first
  std::optional<LimitMeter> meter_;
};

}  // namespace

void run_bench(const Options& options, const Config& config, const std::function<int()>& serve) {
  log::set_up("bench", log::parse_level(config.log_level));
  const Json report = Bench(options, config, serve).run();
  const std::string text = options.json ? report.dump() + '\n' : format_report(report);
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    throw_errno("cannot write the report");
}

}  // namespace baton::bench
