baton_test(steering_test SOURCES controls_test.cpp real_workers_test.cpp workload_test.cpp
           LINK baton_executor baton_served_model baton_test_client)
target_compile_definitions(steering_test PRIVATE BATON_TEST_DEVICE="cpu" BATON_TEST_PROGRAM="../baton")
add_dependencies(steering_test baton)
