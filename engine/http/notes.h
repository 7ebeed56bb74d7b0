// A call's updates as JSON, for a router to keep. Only instances read notes, so a field that is added to an
// update needs a place here and none in the router.
#pragma once

#include <span>

#include "common/json.h"
#include "engine/http/call.h"

namespace baton {

/// The first note: {"id", "created", "prompts"}.
Json note_origin(const Origin& origin, std::span<const Request> requests);
/// What a request's first update says of its prompt: {"request", "cached", "scores"}.
Json note_prompt(size_t request, const RequestUpdate& update);
/// [request, choice, text, tokens], and at its end the finish and stop reasons too. A token is its id, or
/// `with_scores` [id, logprob, rank, id, logprob, ...], where a logprob is the bits of its float.
Json note_choice(size_t request, const ChoiceUpdate& update, bool with_scores);
/// Comes before the first tokens of those weights: {"request", "choice", "first_token", "version",
/// "numerics_id"}.
Json note_version(size_t request, const VersionStart& start);

struct NotedUpdate {
  size_t request = 0;
  RequestUpdate update;  // with one choice, or else about the prompt or a version
};

/// Both throw InputError.
void read_origin(const Json& note, Origin& origin);
NotedUpdate read_update(const Json& note, std::span<const Request> requests, int vocabulary);

}  // namespace baton
