#include "engine/http/openai/requests.h"

#include <algorithm>
#include <random>

#include "common/errors.h"
#include "engine/engine.h"
#include "engine/http/openai/guiding.h"
#include "engine/http/openai/prompts.h"
#include "engine/http/openai/sampling_fields.h"
#include "engine/http/openai/transfer_fields.h"
#include "engine/http/openai/unsupported.h"
#include "engine/http/spellings.h"
#include "engine/request_check.h"

namespace baton::openai {
namespace {

constexpr int kDefaultCompletionTokens = 16;
// A list of prompts multiplies the choices.
constexpr size_t kMaxChoicesInAll = Engine::kMaxOpenChoices;
// Of the prompt's tokens and logprobs that further choices repeat. They cost the client nothing to ask for.
constexpr size_t kMaxRepeatedEntries = size_t{4} << 20;

/// A call, as far as it has been read.
struct Draft {
  Request shared;
  std::vector<Prompt> prompts;
  ReplyOptions reply;
  bool stream = false;
  bool duplicate = false;  // see TransferWish
  Spellings spellings;     // of the engine's fields
};

void read_stream_options(Fields& fields, Draft& draft) {
  draft.stream = fields.boolean("stream", false);
  if (const Json& given = fields.object("stream_options"); !given.is_null()) {
    if (!draft.stream && !given.as_object().empty())
      reject_field("stream_options", "stream_options needs stream to be true");
    const auto option = [&](const std::string& name, bool otherwise) {
      return given[name].is_null() ? otherwise : given[name].as_bool("stream_options." + name);
    };
    draft.reply.stream_usage = option("include_usage", true);
    draft.reply.continuous_usage = option("continuous_usage_stats", false) && draft.reply.stream_usage;
  }
  if (draft.stream && draft.reply.prompt_logprobs > 0) {
    reject_field("prompt_logprobs", "prompt_logprobs above 0 cannot be streamed");
  }
  constexpr std::string_view kChunkField = "max_streaming_response_tokens";
  const int tokens = fields.integer(kChunkField).value_or(1);
  if (tokens < 1) reject_field(kChunkField, "{} must be at least 1, not {}", kChunkField, tokens);
  draft.reply.tokens_per_chunk = tokens;
}

void read_transfer(Fields& fields, Draft& draft, const CallContext& context) {
  const TransferWish wish = read_transfer_fields(fields, context.splitwise);
  draft.shared.prefill = wish.prefill;
  draft.duplicate = wish.duplicate;
  if (wish.introduce)
    draft.reply.kv_transfer_params = introduction({context.local_address, context.engine.peer_port()});
}

Draft start_draft(Api api, std::string_view id_prefix, Fields& fields, const CallContext& context) {
  const ServedModel& model = context.engine.model();
  check_model_name(fields, model);
  check_runner(false, model.pooling.has_value());
  refuse_unsupported(fields);
  fields.string("user");
  fields.object("metadata");
  fields.boolean("parallel_tool_calls", true);

  Draft draft{.shared = read_shared_fields(fields, model)};
  draft.reply = {.api = api,
                 .id = std::string(id_prefix) + context.origin.request_id,
                 .created = context.origin.created,
                 .arrived = context.origin.arrived,
                 .model = model.names.front(),
                 .fingerprint = context.engine.numerics_id(),
                 .choices = draft.shared.choices,
                 .prompt_logprobs = read_logprob_count(fields, "prompt_logprobs", model),
                 .echo = fields.boolean("echo", false),
                 .skip_special_tokens = draft.shared.text.skip_special_tokens,
                 .token_ids = fields.boolean("return_token_ids", false),
                 .tokens_as_ids = fields.boolean("return_tokens_as_token_ids", false),
                 .cached_tokens = context.cached_tokens};
  draft.shared.sampling.prompt_logprobs = draft.reply.prompt_logprobs;
  read_stream_options(fields, draft);
  read_transfer(fields, draft, context);
  draft.spellings["prompt"] = prompt_field(fields, api == Api::kChat ? "messages" : "prompt");
  draft.spellings["beam_width"] = fields.has("best_of") ? "best_of" : "n";
  if (fields.has("bad_words_token_ids")) draft.spellings["bad_words"] = "bad_words_token_ids";
  return draft;
}

void read_max_tokens(Fields& fields, Draft& draft, int least) {
  const std::optional<int> older = fields.integer("max_tokens");
  const std::optional<int> newer = fields.integer("max_completion_tokens");
  const std::string_view name = newer ? "max_completion_tokens" : "max_tokens";
  draft.spellings["max_tokens"] = name;
  draft.shared.max_tokens = newer ? newer : older;
  if (const int given = draft.shared.max_tokens.value_or(least); given < least) {
    reject_field(name, "{} must be at least {}, not {}", name, least, given);
  }
}

void truncate_prompts(Fields& fields, Draft& draft, int context) {
  const Truncation truncation =
      Truncation::read(fields, "left", context, draft.shared.max_tokens.value_or(1));
  for (auto& [tokens, text] : draft.prompts) {
    if (truncation.apply(tokens)) text.reset();
  }
}

void check_multiplication(const Draft& draft) {
  const size_t prompts = draft.prompts.size();
  const int each = draft.shared.beams ? draft.shared.beams->width : draft.shared.choices;
  const size_t choices = prompts * std::max(each, 1);
  if (prompts == 1) return;
  if (choices > kMaxChoicesInAll) {
    const std::string_view field = draft.shared.beams ? draft.spellings.at("beam_width") : "n";
    reject_field(field, "{} is {} for each of {} prompts; the limit is {} choices in all", field, each,
                 prompts, kMaxChoicesInAll);
  }
  check_copies(draft.shared, choices, draft.spellings.at("prompt"));
}

void check_repetition(const ReplyOptions& reply) {
  if (!reply.token_ids && !reply.echo && !reply.prompt_logprobs) return;
  size_t tokens = 0;
  for (const ReplyPrompt& prompt : reply.prompts) tokens += prompt.tokens.size();
  const size_t width = 1 + (reply.echo ? reply.logprobs.value_or(0) : 0) + reply.prompt_logprobs.value_or(0);
  if (const size_t entries = (reply.choices - 1) * tokens * width; entries > kMaxRepeatedEntries) {
    reject_field("n",
                 "n is {}, so the reply would repeat {} of the prompt's tokens and logprobs; the limit is {}",
                 reply.choices, entries, kMaxRepeatedEntries);
  }
}

void check(const Engine& engine, const Request& request, const Draft& draft) {
  try {
    engine.check(request);
  } catch (const InputError& error) {
    throw respelt(error, draft.spellings);
  }
}

void restore_prompts(const Origin& origin, Draft& draft) {
  if (origin.prompts.empty()) return;
  if (origin.prompts.size() != draft.prompts.size())
    reject("the notes have {} prompts, and the request has {}", origin.prompts.size(), draft.prompts.size());
  for (size_t i = 0; i < draft.prompts.size(); ++i) draft.prompts[i].tokens = origin.prompts[i];
}

/// Makes a checked request of each prompt.
std::vector<Request> make_requests(Fields& fields, Draft& draft, const CallContext& context) {
  Engine& engine = context.engine;
  truncate_prompts(fields, draft, engine.max_model_len());
  restore_prompts(context.origin, draft);
  check_multiplication(draft);
  const int64_t seed = fields.integer64("seed").value_or(-1);
  draft.shared.created = draft.reply.created;
  draft.shared.sampling.logprobs = draft.reply.logprobs;

  std::vector<Request> requests;
  for (Prompt& prompt : draft.prompts) {
    Request request = draft.shared;
    request.id = draft.reply.id;
    request.prompt = std::move(prompt.tokens);
    check(engine, request, draft);
    draft.reply.prompts.push_back({.tokens = request.prompt});
    requests.push_back(std::move(request));
  }
  check_repetition(draft.reply);
  std::mt19937_64 settled(context.origin.seed.value_or(0));
  const auto fresh_seed = [&] { return context.origin.seed ? settled() : engine.fresh_seed(); };
  for (Request& request : requests)
    request.sampling.seed = seed == -1 ? fresh_seed() : static_cast<uint64_t>(seed);
  return requests;
}

Call make_call(std::vector<Request> requests, Draft& draft, const Engine& engine,
               const FormatMaker& make_format) {
  for (const Request& request : requests) {
    if (request.guide) check(engine, request, draft);  // some options cannot go with one
  }
  if (draft.duplicate) {
    requests.clear();
    draft.reply.prompts.clear();
  }
  return {.requests = std::move(requests),
          .stream = draft.stream,
          .format = make_format(std::move(draft.reply), engine.model().tokenizer)};
}

}  // namespace

Call read_completion(Fields& fields, const CallContext& context) {
  const ServedModel& model = context.engine.model();
  Draft draft = start_draft(Api::kCompletions, "cmpl-", fields, context);
  refuse_chat_fields(fields);
  ReplyOptions& reply = draft.reply;
  read_max_tokens(fields, draft, reply.echo ? 0 : 1);
  draft.shared.max_tokens = draft.shared.max_tokens.value_or(kDefaultCompletionTokens);
  reply.logprobs = fields.integer("logprobs");
  if (reply.echo && reply.logprobs > reply.prompt_logprobs) {
    draft.shared.sampling.prompt_logprobs = reply.logprobs;
    draft.spellings["prompt_logprobs"] = "logprobs";
  }
  draft.prompts = read_completion_prompts(fields, model.tokenizer);

  std::vector<Request> requests = make_requests(fields, draft, context);
  for (size_t i = 0; reply.echo && i < requests.size(); ++i) {
    std::optional<std::string>& text = draft.prompts[i].text;
    reply.prompts[i].echo = text ? std::move(*text) : model.tokenizer.decode(requests[i].prompt, false);
  }
  guide_completions(fields, context.engine, requests);
  return make_call(std::move(requests), draft, context.engine, make_reply_format);
}

Call read_chat_completion(Fields& fields, const CallContext& context) {
  return read_chat(fields, context, {.id_prefix = "chatcmpl-", .make_format = make_reply_format});
}

Call read_chat(Fields& fields, const CallContext& context, const ChatWording& wording) {
  const ServedModel& model = context.engine.model();
  Draft draft = start_draft(Api::kChat, wording.id_prefix, fields, context);
  read_max_tokens(fields, draft, 1);
  const int alternatives = read_logprob_count(fields, "top_logprobs", model).value_or(0);
  if (fields.boolean("logprobs", false)) {
    draft.reply.logprobs = alternatives;
    draft.spellings["logprobs"] = "top_logprobs";
  } else if (alternatives > 0) {
    reject_field("top_logprobs", "top_logprobs needs logprobs to be true");
  }
  ChatPrompt chat = read_chat_prompt(fields, model);
  draft.prompts.push_back(std::move(chat.prompt));
  draft.reply.role = std::move(chat.role);
  draft.reply.function_call = chat.tools.legacy;
  draft.reply.named_call = chat.tools.choice == ToolUse::Choice::kNamed;

  std::vector<Request> requests = make_requests(fields, draft, context);
  draft.reply.form = guide_chat(fields, context.engine, chat, requests.front());
  if (draft.reply.echo) draft.reply.prompts.front().echo = std::move(chat.opening);
  return make_call(std::move(requests), draft, context.engine, wording.make_format);
}

}  // namespace baton::openai
