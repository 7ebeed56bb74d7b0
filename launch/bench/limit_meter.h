// Which of the machine's peaks bounds a server, and what they have been during a run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/cpu/peaks/machine_meter.h"
#include "launch/bench/limits.h"
#include "launch/bench/options.h"

namespace baton::bench {

class LimitMeter {
 public:
  /// It measures on the server's own cores, unless the options give the limits, or that is on a GPU.
  LimitMeter(const Options& options, const Footprint& server, bool quantized);

  /// The mean of the last measurement and a new one, which is the limit for what ran between them.
  std::optional<Rates> since_last();

  /// {"bandwidth", "peaks": {TYPE: {"operations", "instruction"}}, "peak_in_use"}, as medians; or null.
  Json to_json() const;

 private:
  struct Type {
    const char* name;
    double cpu::Peaks::* peak;
    cpu::DotLoop cpu::DotLoops::* loop;
  };
  static constexpr Type kFloat32{"float32", &cpu::Peaks::float32, &cpu::DotLoops::float32};
  static constexpr Type kBFloat16{"bfloat16", &cpu::Peaks::bfloat16, &cpu::DotLoops::bfloat16};
  static constexpr Type kInt8{"int8", &cpu::Peaks::int8, &cpu::DotLoops::int8};

  std::optional<Rates> given_;
  std::optional<cpu::MachineMeter> meter_;
  Type in_use_ = kFloat32;
  std::vector<cpu::Peaks> seen_;
};

/// The processor's name, and how many cores this process may use.
std::string describe_hardware();

}  // namespace baton::bench
