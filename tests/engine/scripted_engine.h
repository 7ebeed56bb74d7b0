// An engine on scripted workers, and a client that joins a request's updates.
#pragma once

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "tests/engine/scripted_executor.h"

namespace baton::test {

inline constexpr int kVocabulary = 320;

/// Byte-level, with kVocabulary ids. The first three are special.
const Tokenizer& tiny_tokenizer();
/// A token for each byte.
std::vector<Token> spell(std::string_view text);

/// A request's updates as one. Adding fails the test if an update breaks the rules of RequestUpdate.
struct Joined {
  std::vector<ScoredToken> prompt_logprobs;
  std::vector<float> prompt_logits;
  std::vector<ChoiceUpdate> choices;  // by index
  int cached_tokens = 0;
  std::string error;
  int updates = 0;
  bool ended = false;

  explicit Joined(int choice_count) : choices(choice_count) {}
  void add(const RequestUpdate& update);
  std::vector<Token> ids(int choice = 0) const;
  /// In all that the promise covers.
  bool same_reply(const Joined& other) const;
};

struct Pending {
  RequestHandle handle{};
  std::future<Joined> result;

  /// Throws if the request has not ended within a minute.
  Joined wait();
};

/// Changes logits in place, on the engine's thread. Returns whether to give them back now.
using Edit = std::function<bool(LogitsToEdit&)>;

Pending start_on(Engine& engine, Request request, Edit edit = {});

struct EngineSetup {
  Config config;
  int blocks = 256;
  int context = 256;
  std::string name = "tiny";
  std::function<void(const WorkerFailure&)> on_failure;
  bool replaceable = false;  // the engine's thread then changes ScriptedEngine::workers
};

class ScriptedEngine {
 public:
  explicit ScriptedEngine(Script script, const EngineSetup& setup = {});

  Pending start(Request request, Edit edit = {}) {
    return start_on(*engine, std::move(request), std::move(edit));
  }
  Joined run(Request request, Edit edit = {}) { return start(std::move(request), std::move(edit)).wait(); }
  /// The sample whose line starts with "vllm:" and `series`, such as `num_requests_running{`.
  double metric(const std::string& series) const;

  ScriptedExecutor* workers = nullptr;
  std::unique_ptr<Engine> engine;
};

/// The prompt counts up from `first`.
Request counting_request(int prompt, std::optional<int> max_tokens, Token first = 10);

}  // namespace baton::test
