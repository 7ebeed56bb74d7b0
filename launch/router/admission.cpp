#include "launch/router/admission.h"

#include "common/address.h"
#include "common/errors.h"
#include "common/log.h"

namespace baton::router {
namespace {

constexpr size_t kMaxBodyBytes = 65536;

void accept(http::Exchange& exchange) { exchange.reply(200, http::kJsonType, R"({"status":"success"})"); }

}  // namespace

void Admission::on_register(const http::Message& message, const std::shared_ptr<http::Exchange>& exchange) {
  const std::optional<Registration> about = read(message, *exchange);
  if (!about) return;
  roster_.join(*about, [this, exchange](const std::string& refusal) {
    refusal.empty() ? accept(*exchange) : refuse(*exchange, 400, refusal);
  });
}

void Admission::on_unregister(const http::Message& message, http::Exchange& exchange) {
  const std::optional<Registration> about = read(message, exchange);
  if (!about) return;
  roster_.leave(*about);
  accept(exchange);
}

std::optional<Registration> Admission::read(const http::Message& message, http::Exchange& exchange) {
  try {
    if (message.body.size() > kMaxBodyBytes)
      reject("the body has {} bytes; the limit is {}", message.body.size(), kMaxBodyBytes);
    if (keyed_ && !proves_key(message, exchange)) return std::nullopt;
    Registration about = Registration::from_json(Json::parse(message.body));
    if (!keyed_ && !is_loopback(about.address.host)) {
      reject("host_ip is '{}', but a router without --cluster-key takes only loopback addresses",
             about.address.host);
    }
    about.api_key = message.api_key;
    return about;
  } catch (const InputError& error) {
    refuse(exchange, 400, error.what());
    return std::nullopt;
  }
}

bool Admission::proves_key(const http::Message& message, http::Exchange& exchange) {
  const Challenges::Verdict verdict =
      challenges_.redeem(message.header(kChallengeHeader), message.header(kProofHeader), message.path,
                         message.body, Clock::now());
  if (verdict == Challenges::Verdict::kWrongKey) {
    refuse(exchange, 403, "the instance's --cluster-key is not the router's");
  } else if (verdict == Challenges::Verdict::kStale) {
    const Json body = Json::Object{{"detail", "this router needs a proof of its --cluster-key"},
                                   {"challenge", challenges_.issue(Clock::now())}};
    exchange.set_header("WWW-Authenticate", "Baton-Cluster-Key");
    exchange.reply(401, http::kJsonType, body.dump());
  }
  return verdict == Challenges::Verdict::kProven;
}

// An instance keeps trying, and logs the cause itself.
void Admission::refuse(http::Exchange& exchange, int status, const std::string& detail) {
  log::debug("a registration was refused: {}", detail);
  metrics_.refused_registrations.add(1);
  exchange.reply(status, http::kJsonType, Json(Json::Object{{"detail", detail}}).dump());
}

}  // namespace baton::router
