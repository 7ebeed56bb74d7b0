baton_library(baton_kernels
  SOURCES device.cpp gpu.cpp host_copier.cpp host_device.cpp host_routes.cpp open_device.cpp plugin.cpp
          quantized.cpp seeded_codes.cpp self_check.cpp workbench.cpp
          reference/experts.cpp reference/layers.cpp reference/sample.cpp
          cpu/cpu_device.cpp cpu/logit_row.cpp cpu/path_choice.cpp cpu/sampler.cpp cpu/thread_pool.cpp
          cpu/weight_stream.cpp cpu/attention/paged_attention.cpp cpu/dense/dense_products.cpp
          cpu/dense/dense_weights.cpp cpu/experts/expert_products.cpp cpu/grouped/grouped_products.cpp
          cpu/integer/integer_products.cpp cpu/peaks/dot_loops.cpp cpu/peaks/machine_meter.cpp
  PUBLIC baton_common
  PRIVATE ${CMAKE_DL_LIBS})

include(cpu/kernels.cmake)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_property(SOURCE quantized.cpp host_routes.cpp cpu/logit_row.cpp APPEND PROPERTY COMPILE_OPTIONS -ftree-vectorize)
endif()
