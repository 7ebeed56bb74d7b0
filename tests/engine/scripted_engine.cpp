#include "tests/engine/scripted_engine.h"

#include <gtest/gtest.h>

#include <numeric>

#include "engine/recovery/replaceable_executor.h"
#include "tests/support/paths.h"

namespace baton::test {

const Tokenizer& tiny_tokenizer() {
  static const Tokenizer tokenizer = Tokenizer::from_folder(fixture("models/llama"));
  return tokenizer;
}

std::vector<Token> spell(std::string_view text) {
  std::vector<Token> tokens;
  for (const char byte : text) {
    Token id = 0;
    while (id < kVocabulary && tiny_tokenizer().bytes(id) != std::string_view(&byte, 1)) ++id;
    tokens.push_back(id);
  }
  return tokens;
}

void Joined::add(const RequestUpdate& update) {
  EXPECT_FALSE(ended);
  EXPECT_TRUE(update.error.empty() || update.last);
  if (updates++ == 0) {
    prompt_logprobs = update.prompt_logprobs;
    cached_tokens = update.cached_tokens;
  } else {
    EXPECT_TRUE(update.prompt_logprobs.empty());
    EXPECT_EQ(update.cached_tokens, cached_tokens);
  }
  for (const ChoiceUpdate& piece : update.choices) {
    ChoiceUpdate& choice = choices.at(piece.index);
    EXPECT_FALSE(choice.finish) << "choice " << piece.index << " goes on after its finish";
    choice.text += piece.text;
    choice.tokens.insert(choice.tokens.end(), piece.tokens.begin(), piece.tokens.end());
    choice.finish = piece.finish;
    choice.stop_reason = piece.stop_reason;
  }
  error = update.error;
  ended = update.last;
  for (const ChoiceUpdate& choice : choices) EXPECT_TRUE(choice.finish || !ended || !error.empty());
}

std::vector<Token> Joined::ids(int choice) const {
  std::vector<Token> ids;
  for (const ScoredToken& token : choices.at(choice).tokens) ids.push_back(token.token);
  return ids;
}

Joined Pending::wait() {
  if (result.wait_for(std::chrono::minutes(1)) != std::future_status::ready) {
    throw std::runtime_error("the request did not end");
  }
  return result.get();
}

ScriptedEngine::ScriptedEngine(Script script, const EngineSetup& setup) {
  auto model = std::make_shared<ServedModel>(ServedModel{.names = {setup.name},
                                                         .spec = {.vocab_size = kVocabulary},
                                                         .max_model_len = setup.context,
                                                         .tokenizer = tiny_tokenizer()});
  const int block_size = setup.config.cache.block_size;
  const PoolDescription description{.epoch = 1,
                                    .block_size = block_size,
                                    .layers = {{.heads = 1}},
                                    .ranks = {{1, {{0, 1}}, {TransferProtocol::kTcp}}}};
  const ScriptedPool pool{.blocks = setup.blocks, .block_size = block_size, .description = description};
  const StartWorkers start = [this, pool, script = std::move(script)](const Config&, const std::stop_token&) {
    auto group = std::make_unique<ScriptedExecutor>(script, pool);
    workers = group.get();
    return group;
  };
  Config config = setup.config;
  config.model.max_model_len = setup.context;
  auto executor = setup.replaceable ? start_replaceable_executor(config, start) : start(config, {});
  engine = std::make_unique<Engine>(setup.config, std::move(model), std::move(executor), setup.on_failure);
}

Pending ScriptedEngine::start(Request request) {
  const auto promise = std::make_shared<std::promise<Joined>>();
  std::future<Joined> result = promise->get_future();
  UpdateCallback join = [promise, joined = Joined(request.choices)](const RequestUpdate& update) mutable {
    joined.add(update);
    if (update.last) promise->set_value(joined);
  };
  return {engine->submit(std::move(request), std::move(join)).value(), std::move(result)};
}

double ScriptedEngine::metric(const std::string& series) const {
  const std::string text = engine->metrics();
  const size_t line = text.find("\nvllm:" + series);
  if (line == std::string::npos) throw std::runtime_error("there is no series " + series);
  return std::stod(text.substr(text.find("} ", line) + 2));
}

Request counting_request(int prompt, std::optional<int> max_tokens, Token first) {
  Request request{.prompt = std::vector<Token>(prompt), .max_tokens = max_tokens};
  std::iota(request.prompt.begin(), request.prompt.end(), first);
  return request;
}

}  // namespace baton::test
