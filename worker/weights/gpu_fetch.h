// Reads the tensors that a trainer offers by CUDA IPC.
#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "comm/weight_orders.h"
#include "kernels/device.h"

namespace baton {

/// Copies the pieces into `file`, beside the device's own work. Every handle is closed when it returns, so
/// the trainer may then free its memory. Throws InputError, naming the tensor, for one that is out of reach.
void fetch_from_gpu(Device& device, std::vector<GpuPiece> pieces, const std::filesystem::path& file,
                    const std::function<void()>& progress);

}  // namespace baton
