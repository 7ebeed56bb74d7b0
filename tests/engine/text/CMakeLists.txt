baton_test(text_test SOURCES text_stream_test.cpp tokenizer_reference_test.cpp tokenizer_test.cpp LINK baton_text)
baton_test(sentencepiece_test SOURCES sentencepiece_test.cpp LINK baton_text)
baton_test(output_test SOURCES output_test.cpp LINK baton_output)
baton_test(served_model_test SOURCES pooling_choice_test.cpp served_model_test.cpp LINK baton_served_model)
