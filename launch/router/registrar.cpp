#include "launch/router/registrar.h"

#include <pthread.h>

#include "common/address.h"
#include "common/errors.h"
#include "common/log.h"
#include "common/sleep.h"
#include "launch/router/challenges.h"
#include "launch/router/upstream.h"

namespace baton::router {
namespace {

using namespace std::chrono_literals;

constexpr auto kInterval = 1s;
constexpr auto kJoinLimit = 15s;  // the router checks our health before it answers
constexpr auto kLeaveLimit = 500ms;

/// A string in a reply, which may come from any kind of server.
std::string field_of(const Fetched& reply, std::string_view name, std::string_view inner = {}) {
  try {
    const Json body = Json::parse(reply.text);
    return (inner.empty() ? body[name] : body[name][inner]).as_string();
  } catch (const InputError&) {
    return "";
  }
}

}  // namespace

Registrar::Registrar(Address router, std::string cluster_key, const http::Access& access, Instances instances)
    : router_(std::move(router)),
      key_(std::move(cluster_key)),
      api_key_(access.api_keys.empty() ? "" : access.api_keys.front()),
      tls_(router_.tls ? std::optional(http::TlsContext(access.tls, true)) : std::nullopt),
      instances_(std::move(instances)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

Registrar::~Registrar() {
  thread_.request_stop();
  thread_.join();
  if (!resolved_ || failed_) return;
  const Deadline deadline = Clock::now() + kLeaveLimit;
  try {
    for (const Registration& about : instances_()) post("/unregister", about, deadline, {});
  } catch (const std::exception& failure) {
    log::debug("cannot leave the router at {}: {}", router_.text(), failure.what());
  }
}

void Registrar::run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "baton-register");
  for (std::optional<std::string> last_fault; !stop.stop_requested(); sleep_unless_stopped(kInterval, stop)) {
    std::string fault;
    try {
      register_all(stop);
    } catch (const std::exception& failure) {
      fault = failure.what();
    }
    if (stop.stop_requested() || std::exchange(last_fault, fault) == fault) continue;
    if (fault.empty()) {
      log::info("registered with the router at {}", router_.text());
    } else {
      log::warning("cannot register with the router at {}, and will keep trying: {}", router_.text(), fault);
    }
  }
}

void Registrar::register_all(const std::stop_token& stop) {
  const std::string host = resolve_address(router_.host);
  // Linux takes a connection to a wildcard to the loopback address.
  resolved_ = Address{host == "0.0.0.0" ? "127.0.0.1"
                      : host == "::"    ? "::1"
                                        : host,
                      router_.port, router_.tls};
  for (const Registration& about : instances_()) post("/register", about, Clock::now() + kJoinLimit, stop);
}

Registration Registrar::as_seen_from_router(Registration about) const {
  if (key_.empty() && !is_loopback(resolved_->host))
    reject("{} is not a loopback address, so it takes a --cluster-key", resolved_->host);
  const std::string own = own_address_towards(*resolved_);
  if (is_wildcard(about.address.host)) {
    // "0.0.0.0" does not listen on "::1".
    about.address.host = about.address.host != "::" && own == "::1" ? "127.0.0.1" : own;
  } else if (is_loopback(about.address.host) && !is_loopback(own) && own != resolved_->host) {
    reject("it is on another machine, and cannot reach --host {}; use --host 0.0.0.0", about.address.host);
  }
  return about;
}

void Registrar::post(const std::string& path, const Registration& about, Deadline deadline,
                     const std::stop_token& stop) const {
  UpstreamRequest request{
      .method = "POST",
      .target = path,
      .headers = {{"content-type", "application/json"}},
      .body = std::make_shared<const std::string>(as_seen_from_router(about).to_json().dump())};
  if (!api_key_.empty()) request.headers["authorization"] = "Bearer " + api_key_;
  const auto send = [&] { return fetch_once(*resolved_, request, deadline - Clock::now(), stop, tls_); };
  Fetched reply = send();
  // The challenge goes into a header, so it must not be any text that the other side likes.
  const std::string challenge = field_of(reply, "challenge");
  if (reply.status == 401 && !key_.empty() &&
      challenge.find_first_not_of("0123456789abcdef") == std::string::npos) {
    request.headers[kChallengeHeader] = challenge;
    request.headers[kProofHeader] = prove_request(key_, challenge, path, *request.body);
    reply = send();
  }
  if (reply.status == 200) return;
  if (reply.status == 0) reject("{}", Clock::now() >= deadline ? "it does not answer" : reply.text);
  const std::string detail = field_of(reply, "detail");
  if (!detail.empty()) reject("it refuses: {}", detail);
  if (reply.status == 401) reject("it refuses: this instance's first --api-key must be one of the router's");
  if (const std::string message = field_of(reply, "error", "message");
      reply.status == 400 && !message.empty())
    reject("it refuses: {}", message);
  reject("{} gave the status {}; is it a router?", path, reply.status);
}

}  // namespace baton::router
