baton_test(job_test SOURCES job_plan_test.cpp LINK baton_job baton_command_line)
