#include "engine/http/openai/reply.h"

#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <utility>

#include "common/hash.h"
#include "engine/http/openai/chat_choice.h"
#include "engine/http/reply_versions.h"
#include "engine/http/transport/dialect.h"

namespace baton::openai {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kDone = "data: [DONE]\n\n";

Json finish_reason(std::optional<FinishReason> reason) {
  if (!reason) return {};
  return reason == FinishReason::kStop ? "stop" : reason == FinishReason::kLength ? "length" : "abort";
}

Json stop_reason(const ChoiceUpdate& update) {
  if (const auto* token = std::get_if<Token>(&update.stop_reason)) return *token;
  if (const auto* text = std::get_if<std::string>(&update.stop_reason)) return *text;
  return {};
}

Json ids(const std::vector<Token>& tokens) { return Json::Array(tokens.begin(), tokens.end()); }

Json ids(const std::vector<ScoredToken>& tokens) {
  Json::Array array;
  for (const ScoredToken& scored : tokens) array.emplace_back(scored.token);
  return array;
}

Json usage(size_t prompt_tokens, size_t completion_tokens) {
  return Json::Object{{"prompt_tokens", prompt_tokens},
                      {"completion_tokens", completion_tokens},
                      {"total_tokens", prompt_tokens + completion_tokens}};
}

/// A chunk and an unstreamed reply get their choices from the same code: the second is one long update.
class Reply final : public ReplyFormat {
 public:
  Reply(ReplyOptions options, Tokenizer tokenizer)
      : options_(std::move(options)),
        logprobs_(std::move(tokenizer), options_.tokens_as_ids),
        prompts_(options_.prompts.size()),
        choices_(options_.prompts.size() * options_.choices) {
    write_chunk_start();
  }

  std::string events(size_t request, RequestUpdate update) override {
    note(request, update);
    std::string events;
    for (ChoiceUpdate& next : update.choices) {
      ChoiceUpdate& held = state_of(request, next).held;
      join(held, std::move(next));
      if (held.finish || held.tokens.size() >= options_.tokens_per_chunk) {
        events += choice_events(request, std::exchange(held, {}));
      }
    }
    return events;
  }

  std::string closing_events() override {
    if (!options_.stream_usage) return kDone;
    return event(Json::Object{{"choices", Json::Array{}}, {"usage", total_usage()}}) + kDone;
  }

  std::string failure_events(const http::Error& error) override {
    return http::failure_events(error, http::Dialect::kOpenAi);
  }

  // Written a choice at a time, since a tree of all their logprobs would be many times the size of its text.
  std::string body(std::vector<RequestUpdate> joined) override {
    std::string choices;
    for (size_t request = 0; request < joined.size(); ++request) {
      note(request, joined[request]);
      for (const ChoiceUpdate& update : joined[request].choices) {
        (choices += choices.empty() ? "" : ",") += choice(request, update, "message").dump();
      }
    }
    Json reply = envelope(is_chat() ? "chat.completion" : "text_completion");
    reply.set("usage", total_usage());
    if (is_chat() && !joined.empty()) add_prompt_details(0, reply);
    if (!options_.kv_transfer_params.is_null()) reply.set("kv_transfer_params", options_.kv_transfer_params);
    std::string text = reply.dump();
    text.pop_back();
    return fmt::format("{},\"choices\":[{}]}}", text, choices);
  }

  bool holds_tokens_back() const override { return options_.tokens_per_chunk > 1; }

 private:
  struct PromptState {
    std::vector<ScoredToken> scores;
    int cached_tokens = 0;
  };
  struct ChoiceState {
    bool opened = false;
    size_t tokens = 0;  // sent so far
    TextOffsets offsets;
    ChoiceUpdate held;
    std::unique_ptr<ChatChoice> chat;
  };

  bool is_chat() const { return options_.api == Api::kChat; }

  size_t index_of(size_t request, const ChoiceUpdate& update) const {
    return request * options_.choices + update.index;
  }
  ChoiceState& state_of(size_t request, const ChoiceUpdate& update) {
    return choices_[index_of(request, update)];
  }

  void note(size_t request, RequestUpdate& update) {
    if (!update.prompt_logprobs.empty()) prompts_[request].scores = std::move(update.prompt_logprobs);
    prompts_[request].cached_tokens = update.cached_tokens;
    if (versions_.add(request, update.versions)) write_chunk_start();
  }

  void write_chunk_start() {
    chunk_start_ = "data: " + envelope(is_chat() ? "chat.completion.chunk" : "text_completion").dump();
    chunk_start_.back() = ',';
  }

  Json envelope(std::string_view object) const {
    Json envelope = Json::Object{{"id", options_.id},
                                 {"object", object},
                                 {"created", options_.created},
                                 {"model", options_.model},
                                 {"system_fingerprint", options_.fingerprint}};
    versions_.stamp(envelope);
    return envelope;
  }

  std::string event(const Json& members) const {
    return fmt::format("{}{}\n\n", chunk_start_, std::string_view(members.dump()).substr(1));
  }

  std::string choice_events(size_t request, const ChoiceUpdate& update) {
    std::string events;
    if (is_chat() && !state_of(request, update).opened) {
      Json opening = chunk(request, update,
                           Json::Object{{"index", update.index},
                                        {"delta", Json::Object{{"role", options_.role}, {"content", ""}}},
                                        {"logprobs", nullptr},
                                        {"finish_reason", nullptr}});
      if (!std::exchange(described_prompt_, true)) add_prompt_details(request, opening);
      events = event(opening);
    }
    return events += event(chunk(request, update, choice(request, update, "delta")));
  }

