baton_library(baton_recovery SOURCES patience.cpp recovery.cpp replaceable_executor.cpp suspects.cpp
              PUBLIC baton_metrics baton_scheduler)
