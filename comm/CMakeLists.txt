find_package(Boost 1.74 REQUIRED)

baton_library(baton_comm
  SOURCES byte_ring.cpp control_socket.cpp engine_worker_queue.cpp ipc_signal.cpp local_socket.cpp
          shared_memory.cpp step_codec.cpp wire.cpp
  PUBLIC baton_common
  PRIVATE Boost::headers)

pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)
baton_library(baton_peer_channel
  SOURCES peer_channel.cpp peer_session.cpp zmq_stream.cpp
  PUBLIC baton_common
  PRIVATE PkgConfig::ZMQ)

baton_library(baton_collectives
  SOURCES gpu_collectives.cpp shm_collectives.cpp spread_collectives.cpp
  PUBLIC baton_kernels)
