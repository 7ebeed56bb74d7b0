// Reasons about JSON schemas: follows references, joins what must hold together, and tells branches apart.
// Every function throws InputError naming the keyword that it cannot deal with.
#pragma once

#include <set>
#include <string>

#include "common/json.h"

namespace baton {

using TypeSet = std::set<std::string>;

/// Whether the keyword can make a value invalid. As the standard says, an unknown one cannot.
bool is_assertion(std::string_view keyword);
/// The one type whose values an assertion is about, or empty for all. "number" takes in integers.
std::string_view subject_of(std::string_view keyword);

/// What a `$ref` inside `root` points to.
const Json& resolve(const Json& root, const std::string& reference);

/// An object that says what `schema` does in assertions only, with no `$ref` or `allOf` at its top, and older
/// drafts' spellings made new. Its `type` is an array, which is empty if no value is valid.
Json flatten(const Json& root, const Json& schema);
/// A schema for the values that both admit.
Json both(const Json& one, const Json& other);

// The rest take flat schemas.

/// With "integer" wherever there is "number".
TypeSet types_of(const Json& flat);
/// Those values of `enum` that the other keywords admit.
Json::Array values_of(const Json& flat);
/// Whether no value that is generated for `flat` can be valid under `other`, as far as is easy to prove. To
/// make it so, it may narrow `flat` to objects, and require one of its properties.
bool keep_apart(const Json& root, Json& flat, const Json& other);

bool has_item(const Json& array_or_null, const Json& item);
/// Of a keyword whose value is an object or an array. None if it is absent.
const Json::Object& members_of(const Json& schema, std::string_view keyword);
const Json::Array& items_of(const Json& schema, std::string_view keyword);

}  // namespace baton
