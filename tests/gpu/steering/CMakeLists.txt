baton_gpu_test(gpu_steering_test SOURCES ../../engine/steering/real_workers_test.cpp
               LINK baton_executor baton_served_model baton_test_client)
target_compile_definitions(gpu_steering_test PRIVATE BATON_TEST_DEVICE="cuda" BATON_TEST_PROGRAM="../../baton")
add_dependencies(gpu_steering_test baton)
