#include "worker/process/local_line.h"

#include <poll.h>

namespace baton {
namespace {

using namespace std::chrono_literals;

constexpr int kTendMilliseconds = 100;

}  // namespace

ControlSocket::Message LocalLine::await_order() const {
  std::optional<ControlSocket::Message> order;
  while (!order) {
    // This also covers an engine that died before its child had asked to end with it.
    if (control_.peer_closed()) throw std::runtime_error("the engine is gone");
    order = control_.receive(Clock::now() + 1h);
  }
  return std::move(*order);
}

WorkerSetup LocalLine::await_setup() {
  ControlSocket::Message order = await_order();
  auto setup = wire::decode<WorkerSetup>(order.bytes);
  if (order.descriptors.size() != kSharedRegions)
    throw std::runtime_error("the shared memory did not arrive");
  const auto map = [&](SharedRegion region) { return SharedMemory(std::move(order.descriptors[region])); };
  shared_ =
      std::make_unique<Shared>(Shared{.queue = EngineWorkerQueue::attach(map(kQueueRegion), setup.reader),
                                      .progress = IPCSignal(map(kProgressRegion)),
                                      .exchange = map(kExchangeRegion)});
  return setup;
}

CacheOrder LocalLine::await_cache_order() { return wire::decode<CacheOrder>(await_order().bytes); }

// The engine has a thread that does nothing but read these.
void LocalLine::report(const WorkerReport& report) {
  control_.send(wire::encode(report), {}, Clock::now() + 1h);
}

std::optional<std::string> LocalLine::receive(std::chrono::microseconds spin, Deadline deadline) {
  return shared_->queue.receive(spin, deadline);
}

void LocalLine::answer(std::string_view output) {
  shared_->queue.send(output);
  while (!shared_->queue.flush(Clock::now() + 1h)) continue;
}

bool LocalLine::tend() {
  pollfd hang_up{.fd = control_.descriptor()};
  return ::poll(&hang_up, 1, kTendMilliseconds) <= 0;
}

}  // namespace baton
