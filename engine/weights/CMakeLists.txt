baton_library(baton_weight_control SOURCES kept_checkpoint.cpp rules.cpp seat_group.cpp weight_control.cpp
              PUBLIC baton_engine PRIVATE baton_checkpoint baton_worker)
