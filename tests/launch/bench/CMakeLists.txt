baton_test(bench_test SOURCES bench_test.cpp LINK baton_bench baton_command_line)
