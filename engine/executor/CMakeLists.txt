baton_library(baton_executor
  SOURCES child_process.cpp device_choice.cpp launched_ranks.cpp process_executor.cpp rank_plan.cpp stall_watch.cpp
          supervisor.cpp weight_round.cpp
  PUBLIC baton_comm
  PRIVATE baton_collectives baton_worker baton_worker_process)
