// What the control routes take, as typed values. All of these throw InputError naming the field.
#pragma once

#include "engine/http/fields.h"
#include "engine/http/transport/exchange.h"
#include "engine/weights/weight_control.h"

namespace baton {

/// The body's members, if there is a body, and then those of the query, as strings.
Json control_arguments(const http::Message& message);

WeightUpdate read_weight_update(Fields& fields);
PauseMode read_pause_mode(Fields& fields);
Clock::duration read_drain_timeout(Fields& fields);
Tags read_tags(Fields& fields);
/// Nothing stands for all.
std::optional<std::vector<std::string>> read_abort_ids(Fields& fields);

}  // namespace baton
