#include "engine/guidance/guide_maker.h"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <list>
#include <map>
#include <mutex>

#include "common/errors.h"
#include "common/hash.h"
#include "common/long_wait.h"
#include "engine/guidance/compiler_process.h"
#include "engine/guidance/guide.h"
#include "engine/metrics/registry.h"
#include "engine/served_model.h"

namespace baton {
namespace {

using namespace std::chrono_literals;
using SharedForm = std::shared_ptr<const Form>;

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr size_t kMaxCachedForms = 1024, kMaxCachedBytes = size_t{256} << 20, kMaxCachedTags = 16;
constexpr int kCompilers = 2;
constexpr int kMaxWaiting = 256;  // callers, for their own grammar or an equal one
constexpr int kQueueLimits = 6;   // a caller waits this many times the compile's limit for its turn

/// Whether a grammar spells the token out, or names its id. What a schema holds is only data.
bool names(const Json& node, Token token, std::string_view bytes) {
  if (node.is_string()) return node.as_string().find(bytes) != std::string::npos;
  if (node.is_array())
    return std::ranges::any_of(node.as_array(), [&](const Json& item) { return names(item, token, bytes); });
  if (!node.is_object()) return false;
  return node["token"] == Json(token) || std::ranges::any_of(node.as_object(), [&](const auto& member) {
           const auto& [key, value] = member;
           return key != "json_schema" && !key.starts_with("exclude") && names(value, token, bytes);
         });
}

/// The least recently used go first.
class FormCache {
 public:
  SharedForm find(const Digest& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found->second);
    return found->second->form;
  }

  void add(const Digest& key, const SharedForm& form) {
    places_[key] = entries_.insert(entries_.end(), {key, form, form->grammar->bytes()});
    bytes_ += entries_.back().bytes;
    for (; entries_.size() > kMaxCachedForms || bytes_ > kMaxCachedBytes; entries_.pop_front()) {
      bytes_ -= entries_.front().bytes;
      places_.erase(entries_.front().key);
    }
  }

  size_t size() const { return entries_.size(); }
  size_t bytes() const { return bytes_; }

 private:
  struct Entry {
    Digest key;
    SharedForm form;
    size_t bytes;
  };

  std::list<Entry> entries_;
  std::map<Digest, std::list<Entry>::iterator> places_;
  size_t bytes_ = 0;
};

}  // namespace

class GuideMaker::Parts {
 public:
  Parts(const OutputFormConfig& config, const ServedModel& model, std::string program)
      : tokens(std::make_shared<GuideTokens>(
            GuideTokens{model.tokenizer, model.sampled_vocabulary(), valid_eos(model)})),
        any_whitespace_(config.any_whitespace),
        limit_(config.grammar_timeout_seconds),
        program_(std::move(program)) {}

  SharedForm form_of(const Constraint& constraint) {
    const std::string text = constraint.value.dump();
    if (text.size() > kMaxSourceBytes)
      reject("it is too large: {} bytes, and the limit is {}", text.size(), kMaxSourceBytes);
    const Digest key = Sha256().add(std::to_string(static_cast<int>(constraint.kind))).add(text).finish();

    std::unique_lock lock(mutex_);
    if (SharedForm form = cache_.find(key)) {
      hits_.add(1);
      return form;
    }
    if (waiting_.get() >= kMaxWaiting) throw Overloaded("too many requests are waiting for their grammars");
    std::promise<SharedForm> promise;
    const auto [entry, first] = under_way_.emplace(key, promise.get_future().share());
    const std::shared_future<SharedForm> result = entry->second;
    waiting_.add(1);
    lock.unlock();
    {
      const LongWait wait;
      if (first) settle(key, promise, [&] { return compile(constraint, text, wait); });
      if (!first) hits_.add(1);
      result.wait();  // as long as the first caller does, who has deadlines
    }
    waiting_.add(-1);
    return result.get();
  }

  std::shared_ptr<const ReasoningTags> tags_of(const ReasoningBlock& block) {
    const std::lock_guard lock(tags_mutex_);
    if (tags_.size() > kMaxCachedTags) tags_.clear();
    std::shared_ptr<const ReasoningTags>& tags = tags_[{block.open, block.close}];
    if (!tags) tags = std::make_shared<ReasoningTags>(*tokens, block.open, block.close);
    return tags;
  }

  const std::shared_ptr<const GuideTokens> tokens;
  metrics::Registry registry;

 private:
  static std::vector<Token> valid_eos(const ServedModel& model) {
    std::vector<Token> eos = model.eos_tokens;
    std::erase_if(eos, [&](Token token) { return token < 0 || token >= model.sampled_vocabulary(); });
    return eos;
  }

  std::vector<std::string> vocabulary() const {
    std::vector<std::string> all;
    all.reserve(tokens->size);
    for (Token token = 0; token < tokens->size; ++token) all.emplace_back(tokens->tokenizer.bytes(token));
    return all;
  }

  void settle(const Digest& key, std::promise<SharedForm>& promise, const std::function<SharedForm()>& make) {
    SharedForm form;
    try {
      form = make();
      promise.set_value(form);
    } catch (const std::exception&) {
      promise.set_exception(std::current_exception());
    }
    (form ? compiled_ : refused_).add(1);
    const std::lock_guard lock(mutex_);
    under_way_.erase(key);
    if (form) cache_.add(key, form);
    cached_forms_.set(static_cast<double>(cache_.size()));
    cached_bytes_.set(static_cast<double>(cache_.bytes()));
  }

