baton_library(baton_metrics SOURCES engine_metrics.cpp monitor.cpp registry.cpp request_report.cpp PUBLIC baton_scheduler)
