baton_library(baton_worker_process
  SOURCES distant_line.cpp local_line.cpp worker.cpp worker_main.cpp
  PUBLIC baton_comm baton_collectives baton_peer_channel)
