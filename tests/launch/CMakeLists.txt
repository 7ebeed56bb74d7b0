baton_test(launch_test SOURCES command_line_test.cpp foreign_use_test.cpp replica_plan_test.cpp
                       LINK baton_command_line)
baton_test(router_test SOURCES journal_test.cpp placement_test.cpp router_formats_test.cpp LINK baton_router)
