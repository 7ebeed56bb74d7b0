// The CPU as a device.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/device.h"

namespace baton::cpu {

struct Path;

/// The CPUs that each thread keeps to, or nothing.
using Seats = std::span<const std::vector<int>>;

/// The paths that this machine can run, best first.
std::vector<const Path*> available_paths();

/// Runs `path` on `threads` threads, the caller among them. No result depends on their number.
std::unique_ptr<Device> make_device(const Path& path, int threads, Seats seats = {});

/// The device for the first of `paths`, from the one named `first` on (if a name is given), that agrees with
/// the reference. Warns of each that does not. Throws InputError if none is left.
std::unique_ptr<Device> make_checked_device(std::span<const Path* const> paths, std::string_view first,
                                            int threads, Seats seats = {});

}  // namespace baton::cpu
