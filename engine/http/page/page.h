// The page at "/": a chat with the model, beside the server's vital signs.
#pragma once

#include "engine/http/transport/routes.h"

namespace baton {

void add_page(http::Routes& routes);

}  // namespace baton