  Json chunk(size_t request, const ChoiceUpdate& update, Json choice) {
    const std::chrono::duration<double, std::micro> elapsed = Clock::now() - options_.arrived;
    choice.set("arrival_time", std::round(elapsed.count()) / 1e6);
    Json::Array choices;
    choices.push_back(std::move(choice));
    Json chunk;
    chunk.set("choices", std::move(choices));
    if (options_.continuous_usage) {
      chunk.set("usage", usage(options_.prompts[request].tokens.size(), state_of(request, update).tokens));
    }
    return chunk;
  }

  /// `message_key` is where chat puts its text.
  Json choice(size_t request, const ChoiceUpdate& update, std::string_view message_key) {
    ChoiceState& state = state_of(request, update);
    const bool first = !std::exchange(state.opened, true);
    state.tokens += update.tokens.size();

    Json choice = Json::Object{{"index", index_of(request, update)}};
    const std::string_view echo = first ? std::string_view(options_.prompts[request].echo) : "";
    if (is_chat()) {
      if (first) state.chat = std::make_unique<ChatChoice>(options_, logprobs_.tokenizer());
      Json message =
          message_key == "message" ? state.chat->message(echo, update) : state.chat->delta(echo, update);
      if (options_.token_ids) {  // where FastDeploy's clients look for them
        if (first) message.set("prompt_token_ids", ids(options_.prompts.front().tokens));
        message.set("completion_token_ids", ids(update.tokens));
      }
      choice.set(message_key, std::move(message));
      choice.set("logprobs", options_.logprobs ? logprobs_.chat(update.tokens, *options_.logprobs) : Json());
    } else {
      choice.set("text", std::string(echo) + update.text);
      choice.set("logprobs", options_.logprobs ? completion_logprobs(request, update, first) : Json());
      if (first) add_prompt_details(request, choice);
      if (options_.token_ids) choice.set("completion_token_ids", ids(update.tokens));
    }
    choice.set("finish_reason", update.finish == FinishReason::kStop && state.chat
                                    ? state.chat->stop_word()
                                    : finish_reason(update.finish));
    choice.set("stop_reason", stop_reason(update));
    if (options_.token_ids) choice.set("token_ids", ids(update.tokens));
    versions_.stamp(choice, request, update.index);
    return choice;
  }

  Json completion_logprobs(size_t request, const ChoiceUpdate& update, bool first) {
    TextOffsets& offsets = state_of(request, update).offsets;
    CompletionLogprobs columns(logprobs_, *options_.logprobs, offsets);
    if (first && options_.echo) {
      const ReplyPrompt& prompt = options_.prompts[request];
      columns.add_prompt(prompt.tokens.front(), prompts_[request].scores, prompt.echo);
    }
    columns.add_output(update.tokens, options_.skip_special_tokens);
    return columns.take();
  }

  void add_prompt_details(size_t request, Json& object) const {
    if (options_.token_ids) object.set("prompt_token_ids", ids(options_.prompts[request].tokens));
    if (options_.prompt_logprobs) {
      object.set("prompt_logprobs", logprobs_.prompt(prompts_[request].scores, *options_.prompt_logprobs));
    }
  }

  Json total_usage() const {
    size_t prompt_tokens = 0, completion_tokens = 0, cached_tokens = 0;
    for (const ReplyPrompt& prompt : options_.prompts) prompt_tokens += prompt.tokens.size();
    for (const PromptState& prompt : prompts_) cached_tokens += prompt.cached_tokens;
    for (const ChoiceState& choice : choices_) completion_tokens += choice.tokens;
    Json total = usage(prompt_tokens, completion_tokens);
    if (options_.cached_tokens) {
      total.set("prompt_tokens_details", Json::Object{{"cached_tokens", cached_tokens}});
    }
    if (options_.form.reasoning) {
      size_t reasoning_tokens = 0;
      for (const ChoiceState& choice : choices_)
        reasoning_tokens += choice.chat ? choice.chat->reasoning_tokens() : 0;
      total.set("completion_tokens_details", Json::Object{{"reasoning_tokens", reasoning_tokens}});
    }
    return total;
  }

  const ReplyOptions options_;
  const LogprobWriter logprobs_;
  std::string chunk_start_;  // the members that every chunk repeats, written ahead
  ReplyVersions versions_;
  std::vector<PromptState> prompts_;
  std::vector<ChoiceState> choices_;
  bool described_prompt_ = false;
};

}  // namespace

// The prompt's length keeps a conversation's ids apart if its client gives every turn the same request id.
std::string ReplyOptions::part_id(std::string_view prefix, size_t choice, size_t part) const {
  const Digest digest =
      Sha256().add(fmt::format("{} {} {} {}", prompts.front().tokens.size(), choice, part, id)).finish();
  return std::string(prefix) + to_hex(std::span(digest).first(12));
}

std::unique_ptr<ReplyFormat> make_reply_format(ReplyOptions options, Tokenizer tokenizer) {
  return std::make_unique<Reply>(std::move(options), std::move(tokenizer));
}

}  // namespace baton::openai
