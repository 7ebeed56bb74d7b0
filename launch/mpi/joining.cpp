#include "launch/mpi/joining.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <future>
#include <numeric>

#include "comm/local_socket.h"
#include "comm/spread_collectives.h"
#include "common/errors.h"
#include "common/log.h"
#include "common/observation.h"
#include "common/placement.h"
#include "launch/mpi/file_digests.h"
#include "launch/mpi/launcher.h"
#include "launch/mpi/roll_call.h"
#include "worker/loader/model_loader.h"
#include "worker/process/local_line.h"

namespace baton::mpi {
namespace {

using namespace std::chrono_literals;

constexpr int kMostCpus = 8192, kMostGpus = 64;
constexpr auto kNoLimit = std::chrono::milliseconds::max();  // the engine keeps the time

/// A thread that asks for every CPU gets those of its container.
int unbound_cores() {
  const auto ask = [] {
    std::vector<int> all(kMostCpus);
    std::iota(all.begin(), all.end(), 0);
    keep_to(all);
    return Host().usable_cores();
  };
  return std::async(std::launch::async, ask).get();
}

/// A launcher hides GPUs from a rank by this variable, or by denying it their device files.
std::string gpu_view() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe): never set here
  std::string view = visible != nullptr ? visible : "all";
  for (int gpu = 0; gpu < kMostGpus; ++gpu) {
    if (::access(fmt::format("/dev/nvidia{}", gpu).c_str(), R_OK) == 0) view += fmt::format(" {}", gpu);
  }
  return view;
}

struct EngineGone : std::exception {};

class Joining {
 public:
  Joining(World& world, const ControlSocket* engine) : world_(world), engine_(engine), rank_(world.rank()) {}

  Membership run() {
    answer([] { return digest_file("/proc/self/exe"); });

    config_ = Config::from_json(Json::parse(hear()));
    set_up_log(fmt::format("rank {}", rank_), config_);
    const int host = world_.first_on_host();
    const std::vector<Answer> cards = answer([&] { return wire::encode(describe_self(host)); });

    const auto fetch = wire::decode<Fetch>(hear());
    answer([&] { return wire::encode(host == rank_ ? fetch_files(fetch) : HostFiles{}); });

    const auto wiring = wire::decode<Wiring>(hear());
    const int ranks = config_.parallel.tensor_parallel_size;
    seat_ = rank_ % ranks;
    for (const Answer& card : std::span(cards).subspan(rank_ - seat_, ranks))
      replica_.push_back(wire::decode<RankCard>(card.value));
    const bool first = std::ranges::find(replica_, host, &RankCard::host) == replica_.begin() + seat_;
    made_.firsts = world_.split(first ? std::optional(rank_ / ranks) : std::nullopt);
    answer([&] {
      // The engine has called before it asked. A neighbour calls only now, and so is second in line.
      made_.line = host == 0 ? std::make_unique<LocalLine>(accept(), seat_)
                             : call_engine(wiring.engine, rank_, config_.parallel);
      if (first) hand_out_exchange(wiring.tensor_bytes);
      return std::string();
    });

    hear();
    if (!first) take_exchange();
    std::vector<int> hosts;
    hosts.reserve(replica_.size());
    for (const RankCard& card : replica_) hosts.push_back(card.host);
    made_.collectives = make_spread_collectives(made_.exchange->bytes(), seat_, hosts, made_.firsts.get(),
                                                config_.parallel.peer_timeout());
    return std::move(made_);
  }

 private:
  std::string hear() {
    std::optional<ControlSocket::Message> question;
    while (engine_ != nullptr && !question) {
      question = engine_->receive(Clock::now() + 1h);
      if (!question && engine_->peer_closed()) throw EngineGone();
    }
    return gather_texts(world_, question ? question->bytes : "", kNoLimit).front();
  }

  /// Returns the answers of all ranks.
  std::vector<Answer> answer(const std::function<std::string()>& find) {
    Answer own{.host = host_name()};
    try {
      own.value = find();
    } catch (const std::exception& error) {
      own.error = std::string(error.what()).substr(0, ControlSocket::kMaxBytes / 2);
    }
    std::vector<Answer> answers;
    for (const std::string& bytes : gather_texts(world_, wire::encode(own), kNoLimit)) {
      if (engine_ != nullptr) engine_->send(bytes, {}, Clock::now() + 1h);
      answers.push_back(wire::decode<Answer>(bytes));
    }
    return answers;
  }

  RankCard describe_self(int host) const {
    const Host machine;
    log::info("process {} on {} may run on CPUs {}", ::getpid(), host_name(),
              list_of_cpus({machine.cpus.begin(), machine.cpus.end()}));
    return {.host = host,
            .host_name = host_name(),
            .pid = ::getpid(),
            .listener = listener_.name(),
            .cores = machine.cores(),
            .host_cores = unbound_cores(),
            .available_memory = machine.available_memory(),
            .gpus = survey_gpus(config_),
            .gpu_view = gpu_view()};
  }

  HostFiles fetch_files(const Fetch& fetch) const {
    const auto cancelled = [this] { return engine_ != nullptr && engine_->peer_closed(); };
    HostFiles files{.folder = absolute(make_model_loader(config_)->download_model(cancelled))};
    if (fetch.digest) files.digests = digest_checkpoint(files.folder, config_.load.load_format != "dummy");
    return files;
  }

  ControlSocket accept() const {
    std::optional<ControlSocket> caller = listener_.accept();
    if (!caller) throw std::runtime_error("a call from another process of this host did not arrive");
    return std::move(*caller);
  }

  void hand_out_exchange(size_t tensor_bytes) {
    const int host = replica_[seat_].host;
    const auto seats = static_cast<int>(std::ranges::count(replica_, host, &RankCard::host));
    made_.exchange = std::make_unique<SharedMemory>(
        SharedMemory::create("baton-exchange", spread_collectives_bytes(seats, tensor_bytes)));
    for (int seat = seat_ + 1; seat < std::ssize(replica_); ++seat) {
      if (replica_[seat].host != host) continue;
      call_local_listener(replica_[seat].listener, fmt::format("rank {}", rank_ - seat_ + seat))
          .send("exchange", std::array{made_.exchange->descriptor()});
    }
  }

  void take_exchange() {
    std::optional<ControlSocket::Message> message = accept().receive(Clock::now());
    if (!message || message->descriptors.empty())
      throw std::runtime_error("the shared memory did not arrive");
    made_.exchange = std::make_unique<SharedMemory>(std::move(message->descriptors[0]));
  }

  World& world_;
  const ControlSocket* engine_;
  const int rank_;
  const LocalListener listener_;
  Config config_;
  std::vector<RankCard> replica_;
  int seat_ = 0;  // its rank within the replica
  Membership made_;
};

}  // namespace

std::optional<Membership> join_job(World& world, const ControlSocket* engine) {
  try {
    return Joining(world, engine).run();
  } catch (const EngineGone&) {
    return std::nullopt;
  }
}

}  // namespace baton::mpi
