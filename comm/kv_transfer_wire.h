// The structs of kv_transfer.h as bytes.
#pragma once

#include "comm/kv_transfer.h"
#include "comm/wire.h"

namespace baton {

BATON_WIRE_FIELDS(LeaseId, epoch, number)
BATON_WIRE_FIELDS(HeadRange, begin, end)
BATON_WIRE_FIELDS(CacheLayerShape, dtype, heads, head_dim, window, head_bytes)
BATON_WIRE_FIELDS(RankEndpoint, port, heads, protocols, host)
BATON_WIRE_FIELDS(PoolDescription, epoch, block_size, layout, layers, ranks)
BATON_WIRE_FIELDS(LeaseGrant, lease, first_block, blocks)
BATON_WIRE_FIELDS(ExportStart, lease, host, receiver)
BATON_WIRE_FIELDS(KvSend, lease, first_block, blocks, last)
BATON_WIRE_FIELDS(TransferOrders, closed, granted, cancelled, started, sends)
BATON_WIRE_FIELDS(TransferReport, lease, sent, rank, bytes, error)

}  // namespace baton
