baton_library(baton_test_engine SOURCES scripted_executor.cpp PUBLIC baton_common)
baton_library(baton_test_client SOURCES scripted_engine.cpp
              PUBLIC baton_chat baton_engine baton_recovery baton_test_engine baton_test_support GTest::gtest)
target_compile_options(baton_test_client PRIVATE -O0)

baton_test(engine_test
  SOURCES embedding_test.cpp engine_pair_test.cpp engine_test.cpp metrics_test.cpp reply_test.cpp request_check_test.cpp
  LINK baton_test_client)
