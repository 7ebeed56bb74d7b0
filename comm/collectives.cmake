baton_library(baton_collectives SOURCES gpu_collectives.cpp shm_collectives.cpp spread_collectives.cpp
              PUBLIC baton_kernels)
