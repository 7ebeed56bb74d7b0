#include "engine/transfer/peer_service.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>

#include "common/address.h"
#include "common/hash.h"
#include "engine/transfer/splitwise.h"
#include "worker/loader/quantized/decode.h"

namespace baton {
namespace {

/// Carries events and reports to the engine's thread. Reports are bounded by the engine's own leases, and
/// openings by the channel. A peer whose message finds no room loses its connection.
class Mailbox {
 public:
  struct Mail {
    std::vector<PeerEvent> events;
    std::vector<TransferReport> reports;
    std::set<PeerId> overflowed;
    size_t bytes = 0;
  };

  explicit Mailbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  void post(PeerEvent event) {
    const std::lock_guard lock(mutex_);
    if (!wake_) return;
    if (event.kind == PeerEvent::Kind::kMessage && mail_.bytes > kMaxBytes) {
      mail_.overflowed.insert(event.peer);
    } else {
      mail_.bytes += sizeof event + event.text.size();
      mail_.events.push_back(std::move(event));
    }
    wake_();
  }

  void post(TransferReport report) {
    const std::lock_guard lock(mutex_);
    if (!wake_) return;
    mail_.reports.push_back(std::move(report));
    wake_();
  }

  Mail take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(mail_, {});
  }

  void close() {
    const std::lock_guard lock(mutex_);
    wake_ = nullptr;
  }

 private:
  static constexpr size_t kMaxBytes = size_t{256} << 20;

  std::mutex mutex_;
  std::function<void()> wake_;
  Mail mail_;
};

std::chrono::milliseconds timeout_of(const SplitwiseConfig& config) {
  return std::chrono::milliseconds(std::lround(std::clamp(config.timeout_seconds * 1000, 1.0, 2e9)));
}

/// Empty if the ranks listen at every address.
std::string rank_host(const SplitwiseConfig& config) {
  const std::string host = resolve_address(config.host);
  return is_wildcard(host) ? "" : host;
}

TransferSettings settings_of(const EngineParts& engine) {
  const SplitwiseConfig& config = engine.config.splitwise;
  const WorkerInfo& workers = engine.executor.info();
  const RequestLimits& limits = engine.limits;
  const Digest architecture = Sha256().add(engine.model.spec_fingerprint).finish();
  return {.self = {.role = config.role,
                   .host = rank_host(config),
                   .timeout_ms = static_cast<int>(timeout_of(config).count()),
                   .weights = workers.weights_digest,
                   .dtype = workers.weights_dtype,
                   .quantization =
                       quantization_in_use(engine.model.spec.quantization, engine.config.quantization.method),
                   .architecture = to_hex(std::span(architecture).first(8)),
                   .numerics_id = workers.numerics_id,
                   .logprobs_mode = engine.config.model.logprobs_mode,
                   .pool = workers.pool},
          .vocabulary = limits.vocabulary,
          .max_model_len = limits.max_model_len,
          .max_logprobs =
              limits.max_logprobs < 0 ? limits.vocabulary : std::min(limits.max_logprobs, limits.vocabulary),
          .loopback_only = config.cluster_key.empty()};
}

PeerChannelOptions channel_options(const SplitwiseConfig& config) {
  return {.host = config.host,
          .port = config.engine_port,
          .cluster_key = config.cluster_key,
          .timeout = timeout_of(config)};
}

class SplitwiseService final : public PeerService {
 public:
  SplitwiseService(const EngineParts& engine, std::function<void()> wake)
      : imports_(engine.config.splitwise.role == "decode"),
        mailbox_(std::make_shared<Mailbox>(std::move(wake))),
        channel_(
            open_peer_channel(channel_options(engine.config.splitwise),
                              [mailbox = mailbox_](PeerEvent event) { mailbox->post(std::move(event)); })),
        port_(channel_->port()),
        splitwise_({settings_of(engine), engine.scheduler, *channel_, metrics_, engine.metrics}) {
    engine.executor.on_transfer_report(
        [mailbox = mailbox_](TransferReport report) { mailbox->post(std::move(report)); });
  }
  ~SplitwiseService() override { mailbox_->close(); }

  int port() const override { return port_; }
  bool imports() const override { return imports_; }
  std::string metrics() const override { return metrics_.render(); }

  std::vector<Progress> poll(Clock::time_point now) override {
    Mailbox::Mail mail = mailbox_->take();
    for (const TransferReport& report : mail.reports) splitwise_.on_report(report, now);
    for (PeerEvent& event : mail.events) splitwise_.on_event(std::move(event), now);
    for (const PeerId peer : mail.overflowed)
      channel_->close(peer, "messages came faster than they were read");
    return splitwise_.poll(now);
  }
  Deadline deadline() const override { return splitwise_.deadline(); }
  void on_step(const StepRequest& step, Clock::time_point now) override { splitwise_.on_step(step, now); }
  void on_commit(uint64_t step, std::span<Progress> progress, Clock::time_point now) override {
    splitwise_.on_commit(step, progress, now);
  }

  void on_workers_lost(Clock::time_point now) override { splitwise_.on_workers_lost(now); }
  void on_workers_replaced(const PoolDescription& pool) override { splitwise_.on_workers_replaced(pool); }
  void on_hold(bool held, bool frozen, Clock::time_point now) override {
    splitwise_.on_hold(held, frozen, now);
  }
  void on_weights_changed(uint64_t digest, const std::string& numerics_id, Clock::time_point now) override {
    splitwise_.on_weights_changed(digest, numerics_id, now);
  }

  void close() override {
    mailbox_->close();
    channel_.reset();
  }

 private:
  const bool imports_;
  const std::shared_ptr<Mailbox> mailbox_;  // the executor's thread may outlive this object
  std::unique_ptr<PeerChannel> channel_;
  const int port_;
  TransferMetrics metrics_;
  Splitwise splitwise_;
};

}  // namespace

std::unique_ptr<PeerService> open_peer_service(const EngineParts& engine, std::function<void()> wake) {
  if (!engine.config.splitwise.enabled()) return std::make_unique<PeerService>();
  return std::make_unique<SplitwiseService>(engine, std::move(wake));
}

}  // namespace baton
