baton_library(baton_speculation SOURCES draft_lengths.cpp network_drafter.cpp ngram_drafter.cpp ngram_index.cpp
                                        speculator.cpp step_costs.cpp
              PUBLIC baton_metrics baton_scheduler)
