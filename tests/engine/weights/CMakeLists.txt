baton_test(weights_test SOURCES rules_test.cpp weight_control_test.cpp
           LINK baton_chat baton_executor baton_recovery baton_test_engine baton_weight_control)
