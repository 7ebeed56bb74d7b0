pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
find_library(SENTENCEPIECE sentencepiece REQUIRED)  # pkg-config would add the trainer

baton_library(baton_text
  SOURCES detokenizer.cpp stop_strings.cpp text_stream.cpp tokenizer.cpp utf8_assembler.cpp
          tokenizer/added_tokens.cpp tokenizer/bpe.cpp tokenizer/byte_alphabet.cpp tokenizer/components.cpp
          tokenizer/decoder.cpp tokenizer/normalizer.cpp tokenizer/parts.cpp tokenizer/pattern.cpp
          tokenizer/pre_tokenizer.cpp tokenizer/regex_dialect.cpp tokenizer/sentencepiece_config.cpp
          tokenizer/sentencepiece_model.cpp tokenizer/tokenizer_config.cpp
          tokenizer/tokenizer_json.cpp tokenizer/unicode.cpp tokenizer/vocabulary.cpp
  PUBLIC baton_common
  PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC ${SENTENCEPIECE})

baton_library(baton_output
  SOURCES output/call_parser.cpp output/output_parser.cpp output/reasoning_parser.cpp output/syntax.cpp
          output/tool_prompt.cpp
  PUBLIC baton_chat baton_text)
