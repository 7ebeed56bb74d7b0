// Where a step's time goes, for --profile-steps.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kernels/device.h"

namespace baton {

class Parameters;
struct StepRequest;

/// Cuts a rank's time into named parts, with no gaps but its own logging. After each step it logs this prefix
/// and {"rows": R, "sequences": S, "parts": {NAME: [nanoseconds, bytes read, arithmetic operations]}}.
/// On a device that works on its own, it waits for each operation.
class StepProfile {
 public:
  static constexpr std::string_view kLogPrefix = "step profile ";
  static constexpr std::string_view kBetweenSteps = "between steps";

  /// The parameters have been filled.
  explicit StepProfile(const Parameters& parameters);

  /// `step` must live until end_step.
  void begin_step(const StepRequest& step);
  void end_step();

  /// Each of these gives the time since the last call to one part.
  void prepared() { lap("host"); }
  void exchanged() { lap_device("exchange"); }
  void ran(const Matmul& op);
  void ran(const Attention& op);
  void ran(const RouteTokens& op);
  void ran(const ExpertMatmul& op);
  void ran(const CombineExperts&) { lap_device("combine experts"); }
  void ran(const AddRmsNorm&) { lap_device("norm"); }
  void ran(const AddLayerNorm&) { lap_device("norm"); }
  void ran(const Gelu&) { lap_device("gelu"); }
  void ran(const RopeAndStore&) { lap_device("rotate and store"); }
  void ran(const Sample&) { lap_device("sampling"); }
  void ran(const auto&) { lap_device("embed and copy"); }

 private:
  struct Work {
    int64_t bytes = 0, operations = 0;
  };
  struct Part {
    std::string_view name;
    std::chrono::nanoseconds time{};
    Work work;
  };
  struct Product {
    std::string name;
    int64_t bytes = 0;
  };

  Work& lap(std::string_view name);
  Work& lap_device(std::string_view name);

  Device& device_;
  Buffer nothing_;                                          // what a wait for the device downloads
  std::unordered_map<const std::byte*, Product> products_;  // by their weights
  const StepRequest* step_ = nullptr;
  std::vector<Part> parts_;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace baton
