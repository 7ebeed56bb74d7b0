baton_library(baton_test_ranks SOURCES ranks.cpp PUBLIC baton_worker)
target_compile_options(baton_test_ranks PRIVATE -O0)

baton_test(worker_test SOURCES loading_test.cpp logit_edits_test.cpp model_runner_test.cpp model_spec_test.cpp
                               pool_transfers_test.cpp prefill_chunk_test.cpp
           LINK baton_test_ranks)
