// Which format a rank holds each matrix of a quantised checkpoint in, and where its parts' weights go.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "worker/loader/quantized/columns.h"
#include "worker/loader/state_dict.h"
#include "worker/parameters.h"

namespace baton {

/// Gives every matrix the format that its tensors allow, which is the same for any share of their rows. Call
/// it before the parameters are counted or allocated. Returns a warning for each kind of loss of memory or of
/// bits.
std::vector<std::string> adopt_formats(Parameters& parameters, const StateDict& state);

/// The places of all parameters in grouped matrices.
class GroupedPlaces {
 public:
  struct Place {
    CodedPart part;
    const Columns* columns;
    Range section;
  };

  /// Throws InputError if a tensor does not fit the format that its matrix was given.
  GroupedPlaces(const Parameters& parameters, const StateDict& state);

  const Place& of(const Parameter& parameter) const { return places_.at(&parameter); }
  /// Once the parameters are allocated.
  void upload_orders(Device& device) const;

 private:
  std::map<const PackedMatrix*, Columns> columns_;
  std::map<const Parameter*, Place> places_;
};

}  // namespace baton
