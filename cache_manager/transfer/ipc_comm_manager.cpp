// KV between two processes of one host. The receiver maps the sender's pool for reading and copies out of it,
// so the sender can write nothing, and says only where each piece lies.
//
// The pool's handle may hold a descriptor, which only a Unix socket can carry. The receiver listens at a new,
// random name. Anyone on the host can see that name, so each side also checks the other's user, and the
// handle comes with a token that has travelled only over the link.
#include "cache_manager/transfer/comm_manager.h"
#include "comm/local_socket.h"
#include "common/cluster_key.h"
#include "common/errors.h"

namespace baton::transfer {
namespace {

constexpr int kMostCallers = 8;

// Closing a lease waits for one part. A GPU copies some thirty times faster than a core.
constexpr uint64_t kHostPartBytes = uint64_t{4} << 20, kDevicePartBytes = uint64_t{128} << 20;

struct Invitation {
  std::string name, token;
};
BATON_WIRE_FIELDS(Invitation, name, token)

struct Handover {
  std::string token, handle;
};
BATON_WIRE_FIELDS(Handover, token, handle)

/// The sender has called already, so nothing here waits.
MemoryHandle take_handle(const LocalListener& listener, const std::string& token) {
  for (int callers = 0; callers <= kMostCallers; ++callers) {
    const std::optional<ControlSocket> caller = listener.accept();
    if (!caller) break;
    std::optional<ControlSocket::Message> message = caller->receive(Clock::now());
    if (!message) continue;
    auto handover = wire::decode<Handover>(message->bytes);
    if (handover.token != token) continue;
    MemoryHandle handle{.bytes = std::move(handover.handle)};
    if (!message->descriptors.empty()) handle.descriptor = std::move(message->descriptors[0]);
    return handle;
  }
  throw LinkError("the handle of the sender's pool did not come from a process of this user");
}

class IpcSender final : public Sender {
 public:
  explicit IpcSender(Link& link) : link_(link) {}

  void send(size_t, const Extents& from) override { link_.send(from); }

 private:
  Link& link_;
};

class IpcReceiver final : public Receiver {
 public:
  IpcReceiver(const PoolMemory& pool, Link& link, const MemoryHandle& handle, uint64_t bytes)
      : pool_(pool.buffer.get()),
        link_(link),
        copier_(pool.make_copier()),
        theirs_(copier_->open(handle, bytes)),
        their_bytes_(bytes) {}

  void receive(size_t, const Extents& to, Gate& gate) override {
    const auto from = link_.receive<Extents>();
    check_extents(from, their_bytes_, total_bytes(to));
    const uint64_t part_bytes = copier_->on_host() ? kHostPartBytes : kDevicePartBytes;
    const std::vector<Extents> sources = split(from, part_bytes), targets = split(to, part_bytes);
    for (size_t part = 0; part < sources.size(); ++part) {
      std::vector<Copier::Copy> copies;
      for (const Move& move : pair_up(sources[part], targets[part])) {
        copies.push_back({pool_ + move.to, theirs_.get() + move.from, move.bytes});
      }
      if (!gate.pass([&] { copier_->copy(copies); })) return;
    }
  }

 private:
  std::byte* pool_;
  Link& link_;
  std::shared_ptr<Copier> copier_;
  Buffer theirs_;
  uint64_t their_bytes_;
};

class IPCCommManager final : public CommManager {
 public:
  explicit IPCCommManager(const PoolMemory& pool)
      : pool_(pool), handle_(pool.make_copier()->share(pool.buffer, pool.bytes)) {}

  TransferProtocol protocol() const override { return TransferProtocol::kIpc; }

  std::unique_ptr<Sender> connect(Link& link) override {
    const auto invitation = link.receive<Invitation>();
    const ControlSocket line = call_local_listener(invitation.name, "the receiver");
    const int descriptor = handle_.descriptor.get();
    line.send(wire::encode(Handover{invitation.token, handle_.bytes}),
              {&descriptor, descriptor >= 0 ? 1U : 0U});
    link.send(uint64_t{pool_.bytes});
    if (link.receive<uint64_t>() != pool_.bytes) throw LinkError("the receiver has opened another pool");
    return std::make_unique<IpcSender>(link);
  }

  std::unique_ptr<Receiver> accept(Link& link) override {
    const LocalListener listener;
    const Invitation invitation{listener.name(), random_nonce()};
    link.send(invitation);
    const auto bytes = link.receive<uint64_t>();
    auto receiver =
        std::make_unique<IpcReceiver>(pool_, link, take_handle(listener, invitation.token), bytes);
    link.send(bytes);
    return receiver;
  }

 private:
  PoolMemory pool_;
  MemoryHandle handle_;
};

}  // namespace

std::unique_ptr<CommManager> make_ipc_manager(const PoolMemory& pool, const SplitwiseConfig&, int) {
  return std::make_unique<IPCCommManager>(pool);
}

}  // namespace baton::transfer
