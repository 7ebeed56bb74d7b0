pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET libibverbs)

baton_library(baton_transfer
  SOURCES cache_messager.cpp exporter.cpp extents.cpp handshake.cpp importer.cpp inbound_link.cpp
          ipc_comm_manager.cpp layer_signal.cpp leases.cpp link.cpp outbound_link.cpp reshard.cpp shipment.cpp
          sockets.cpp tcp_comm_manager.cpp
          rdma_choice.cpp rdma_comm_manager.cpp rdma_memory.cpp rdma_nic.cpp rdma_queue_pair.cpp
          rdma_receiver.cpp rdma_sender.cpp rdma_writes.cpp
  PUBLIC baton_comm baton_kernels
  PRIVATE PkgConfig::IBVERBS)
