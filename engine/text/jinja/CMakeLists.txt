pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

baton_library(baton_chat
  SOURCES
    ../chat_messages.cpp ../chat_template.cpp ../output/json_scanner.cpp
    # Values
    access.cpp arithmetic.cpp budget.cpp comparison.cpp dict.cpp format.cpp format_field.cpp iteration.cpp
    json.cpp numbers.cpp repr.cpp unicode.cpp value.cpp
    # What is built in
    builtin.cpp filters.cpp filters_html.cpp filters_sequence.cpp filters_text.cpp globals.cpp methods.cpp
    methods_search.cpp methods_string.cpp tests.cpp urlize.cpp word_wrap.cpp
    # Parsing and running
    evaluator.cpp expression_parser.cpp lexer.cpp loop.cpp macro.cpp parser.cpp scopes.cpp statements.cpp
    template.cpp
  PUBLIC baton_common
  PRIVATE PkgConfig::UTF8PROC)
