#include "tests/engine/scripted_engine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <tuple>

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
    prompt_logits = update.prompt_logits;
    cached_tokens = update.cached_tokens;
  } else {
    EXPECT_TRUE(update.prompt_logprobs.empty() && update.prompt_logits.empty());
    EXPECT_EQ(update.cached_tokens, cached_tokens);
  }
  for (const ChoiceUpdate& piece : update.choices) {
    ChoiceUpdate& choice = choices.at(piece.index);
    EXPECT_FALSE(choice.finish) << "choice " << piece.index << " goes on after its finish";
    choice.text += piece.text;
    choice.tokens.insert(choice.tokens.end(), piece.tokens.begin(), piece.tokens.end());
    choice.logits.insert(choice.logits.end(), piece.logits.begin(), piece.logits.end());
    choice.logprob_sum = piece.logprob_sum;
    choice.beam_score = piece.beam_score;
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

bool Joined::same_reply(const Joined& other) const {
  const auto parts = [](const ChoiceUpdate& c) {
    return std::tie(c.text, c.tokens, c.finish, c.stop_reason, c.logits, c.logprob_sum, c.beam_score);
  };
  return error == other.error && prompt_logprobs == other.prompt_logprobs &&
         prompt_logits == other.prompt_logits && std::ranges::equal(choices, other.choices, {}, parts, parts);
}

Pending start_on(Engine& engine, Request request, Edit edit) {
  struct Client {
    std::promise<Joined> result;
    std::promise<RequestHandle> handle;
    std::shared_future<RequestHandle> known = handle.get_future();
  };
  const auto client = std::make_shared<Client>();
  std::future<Joined> result = client->result.get_future();
  UpdateCallback join = [&engine, client, edit = std::move(edit),
                         joined = Joined(request.choices)](RequestUpdate update) mutable {
    joined.add(update);
    if (update.to_edit && edit && edit(*update.to_edit))
      engine.resume(client->known.get(), std::move(update.to_edit->logits));
    if (update.last) client->result.set_value(joined);
  };
  const RequestHandle handle = engine.submit(std::move(request), std::move(join)).value();
  client->handle.set_value(handle);
  return {handle, std::move(result)};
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
  const ScriptedPool pool{.blocks = setup.blocks,
                          .block_size = block_size,
                          .description = description,
                          .vocabulary = kVocabulary};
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