  /// The right to compile, and a process if one is idle. A server that sees no constraint starts none.
  struct Turn {
    Turn(Parts& owner, const std::function<void()>& meanwhile) : parts(owner) {
      const auto deadline = Clock::now() + kQueueLimits * parts.limit_;
      std::unique_lock lock(parts.mutex_);
      for (; parts.turns_ == kCompilers; parts.turn_ended_.wait_for(lock, 100ms)) {
        if (Clock::now() > deadline) throw Overloaded("the grammar compilers are busy with other requests");
        meanwhile();
      }
      ++parts.turns_;
      if (parts.idle_.empty()) return;
      process = std::move(parts.idle_.back());
      parts.idle_.pop_back();
    }
    ~Turn() {
      if (process && !process->usable()) process.reset();
      const std::lock_guard lock(parts.mutex_);
      if (process) parts.idle_.push_back(std::move(process));
      --parts.turns_;
      parts.turn_ended_.notify_one();
    }

    Parts& parts;
    std::unique_ptr<CompilerProcess> process;
  };

  GrammarBackend& backend() {
    const std::lock_guard lock(backend_mutex_);
    if (!backend_) backend_ = make_grammar_backend(vocabulary());
    return *backend_;
  }

  SharedForm compile(const Constraint& constraint, const std::string& text, const LongWait& wait) {
    const std::function<void()> meanwhile = [&] {
      if (wait.cancelled()) throw Overloaded("the server is shutting down");
    };
    GrammarBackend& loader = backend();
    Turn turn(*this, meanwhile);
    const Clock::time_point began = Clock::now();
    if (!program_.empty() && !(turn.process && turn.process->usable()))
      turn.process = std::make_unique<CompilerProcess>(program_, vocabulary());
    Form form{loader.load(
        turn.process ? turn.process->compile(constraint.kind, text, any_whitespace_, limit_, meanwhile)
                     : loader.compile(constraint.kind, constraint.value, any_whitespace_))};
    for (Token token = 0; token < tokens->size; ++token) {
      if (!tokens->tokenizer.is_special(token) && std::ranges::count(tokens->eos, token) == 0) continue;
      const bool named = constraint.kind != Constraint::Kind::kJsonSchema &&
                         names(constraint.value, token, tokens->tokenizer.bytes(token));
      (named ? form.named : form.hidden).push_back(token);
    }
    seconds_.observe(std::chrono::duration<double>(Clock::now() - began).count());
    return std::make_shared<Form>(std::move(form));
  }

  const bool any_whitespace_;
  const std::chrono::duration<double> limit_;
  const std::string program_;

  metrics::Value& compiled_ = registry.counter("baton:grammar_compiles_total",
                                               "Grammars that were not cached.", {{"outcome", "compiled"}});
  metrics::Value& refused_ = registry.counter("baton:grammar_compiles_total",
                                              "Grammars that were not cached.", {{"outcome", "refused"}});
  metrics::Histogram& seconds_ =
      registry.histogram("baton:grammar_compile_seconds", "The time that a grammar took to compile.", {},
                         {0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30});
  metrics::Value& hits_ = registry.counter(
      "baton:grammar_cache_hits_total", "Requests whose grammar was cached, or being compiled already.", {});
  metrics::Value& cached_forms_ = registry.gauge("baton:grammar_cache_entries", "Grammars in the cache.", {});
  metrics::Value& cached_bytes_ =
      registry.gauge("baton:grammar_cache_bytes", "The memory that they take.", {});
  metrics::Value& waiting_ =
      registry.gauge("baton:grammar_requests_waiting", "Requests that wait for a grammar to compile.", {});

  std::mutex mutex_;
  FormCache cache_;
  std::map<Digest, std::shared_future<SharedForm>> under_way_;
  int turns_ = 0;
  std::condition_variable turn_ended_;
  std::vector<std::unique_ptr<CompilerProcess>> idle_;

  std::mutex backend_mutex_;
  std::unique_ptr<GrammarBackend> backend_;
  std::mutex tags_mutex_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const ReasoningTags>> tags_;
};

GuideMaker::GuideMaker(const OutputFormConfig& config, const ServedModel& model, std::string program)
    : parts_(std::make_unique<Parts>(config, model, std::move(program))) {}

GuideMaker::~GuideMaker() = default;

std::shared_ptr<const Guide> GuideMaker::make(const std::optional<Constraint>& constraint,
                                              const std::optional<ReasoningBlock>& reasoning) {
  const bool reasons =
      reasoning && !reasoning->close.empty() && (reasoning->opened || !reasoning->open.empty());
  if (!constraint && !(reasons && reasoning->budget)) return nullptr;
  Guide guide{.tokens = parts_->tokens};
  if (reasons) {
    guide.tags = parts_->tags_of(*reasoning);
    guide.opened = reasoning->opened;
    if (reasoning->budget) guide.budget = std::max(*reasoning->budget, 0);
  }
  try {
    if (constraint) guide.form = parts_->form_of(*constraint);
  } catch (const InputError& error) {
    reject_field(constraint->field, "{} cannot be used: {}", constraint->field, error.what());
  }
  return std::make_shared<Guide>(std::move(guide));
}

std::string GuideMaker::metrics() const { return parts_->registry.render(); }

}  // namespace baton
