#include "launch/client/transfer.h"

#include <curl/curl.h>

#include <cmath>

#include "common/address.h"
#include "common/errors.h"

namespace baton::client {
namespace {

constexpr size_t kMostReplyBytes = size_t{256} << 20, kQuotedBytes = 300, kMessageBytes = 2000;
constexpr long kConnectSeconds = 60;
constexpr double kListingSeconds = 60;

void start_curl() {
  static const CURLcode ready = curl_global_init(CURL_GLOBAL_DEFAULT);
  BATON_CHECK(ready == CURLE_OK);
}

bool names_loopback(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  char* host = nullptr;
  curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0);
  curl_url_get(parsed.get(), CURLUPART_HOST, &host, 0);
  const std::unique_ptr<char, decltype(&curl_free)> owner(host, curl_free);
  return host != nullptr && is_loopback(host);
}

std::string cause_of(CURLcode code, std::string_view detail) {
  if (code == CURLE_PEER_FAILED_VERIFICATION)
    return fmt::format("its certificate is refused ({}); see --ssl-ca-certs", detail);
  if (code == CURLE_SSL_CACERT_BADFILE)
    return fmt::format("the trusted certificates cannot be read ({}); see --ssl-ca-certs", detail);
  return curl_easy_strerror(code);
}

}  // namespace

Connections::Connections() : multi_(nullptr, [](void* multi) { curl_multi_cleanup(multi); }) {
  start_curl();
  multi_.reset(curl_multi_init());
  BATON_CHECK(multi_ != nullptr);
}

size_t Connections::work() {
  int count = 0;
  BATON_CHECK(curl_multi_perform(multi_.get(), &count) == CURLM_OK);
  size_t ended = 0;
  for (; const CURLMsg* done = curl_multi_info_read(multi_.get(), &count); ++ended) {
    Transfer* transfer = nullptr;
    curl_easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &transfer);
    transfer->end(done->data.result);
  }
  return ended;
}

void Connections::wait(double seconds) {
  curl_multi_poll(multi_.get(), nullptr, 0, static_cast<int>(std::ceil(1000 * seconds)), nullptr);
}

Transfer::Transfer(const Endpoint& endpoint, std::string_view path, std::string body)
    : label_(endpoint.label),
      url_(endpoint.url + std::string(path)),
      body_(std::move(body)),
      timeout_seconds_(endpoint.timeout_seconds),
      headers_(nullptr, curl_slist_free_all),
      easy_(nullptr, curl_easy_cleanup) {
  start_curl();
  easy_.reset(curl_easy_init());
  BATON_CHECK(easy_ != nullptr);
  const auto set = [this](CURLoption option, auto value) { curl_easy_setopt(easy_.get(), option, value); };
  add_header("Content-Type: application/json");
  add_header("Expect:");
  if (!endpoint.api_key.empty()) add_header("Authorization: Bearer " + endpoint.api_key);
  set(CURLOPT_HTTPHEADER, headers_.get());  // later ones join this list
  set(CURLOPT_URL, url_.c_str());
  if (endpoint.direct || names_loopback(url_)) set(CURLOPT_PROXY, "");
  if (!endpoint.ca_file.empty()) set(CURLOPT_CAINFO, endpoint.ca_file.c_str());
  static_assert(sizeof detail_ >= CURL_ERROR_SIZE);
  set(CURLOPT_ERRORBUFFER, detail_.data());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_TIMEOUT_MS, std::lround(1000 * timeout_seconds_));
  set(CURLOPT_WRITEFUNCTION, &store);
  set(CURLOPT_WRITEDATA, this);
  set(CURLOPT_PRIVATE, this);
  if (!body_.empty()) set(CURLOPT_POSTFIELDS, body_.c_str());
}

Transfer::~Transfer() {
  if (multi_ != nullptr) curl_multi_remove_handle(multi_, easy_.get());
}

void Transfer::add_header(const std::string& line) {
  headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
}

void Transfer::begin(Connections& connections, std::function<void()> on_change) {
  on_change_ = std::move(on_change);
  multi_ = connections.multi_.get();
  curl_multi_add_handle(multi_, easy_.get());
}

size_t Transfer::store(char* data, size_t /*one*/, size_t size, void* context) {
  auto& self = *static_cast<Transfer*>(context);
  if (self.reply_.size() + size > kMostReplyBytes) return 0;
  self.reply_.append(data, size);
  if (self.on_change_) self.on_change_();
  return size;
}

void Transfer::end(int code) {
  long sent = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_REQUEST_SIZE, &sent);
  state_ = code == CURLE_OK                               ? State::kAnswered
           : code == CURLE_OPERATION_TIMEDOUT && sent > 0 ? State::kTimedOut
           : code == CURLE_WRITE_ERROR                    ? State::kTooLong
                                                          : State::kBroken;
  cause_ = cause_of(static_cast<CURLcode>(code), detail_.data());
  if (on_change_) on_change_();
}

int Transfer::status() const {
  long status = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

std::string Transfer::failure() const {
  BATON_CHECK(state_ != State::kOpen);
  if (state_ == State::kTimedOut) return say(fmt::format("did not answer in time ({} s)", timeout_seconds_));
  if (state_ == State::kTooLong) return say(fmt::format("sent more than {} MiB", kMostReplyBytes >> 20));
  if (state_ == State::kBroken) return say((status() == 0 ? "gave no reply: " : "broke off: ") + cause_);
  if (status() == 200) return "";
  return say(fmt::format("answered with status {}: {}{}", status(), error_message(reply_),
                         status() == 401 ? "; see --api-key" : ""));
}

std::string Transfer::say(std::string_view what) const {
  return fmt::format("{} ({}) {}", label_, url_, what);
}

Json Transfer::parse(std::string_view text) const {
  try {
    return Json::parse(text);
  } catch (const InputError&) {
    throw std::runtime_error(say("sent something other than JSON: " + quote(text)));
  }
}

std::string quote(std::string_view text) { return Json(text.substr(0, kQuotedBytes)).dump(); }

std::string error_message(std::string_view reply) {
  try {
    return Json::parse(reply)["error"]["message"].as_string().substr(0, kMessageBytes);
  } catch (const InputError&) {
    return quote(reply);
  }
}

std::optional<std::string_view> next_event(std::string_view stream, size_t& at) {
  for (size_t end = 0; (end = stream.find('\n', at)) != std::string_view::npos;) {
    const std::string_view line = stream.substr(at, end - at);
    at = end + 1;
    if (line.starts_with("data:") && line.substr(0, 12).find("[DONE]") == std::string_view::npos)
      return line.substr(5);
  }
  return std::nullopt;
}

Json::Array list_models(Endpoint endpoint) {
  endpoint.timeout_seconds = std::min(endpoint.timeout_seconds, kListingSeconds);
  Connections connections;
  Transfer transfer(endpoint, "/v1/models");
  for (transfer.begin(connections); connections.work() == 0;) connections.wait(1);
  if (const std::string failure = transfer.failure(); !failure.empty()) throw std::runtime_error(failure);
  const Json models = transfer.parse(transfer.reply())["data"];
  const auto is_named = [](const Json& model) { return model["id"].is_string(); };
  if (!models.is_array() || models.as_array().empty() || !std::ranges::all_of(models.as_array(), is_named))
    throw std::runtime_error(transfer.say("lists no model"));
  return models.as_array();
}

}  // namespace baton::client
