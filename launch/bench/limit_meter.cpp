#include "launch/bench/limit_meter.h"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <fstream>
#include <map>

#include "common/host.h"
#include "launch/bench/figures.h"

namespace baton::bench {

LimitMeter::LimitMeter(const Options& options, const Footprint& server, bool quantized) {
  if (options.bandwidth) given_ = Rates{*options.bandwidth * 1e9, *options.peak * 1e9};
  if (given_ || !server.device.starts_with("cpu ")) return;
  const std::string path = server.device.substr(4);
  const cpu::DotLoops loops = cpu::dot_loops(path);
  if (loops.float32.run == nullptr) return;
  if (server.dtype == "bfloat16" && loops.bfloat16.run != nullptr) in_use_ = kBFloat16;
  if (quantized) in_use_ = kInt8;
  seen_.push_back(meter_.emplace(path, server.threads, server.cores).measure());
}

std::optional<Rates> LimitMeter::since_last() {
  if (!meter_) return given_;
  const cpu::Peaks before = seen_.back(), after = seen_.emplace_back(meter_->measure());
  return Rates{(before.bandwidth + after.bandwidth) / 2, (before.*in_use_.peak + after.*in_use_.peak) / 2};
}

Json LimitMeter::to_json() const {
  if (given_) {
    const Json peaks = Json::Object{{"given", Json::Object{{"operations", given_->peak}}}};
    return Json::Object{{"bandwidth", given_->bandwidth}, {"peaks", peaks}, {"peak_in_use", "given"}};
  }
  if (!meter_) return {};
  const auto median = [this](double cpu::Peaks::* figure) {
    std::vector<double> values;
    values.reserve(seen_.size());
    for (const cpu::Peaks& peaks : seen_) values.push_back(peaks.*figure);
    return percentile(values, 0.5);
  };
  Json peaks;
  for (const Type& type : {kFloat32, kBFloat16, kInt8}) {
    const cpu::DotLoop& loop = meter_->loops().*type.loop;
    if (loop.run != nullptr)
      peaks.set(type.name,
                Json::Object{{"operations", median(type.peak)}, {"instruction", loop.instruction}});
  }
  return Json::Object{
      {"bandwidth", median(&cpu::Peaks::bandwidth)}, {"peaks", peaks}, {"peak_in_use", in_use_.name}};
}

std::string describe_hardware() {
  std::map<std::string, std::string> first_cpu;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    if (const size_t colon = line.find(": "); colon != std::string::npos)
      first_cpu[line.substr(0, line.find_first_of("\t:"))] = line.substr(colon + 2);
  }
  utsname system{};
  ::uname(&system);
  std::string name = first_cpu.contains("model name") ? first_cpu["model name"] : system.machine;
  // A virtual machine often gives no more of a name than the maker's.
  if (first_cpu.contains("cpu family"))
    name += fmt::format(" (family {}, model {})", first_cpu["cpu family"], first_cpu["model"]);
  return fmt::format("{} cores of {}", Host().usable_cores(), name);
}

}  // namespace baton::bench
