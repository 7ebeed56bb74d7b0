baton_test(recovery_test SOURCES replaceable_executor_test.cpp simulation_test.cpp troubled_engine.cpp
           LINK baton_recovery baton_test_scheduler)
