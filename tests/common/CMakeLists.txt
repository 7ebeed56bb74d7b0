baton_test(common_test
  SOURCES cluster_key_test.cpp config_test.cpp futex_test.cpp host_test.cpp json_test.cpp log_test.cpp
          placement_test.cpp
  LINK baton_common)
