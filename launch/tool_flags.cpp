#include "launch/tool_flags.h"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "common/errors.h"
#include "common/log.h"
#include "launch/access_flags.h"
#include "launch/flags.h"

namespace baton {
namespace {

constexpr int kMostConcurrency = 16384;  // the server's connections

void check_seconds(std::string_view flag, double seconds, double least) {
  if (!(seconds >= least && seconds <= 1e6)) reject("{} is {}; expected {} to 1000000", flag, seconds, least);
}

void add_endpoint_flags(FlagGroup& flags, client::Endpoint& endpoint) {
  flags.on_value("--url", "URL", "A running server, in place of MODEL", [&endpoint](const auto& text) {
    endpoint.url = client::base_url(text).value_or("");
    if (endpoint.url.empty()) reject("--url is '{}'; expected one such as http://127.0.0.1:8000", text);
  });
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread exists yet
  if (const char* inherited = std::getenv("BATON_API_KEY"))
    endpoint.api_key.assign(inherited, std::strcspn(inherited, ","));
  flags.value("--api-key", "KEY", endpoint.api_key, "Sent to that server [$BATON_API_KEY]");
  flags.value("--ssl-ca-certs", "FILE", endpoint.ca_file,
              "Who may sign its certificate [the system's authorities]");
  flags.value("--request-timeout", "SECONDS", endpoint.timeout_seconds,
              fmt::format("The longest that a request may take [{}]", endpoint.timeout_seconds));
}

void add_own_server_flags(CLI::App& tool, ServeCommand& server) {
  server.config.log_level = "warning";
  add_serve_flags(tool, server);
  add_access_flags(tool, server.http.access);
}

/// The command's own server is for it alone, whatever a file of --config says of addresses and access.
void settle_server(const client::Endpoint& endpoint, ServeCommand& server) {
  check_seconds("--request-timeout", endpoint.timeout_seconds, 0.001);
  if (client::has_control(endpoint.api_key)) reject("--api-key holds a control character");
  const Config& config = server.config;
  log::parse_level(config.log_level);
  if (config.model.model.empty() == endpoint.url.empty())
    reject("give {} a MODEL to run, or the --url of a running server",
           endpoint.url.empty() ? "either" : "only one:");
  if (server.router || config.splitwise.enabled())
    reject("this command starts one plain server; start a fleet yourself, and give its --url");
  Config untouched{.log_level = config.log_level};
  untouched.model.seed = config.model.seed;
  untouched.splitwise.cluster_key = config.splitwise.cluster_key;
  untouched.speculative.method = config.speculative.method;
  const http::Access access = std::exchange(server.http.access, {});
  const bool sets_port = access.tls.enabled() || !access.cors.origins.empty();
  if (!endpoint.url.empty() && (config.to_json() != untouched.to_json() || server.replicas != 1 || sets_port))
    reject("the flags of 'baton serve' need a MODEL; they cannot change the server at --url");
  server.http.host = "127.0.0.1";
  server.http.port = 0;
}

}  // namespace

void add_chat_flags(CLI::App& chat, ChatCommand& command) {
  chat::Options& options = command.options;
  FlagGroup flags(chat, kToolHeading);
  flags.value("--system-prompt", "TEXT", options.system_prompt,
              "Comes before the conversation [the template's]");
  flags.value("--quick", "MESSAGE", options.quick, "Answer this and leave; - reads it from standard input");
  const auto field = [&]<class T>(const char* flag, const char* name, T, const char* help) {
    flags.on_value(flag, std::integral<T> ? "N" : "X", help, [flag, name, &options](const std::string& text) {
      T value{};
      read_flag(flag, text, value);
      options.fields.set(name, value);
    });
  };
  field("--temperature", "temperature", 0.0, "0 is greedy [the checkpoint's]");
  field("--top-p", "top_p", 0.0, "The share of probability to sample from [the checkpoint's]");
  field("--max-tokens", "max_tokens", 0, "The longest reply [the rest of the context]");
  add_endpoint_flags(flags, options.endpoint);
  flags.value("--model-name", "NAME", options.model_name, "One of the server's models [its first]");
  add_own_server_flags(chat, command.server);
}

void add_batch_flags(CLI::App& batch, BatchCommand& command) {
  batch::Options& options = command.options;
  FlagGroup flags(batch, kToolHeading);
  flags.value("-i,--input-file", "FILE", options.input,
              "Requests in OpenAI's batch format; - is standard input");
  flags.value("-o,--output-file", "FILE", options.output,
              "Gets the results; a run that was stopped goes on in it");
  flags.toggle("--retry-failed", options.retry_failed, "Run again the lines that have failed there");
  flags.on_value("--concurrency", "N", "Requests open at once [--max-num-seqs for each replica]",
                 [&most = options.concurrency](const auto& text) {
                   read_flag("--concurrency", text, most);
                   if (most < 1 || most > kMostConcurrency)
                     reject("--concurrency is {}; expected 1 to {}", most, kMostConcurrency);
                 });
  add_endpoint_flags(flags, options.endpoint);
  flags.value("--retry-wait", "SECONDS", options.patience_seconds,
              "How long to wait for a server that is away [60]");
  add_own_server_flags(batch, command.server);
}

void add_doctor_flags(CLI::App& doctor, DoctorCommand& command) {
  FlagGroup flags(doctor, kToolHeading);
  flags.toggle("--json", command.json, "Print JSON, not lines");
  flags.value("--check-timeout", "SECONDS", command.timeout_seconds,
              "The longest that one check may take [60]");
  add_serve_flags(doctor, command.server);
  add_access_flags(doctor, command.server.http.access);
}

void settle_flags(ChatCommand& command) {
  settle_server(command.options.endpoint, command.server);
  if (const auto& seed = command.server.config.model.seed) command.options.fields.set("seed", *seed);
}

void settle_flags(BatchCommand& command) {
  batch::Options& options = command.options;
  for (const auto& [flag, path] :
       {std::pair("--input-file", options.input), std::pair("--output-file", options.output)}) {
    if (path.empty())
      reject("{} is missing; try: baton batch MODEL -i requests.jsonl -o results.jsonl", flag);
    if (client::base_url(path)) reject("{} is a URL; give a file, or - and a pipe from or to curl", flag);
  }
  check_seconds("--retry-wait", options.patience_seconds, 0);
  settle_server(options.endpoint, command.server);
  const Config& config = command.server.config;
  const int64_t seats = int64_t{config.scheduler.max_num_seqs} * command.server.replicas;
  if (options.concurrency == 0) options.concurrency = std::clamp<int64_t>(seats, 1, kMostConcurrency);
  options.seed = config.model.seed;
  options.own_model =
      config.model.served_model_names.empty() ? config.model.model : config.model.served_model_names[0];
}

void settle_flags(DoctorCommand& command) {
  check_seconds("--check-timeout", command.timeout_seconds, 0.001);
  settle_access(command.server.http.access);
  command.server.config.splitwise.host = command.server.http.host;
}

}  // namespace baton
