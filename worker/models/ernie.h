// What the dense and the mixture-of-experts models of ERNIE 4.5 share.
#pragma once

#include "worker/model_spec.h"

namespace baton {

/// The shape of the attention and the dense MLPs, and the layout of the files: -PT or -Paddle.
ModelSpec parse_ernie_spec(const ConfigKeys& config);

}  // namespace baton
