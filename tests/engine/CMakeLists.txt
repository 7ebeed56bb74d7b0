baton_library(baton_test_engine SOURCES scripted_executor.cpp PUBLIC baton_common)

baton_test(engine_test
  SOURCES embedding_test.cpp engine_pair_test.cpp engine_test.cpp metrics_test.cpp reply_test.cpp request_check_test.cpp
          scripted_engine.cpp
  LINK baton_chat baton_engine baton_recovery baton_test_engine)
