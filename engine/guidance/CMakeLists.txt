if(BATON_STRUCTURED_OUTPUT)
  include(${PROJECT_SOURCE_DIR}/cmake/xgrammar.cmake)
  set(backend xgrammar_backend.cpp xgrammar_codec.cpp regex.cpp schema.cpp schema_logic.cpp)
  set(backend_library xgrammar)
else()
  set(backend no_backend.cpp)
endif()

baton_library(baton_guidance
  SOURCES ${backend} compiler_process.cpp guide.cpp guide_maker.cpp mask_threads.cpp masker.cpp
  PUBLIC baton_scheduler baton_text
  PRIVATE baton_comm baton_metrics ${backend_library} Threads::Threads)

# Compiled with the tests too, and linked nowhere, so that a build without xgrammar cannot break unseen.
if(BATON_STRUCTURED_OUTPUT AND BATON_TESTS)
  baton_library(baton_no_guidance SOURCES no_backend.cpp PRIVATE baton_text)
endif()
