#include "engine/http/notes.h"

#include <bit>
#include <limits>

#include "common/errors.h"
#include "engine/http/fields.h"

namespace baton {
namespace {

constexpr std::string_view kName = "a note";

Json note_tokens(std::span<const ScoredToken> tokens, bool with_scores) {
  Json::Array all;
  for (const ScoredToken& scored : tokens) {
    if (!with_scores) {
      all.emplace_back(scored.token);
      continue;
    }
    Json::Array numbers{scored.token, std::bit_cast<uint32_t>(scored.logprob), scored.rank};
    for (const auto [token, logprob] : scored.top) {
      numbers.emplace_back(token);
      numbers.emplace_back(std::bit_cast<uint32_t>(logprob));
    }
    all.emplace_back(std::move(numbers));
  }
  return all;
}

int read_below(const Json& value, int64_t end = std::numeric_limits<int>::max()) {
  const int64_t number = value.as_int(kName);
  if (number < 0 || number >= end) reject("a note has {} where 0 to {} is expected", number, end - 1);
  return static_cast<int>(number);
}

float read_logprob(const Json& bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits.as_int(kName)));
}

ScoredToken read_token(const Json& noted, int vocabulary) {
  if (!noted.is_array()) return {.token = read_below(noted, vocabulary)};
  const Json::Array& numbers = noted.as_array();
  if (numbers.size() < 3 || numbers.size() % 2 == 0)
    reject("a note has a token of {} numbers", numbers.size());
  ScoredToken scored{.token = read_below(numbers[0], vocabulary),
                     .logprob = read_logprob(numbers[1]),
                     .rank = read_below(numbers[2])};
  for (size_t i = 3; i < numbers.size(); i += 2)
    scored.top.push_back({read_below(numbers[i], vocabulary), read_logprob(numbers[i + 1])});
  return scored;
}

std::vector<ScoredToken> read_tokens(const Json& noted, int vocabulary) {
  std::vector<ScoredToken> tokens;
  for (const Json& token : noted.as_array(kName)) tokens.push_back(read_token(token, vocabulary));
  return tokens;
}

}  // namespace

Json note_origin(const Origin& origin, std::span<const Request> requests) {
  Json::Array prompts;
  for (const Request& request : requests)
    prompts.emplace_back(Json::Array(request.prompt.begin(), request.prompt.end()));
  Json note = Json::Object{{"id", origin.request_id}, {"created", origin.created}};
  note.set("prompts", std::move(prompts));
  return note;
}

Json note_prompt(size_t request, const RequestUpdate& update) {
  Json note = Json::Object{{"request", request}, {"cached", update.cached_tokens}};
  note.set("scores", note_tokens(update.prompt_logprobs, true));
  return note;
}

Json note_choice(size_t request, const ChoiceUpdate& update, bool with_scores) {
  Json::Array note{request, update.index, update.text};
  note.push_back(note_tokens(update.tokens, with_scores));
  if (!update.finish) return note;
  note.emplace_back(static_cast<int>(*update.finish));
  Json& stop_reason = note.emplace_back();
  if (const auto* token = std::get_if<Token>(&update.stop_reason)) stop_reason = *token;
  if (const auto* text = std::get_if<std::string>(&update.stop_reason)) stop_reason = *text;
  return note;
}

Json note_version(size_t request, const VersionStart& start) {
  return Json::Object{{"request", request},
                      {"choice", start.choice},
                      {"first_token", start.first_token},
                      {"version", start.version},
                      {"numerics_id", start.numerics_id}};
}

void read_origin(const Json& note, Origin& origin) {
  origin.request_id = note["id"].as_string(kName);
  origin.created = note["created"].as_int(kName);
  for (const Json& prompt : note["prompts"].as_array(kName))
    origin.prompts.push_back(as_tokens(prompt, kName));
}

NotedUpdate read_update(const Json& note, std::span<const Request> requests, int vocabulary) {
  NotedUpdate noted;
  if (note.is_object()) {
    noted.request = read_below(note["request"], std::ssize(requests));
    if (const Json& version = note["version"]; !version.is_null()) {
      noted.update.versions.push_back({read_below(note["choice"], requests[noted.request].choices),
                                       read_below(note["first_token"]), version.as_string(kName),
                                       note["numerics_id"].as_string(kName)});
      return noted;
    }
    noted.update.cached_tokens = read_below(note["cached"]);
    noted.update.prompt_logprobs = read_tokens(note["scores"], vocabulary);
    return noted;
  }
  const Json::Array& items = note.as_array(kName);
  if (items.size() != 4 && items.size() != 6) reject("a note has {} items; expected 4 or 6", items.size());
  noted.request = read_below(items[0], std::ssize(requests));
  ChoiceUpdate& choice = noted.update.choices.emplace_back();
  choice.index = read_below(items[1], requests[noted.request].choices);
  choice.text = items[2].as_string(kName);
  choice.tokens = read_tokens(items[3], vocabulary);
  if (items.size() == 4) return noted;
  choice.finish = static_cast<FinishReason>(read_below(items[4], static_cast<int>(FinishReason::kAbort) + 1));
  if (items[5].is_string()) choice.stop_reason = items[5].as_string();
  if (items[5].is_int()) choice.stop_reason = read_below(items[5], vocabulary);
  return noted;
}

}  // namespace baton
