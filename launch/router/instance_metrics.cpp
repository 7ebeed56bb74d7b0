#include "launch/router/instance_metrics.h"

#include <algorithm>
#include <charconv>

namespace baton::router {
namespace {

constexpr size_t kMaxBytes = size_t{16} << 20;

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    const char* digits = text.data() + at + 1;
    unsigned char byte = 0;
    const bool escaped = text[at] == '%' && at + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += escaped ? static_cast<char>(byte) : text[at];
    if (escaped) at += 2;
  }
  return decoded;
}

class MetricsSink final : public ReplySink {
 public:
  explicit MetricsSink(std::shared_ptr<http::Exchange> exchange) : exchange_(std::move(exchange)) {}

  void on_head(ReplyHead head) override {
    if (head.status != 200)
      exchange_->fail({502, "the instance's /metrics gave " + std::to_string(head.status)});
  }
  void on_body(std::string_view bytes) override {
    if (text_.size() + bytes.size() > kMaxBytes)
      return exchange_->fail({502, "the instance's metrics are too long"});
    text_ += bytes;
  }
  void on_end() override { exchange_->reply(200, http::kMetricsType, text_); }
  void on_failure(const UpstreamFailure& failure) override {
    exchange_->fail({502, "the instance gave no metrics: " + failure.cause});
  }

 private:
  const std::shared_ptr<http::Exchange> exchange_;
  std::string text_;
};

}  // namespace

void pass_on_metrics(std::string_view address, const Roster& roster, Upstream& upstream, Seconds timeout,
                     std::shared_ptr<http::Exchange> exchange) {
  const auto found = std::ranges::find(roster.instances(), percent_decoded(address),
                                       [](const InstancePtr& instance) { return instance->about.name(); });
  if (found == roster.instances().end())
    throw http::Error(404, "no registered instance has that address; baton:router_instance_load lists them");
  upstream.send((*found)->about.address, {.target = "/metrics"}, timeout,
                std::make_shared<MetricsSink>(std::move(exchange)));
}

}  // namespace baton::router
