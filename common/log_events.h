// The log's format, and lines that a program can read. docs/observability.md lists their fields.
#pragma once

#include <string>
#include <string_view>

#include "common/json.h"
#include "common/log.h"

namespace baton::log {

enum class Format { kText, kJson };

/// Reads "text" or "json". Throws InputError otherwise.
Format parse_format(std::string_view name);

/// These hold for the whole process.
void set_format(Format format);
Format format();
void set_requests_logged(bool logged);
bool requests_logged();

/// Writes one line at the level info. In JSON it has the member `event`, and `fields`, beside the message.
void event(std::string_view name, std::string_view message, Json::Object fields);

/// The line for a request that has ended: `request "ID" ACCOUNT`.
void request(std::string_view id, std::string_view account, Json::Object fields);

}  // namespace baton::log
