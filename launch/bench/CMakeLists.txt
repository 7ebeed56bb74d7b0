baton_library(baton_bench_options SOURCES options.cpp workload.cpp PUBLIC baton_common)

baton_library(baton_bench
  SOURCES bench.cpp client.cpp figures.cpp limit_meter.cpp limits.cpp own_server.cpp profile.cpp report.cpp table.cpp
  PUBLIC baton_bench_options baton_client baton_worker)
