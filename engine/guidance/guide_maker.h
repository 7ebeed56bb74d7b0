// Turns what a request asks of its output's form into a Guide.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/guidance/constraint.h"

namespace baton {

class Guide;
struct OutputFormConfig;
struct ServedModel;

/// Any number of threads may call it.
class GuideMaker {
 public:
  /// Grammars are compiled by `program`, in processes of their own. If it is empty they are compiled in this
  /// process, where no limit of time or memory holds. `model` must outlive this.
  GuideMaker(const OutputFormConfig& config, const ServedModel& model, std::string program);
  ~GuideMaker();

  /// Null when neither restricts anything. Waits for the grammar to compile, unless it is cached. Throws
  /// InputError naming Constraint::field and the cause.
  std::shared_ptr<const Guide> make(const std::optional<Constraint>& constraint,
                                    const std::optional<ReasoningBlock>& reasoning);

  /// Prometheus text.
  std::string metrics() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace baton
