#include "launch/command_checks.h"

#include "common/address.h"
#include "common/errors.h"
#include "common/observation.h"
#include "launch/replica_plan.h"

namespace baton {

void settle_model(const std::string& positional, ModelConfig& model) {
  if (positional.empty()) return;
  if (!model.model.empty() && model.model != positional) {
    reject("the model is given twice: as '{}', and by --model as '{}'", positional, model.model);
  }
  model.model = positional;
}

void divide_job(int size, bool ranks_given, ServeCommand& command) {
  int& ranks = command.config.parallel.tensor_parallel_size;
  if (ranks_given && int64_t{ranks} * command.replicas != size) {
    reject(
        "the launcher started {} rank(s), but --tensor-parallel-size {} at --data-parallel-size {} takes {}; "
        "leave --tensor-parallel-size out, or make the numbers agree",
        size, ranks, command.replicas, int64_t{ranks} * command.replicas);
  }
  if (command.replicas < 1 || size % command.replicas != 0)
    reject("--data-parallel-size is {}; expected a divisor of the {} rank(s) that the launcher started",
           command.replicas, size);
  ranks = size / command.replicas;
}

void check(const ServeCommand& command) {
  for (const Config& replica : plan_replicas(command.config, command.replicas, 1)) replica.check();
  if (command.http.port < 0 || command.http.port > 65535)
    reject("--port is {}; expected 0 to 65535", command.http.port);
  // A name is judged once it has been looked up.
  const bool remote = command.router && parse_address(command.router->host) &&
                      !is_loopback(command.router->host) && !is_wildcard(command.router->host);
  if (remote && command.config.splitwise.cluster_key.empty()) {
    reject(
        "--router {} is not a loopback address, so it takes the router's --cluster-key (or "
        "BATON_CLUSTER_KEY)",
        command.router->text());
  }
}

void check(const RouterCommand& command) {
  command.options.check();
  log::parse_level(command.log_level);
  check_observability(command.observability);
}

void check(const BenchCommand& command) {
  const Config& config = command.server.config;
  command.options.check(!config.model.model.empty());
  log::parse_level(config.log_level);
  if (command.server.replicas != 1 || config.splitwise.enabled() || command.server.router)
    reject("baton bench starts one plain server; start a fleet yourself, and give its --url");
  if (!config.model.model.empty()) return check(command.server);
  if (config.device.profile_steps) reject("--profile needs a MODEL: only baton's own steps can be timed");
}

}  // namespace baton
