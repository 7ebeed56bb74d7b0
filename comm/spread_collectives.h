// Collectives between CPU ranks on any number of hosts: shared memory within each, and a ProcessGroup between
// them.
#pragma once

#include <chrono>
#include <memory>
#include <span>

#include "comm/collectives.h"
#include "comm/process_group.h"

namespace baton {

/// The size of the region that the `ranks` ranks of one host need to exchange tensors of up to
/// `tensor_bytes`.
size_t spread_collectives_bytes(int ranks, size_t tensor_bytes);

/// `hosts` has a number for each rank, equal where they share a host. Those pass their mappings of one
/// region, as for make_shm_collectives. The first rank of each host also passes `firsts`, the group of those
/// ranks in their order, which must outlive the result. It is not needed on one host.
std::unique_ptr<Collectives> make_spread_collectives(std::span<std::byte> region, int rank,
                                                     std::span<const int> hosts, ProcessGroup* firsts,
                                                     std::chrono::milliseconds timeout);

}  // namespace baton
