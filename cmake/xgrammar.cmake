# The target `xgrammar`, compiled from its source package: no distribution has it, and its wheels hold no library.
set(BATON_XGRAMMAR_ARCHIVE "" CACHE FILEPATH "xgrammar's source package, for a build that cannot download it")

set(pin ${CMAKE_CURRENT_LIST_DIR}/xgrammar-requirements.txt)
file(READ ${pin} line)
string(REGEX MATCH "==([0-9.]+) --hash=sha256:([0-9a-f]+)" line "${line}")
set(name xgrammar-${CMAKE_MATCH_1})
set(pinned_hash ${CMAKE_MATCH_2})
set(folder ${PROJECT_BINARY_DIR}/xgrammar)
set(source ${folder}/${name})

function(fetch_xgrammar archive)
  # A wheel's isolated build hides pip behind PYTHONPATH.
  foreach(pip "python3;-m;pip" pip3 pip)
    if(NOT EXISTS ${archive} AND NOT BATON_XGRAMMAR_ARCHIVE)
      execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE
                              ${pip} download --quiet --disable-pip-version-check --no-deps --no-binary xgrammar
                              --require-hashes -r ${pin} -d ${folder}
                      TIMEOUT 600 ERROR_VARIABLE errors)
      string(APPEND failures "${errors}")
    endif()
  endforeach()
  if(NOT EXISTS ${archive})
    message(FATAL_ERROR "${failures}Cannot get ${archive}, which structured output needs. Install pip (python3-pip), "
                        "give the file as -DBATON_XGRAMMAR_ARCHIVE=FILE, or go without: -DBATON_STRUCTURED_OUTPUT=OFF.")
  endif()
  file(SHA256 ${archive} hash)
  if(NOT hash STREQUAL pinned_hash)
    message(FATAL_ERROR "${archive} is not the package that ${pin} names")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder}
       PATTERNS ${name}/cpp ${name}/include ${name}/3rdparty/picojson ${name}/3rdparty/dlpack/include ${name}/LICENSE)
  file(TOUCH ${source}/unpacked)
endfunction()

if(NOT EXISTS ${source}/unpacked AND BATON_XGRAMMAR_ARCHIVE)
  fetch_xgrammar(${BATON_XGRAMMAR_ARCHIVE})
elseif(NOT EXISTS ${source}/unpacked)
  fetch_xgrammar(${folder}/${name}.tar.gz)
endif()

# Three places where its JSON grammars admit text that is not JSON, or that breaks the schema.
file(READ ${source}/cpp/json_schema_converter.cc converter)
function(mend old new)
  string(FIND "${converter}" "${old}" found)
  if(found EQUAL -1)
    message(FATAL_ERROR "${name} no longer has: ${old}")
  endif()
  string(REPLACE "${old}" "${new}" converter "${converter}")
  set(converter "${converter}" PARENT_SCOPE)
endfunction()
# A string of limited length could hold raw control characters.
mend([[AddCharacterClass({{'"', '"'}, {'\\', '\\'}, {'\r', '\r'}, {'\n', '\n'}}, true)]]
     [[AddCharacterClass({{0, 0x1f}, {'"', '"'}, {'\\', '\\'}}, true)]])
# An additional key could repeat a named one by way of an escape.
mend([[choices.push_back(Sequence({ByteString("\\"), RuleRef(kBasicEscape), RuleRef(kBasicStringSub)}));]] "")
# A pattern was first unrolled, which takes seconds, and on any doubt expanded with no regard for quotes.
mend([[bool can_use_fsm = !force_cfg_expansion;]]
     [[if (json_string) return builder_.AddRegex(regex, json_string);
  bool can_use_fsm = !force_cfg_expansion;]])
function(write_if_changed name text)
  file(WRITE ${folder}/${name}.new "${text}")
  file(COPY_FILE ${folder}/${name}.new ${folder}/${name} ONLY_IF_DIFFERENT)
endfunction()
write_if_changed(mended_converter.cc "${converter}")

# Only what walks the vocabulary is worth optimising. It comes first, so that the linker takes its copies of the
# templates that all share. The rest is one unit, but for a file whose names clash.
set(hot earley_parser.cc grammar_matcher.cc grammar_compiler.cc compiled_grammar.cc tokenizer_info.cc)
set(apart converter_ext/minimax_m3.cc)
file(GLOB cold RELATIVE ${source}/cpp ${source}/cpp/*.cc ${source}/cpp/converter_ext/*.cc ${source}/cpp/support/*.cc)
list(REMOVE_ITEM cold ${hot} ${apart} json_schema_converter.cc)
list(JOIN cold "\"\n#include \"" cold)
write_if_changed(cold.cc "#include \"mended_converter.cc\"\n#include \"${cold}\"\n")
list(TRANSFORM hot PREPEND ${source}/cpp/)
add_library(xgrammar STATIC ${hot} ${folder}/cold.cc ${source}/cpp/${apart})
set_source_files_properties(${folder}/cold.cc ${source}/cpp/${apart} PROPERTIES COMPILE_OPTIONS -O0)
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(xgrammar PRIVATE -w)
target_compile_definitions(xgrammar PUBLIC XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0
                                           XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(xgrammar SYSTEM PUBLIC ${source}/include ${source}/cpp ${source}/3rdparty/picojson
                                                  ${source}/3rdparty/dlpack/include)
