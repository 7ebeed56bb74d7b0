#include "tests/engine/transfer/scenario.h"

#include <array>

namespace baton::test {
namespace {

constexpr int kLongest = 40;

class Scenario : public std::enable_shared_from_this<Scenario> {
 public:
  Scenario(Fleet& fleet, Climate climate)
      : fleet_(fleet),
        world_(fleet.world),
        calm_(climate == Climate::kCalm),
        block_size_(std::array{1, 2, 3, 4, 7, 16}[world_.between(0, 5)]),
        protocol_(world_.one_in(2) ? TransferProtocol::kIpc : TransferProtocol::kTcp),
        prefills_(world_.between(1, 2)) {}

  void plan() {
    if (!calm_) world_.weather = {chance(), chance(), chance(), chance() / 4};
    const int count = prefills_ + world_.between(1, 2);
    for (int i = 0; i < count; ++i) slots_.push_back(&fleet_.start(random_setup(i)));
    Clock::duration time{};
    for (int events = world_.between(3, 16); events > 0; --events) {
      time += world_.up_to(std::array{milliseconds(0), milliseconds(10), kTimeout / 2}[world_.between(0, 2)]);
      world_.after(time, [self = shared_from_this()] { self->disturb(); });
    }
  }

 private:
  int chance() { return world_.one_in(2) ? 0 : world_.between(1, 20); }
  int any_slot() { return world_.between(0, static_cast<int>(slots_.size()) - 1); }

  InstanceSetup random_setup(int slot) {
    const bool prefill = slot < prefills_;
    const int tokens = world_.between(prefill && calm_ ? kLongest : 12, 100);
    return {.role = prefill ? "prefill" : "decode",
            .port = 100 * (slot + 1),
            .workers = {.pool = {divide_up(tokens, block_size_), block_size_},
                        .swap_blocks = world_.one_in(3) ? divide_up(tokens, block_size_) : 0,
                        .ranks = world_.between(1, 3),
                        .protocol = protocol_,
                        .longest_step = world_.one_in(2) ? milliseconds(10) : kTimeout / 4},
            .limits = {.prefix_caching = !world_.one_in(4),
                       .max_sequences = world_.between(1, 6),
                       .max_rows = world_.between(2, 30),
                       .max_prompt_rows = world_.between(2, 30)}};
  }

  void disturb() {
    const int event = world_.between(0, calm_ ? 84 : 111);
    const int slot = event < 60 ? world_.between(prefills_, static_cast<int>(slots_.size()) - 1) : any_slot();
    Instance& instance = *slots_[slot];
    if (!instance.alive()) return;
    if (event < 85) return submit(instance, event >= 70);
    if (event < 89) return instance.reset();
    if (event > 99)
      return instance.replace_workers(world_.up_to(world_.one_in(4) ? 2 * kTimeout : kTimeout / 20));
    instance.kill(world_.one_in(3) ? std::nullopt
                                   : std::optional(world_.one_in(2) ? milliseconds(0) : 2 * kTimeout));
    if (world_.one_in(4)) return;
    world_.after(world_.up_to(kTimeout), [self = shared_from_this(), slot] {
      self->slots_[slot] = &self->fleet_.start(self->random_setup(slot));
    });
  }

  void submit(Instance& instance, bool will_abort) {
    const Job job = random_job(instance);
    const int request =
        instance.submit(job, job.max_output > 0 && world_.one_in(3) ? world_.between(2, 3) : 1);
    if (!will_abort) return;
    world_.after(world_.up_to(world_.one_in(2) ? milliseconds(30) : kTimeout),
                 [&instance, request] { instance.abort(request); });
  }

  Job random_job(const Instance& instance) {
    const int longest = instance.setup.workers.pool.longest_sequence(kLongest);
    Job job{.priority = world_.between(0, 2), .cache_salt = world_.one_in(6) ? "other" : ""};
    if (!world_.one_in(3)) job.prompt = last_prompt_;
    if (world_.one_in(2)) job.prompt.resize(world_.between(0, static_cast<int>(job.prompt.size())));
    for (int more = job.prompt.empty() || world_.one_in(2) ? world_.between(1, 24) : 0; more > 0; --more) {
      job.prompt.push_back(world_.between(0, kFleetVocabulary - 1));
    }
    job.prompt.resize(std::min<size_t>(job.prompt.size(), longest - 1));
    last_prompt_ = job.prompt;
    job.max_output = world_.between(1, std::min(longest - job.lengths().prompt, world_.one_in(4) ? 30 : 4));
    job.sampling.logprobs = 0;
    if (world_.one_in(4)) job.sampling.prompt_logprobs = 1;
    if (job.sampling.prompt_logprobs && job.prompt.size() > 1 && world_.one_in(3)) job.max_output = 0;
    if (instance.setup.role == "decode" && (calm_ || !world_.one_in(8))) {
      job.prefill = slots_[world_.between(0, prefills_ - 1)]->setup.address();
    }
    return job;
  }

  Fleet& fleet_;
  World& world_;
  const bool calm_;
  const int block_size_;
  const TransferProtocol protocol_;
  const int prefills_;
  std::vector<Instance*> slots_;  // the latest instance at each address; prefill ones first
  std::vector<Token> last_prompt_;
};

}  // namespace

void plan_scenario(Fleet& fleet, Climate climate) { std::make_shared<Scenario>(fleet, climate)->plan(); }

}  // namespace baton::test
