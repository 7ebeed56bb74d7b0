baton_library(kernel_test_support SOURCES cached_sequences.cpp devices.cpp PUBLIC baton_kernels GTest::gmock)
target_compile_options(kernel_test_support PRIVATE -O0)

# The suite that every device must pass. tests/gpu/kernels links it too.
add_library(kernel_suite OBJECT attention_test.cpp device_test.cpp experts_test.cpp grouped_test.cpp matmul_test.cpp quantized_test.cpp
            rows_test.cpp sample_test.cpp)
target_compile_options(kernel_suite PRIVATE -O0)
target_link_libraries(kernel_suite PUBLIC kernel_test_support baton_test_support)

baton_library(baton_modelled_paths SOURCES modelled_paths.cpp PUBLIC baton_kernels)
baton_cpu_kernels(baton_modelled_paths model VECTOR "Scalar<true,32,false>" HEADER scalar.h BYTES Portable
                  FAMILIES dense attention rows grouped OPTIONS -O1)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  baton_cpu_kernels(baton_modelled_paths bf16_model VECTOR "Scalar<true,32,true>" HEADER scalar.h
                    FAMILIES dense attention OPTIONS -O1)
  baton_cpu_kernels(baton_modelled_paths amx_model VECTOR "Scalar<true,32,true>" HEADER scalar.h
                    TILES TileModel TILES_HEADER tests/kernels/tile_model.h BYTES Portable
                    FAMILIES dense attention OPTIONS -O1)
endif()

baton_test(kernels_test SOURCES cpu_devices.cpp cpu_test.cpp dense_test.cpp dot_loops_test.cpp host_copier_test.cpp
           self_check_test.cpp thread_pool_test.cpp
           LINK kernel_suite baton_modelled_paths)
