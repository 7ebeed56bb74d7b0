baton_library(baton_batch SOURCES batch.cpp input.cpp output.cpp sender.cpp PUBLIC baton_client)
