baton_library(baton_scheduler SOURCES admission.cpp batching.cpp beams.cpp capacity.cpp roster.cpp runs.cpp
                                      scheduler.cpp transfers.cpp
              PUBLIC baton_cache_manager)
