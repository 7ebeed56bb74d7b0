# libbaton.so, which exports what include/baton declares and nothing else.
add_library(baton_shared SHARED
  active_requests.cpp engine_order.cpp engine_request.cpp executor.cpp gpt_manager.cpp host_tensor.cpp
  llm.cpp llm_batch.cpp local_engine.cpp lockstep.cpp mailbox.cpp manager_loop.cpp named_tensors.cpp outputs.cpp
  ranks.cpp statistics.cpp step_feed.cpp threads.cpp)
add_library(baton::baton ALIAS baton_shared)
target_include_directories(baton_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(baton_shared INTERFACE cxx_std_20)
target_link_libraries(baton_shared PRIVATE baton_command_line baton_engine baton_http baton_job baton_startup baton_weight_control)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# nodelete: a start that was given up may still be returning from a call that cannot be cancelled.
target_link_options(baton_shared PRIVATE LINKER:--exclude-libs,ALL LINKER:--version-script=${exports} LINKER:-z,nodelete)
if(NOT BATON_SANITIZE)  # clang leaves a sanitizer's runtime to the program
  target_link_options(baton_shared PRIVATE LINKER:--no-undefined)
endif()
# The CUDA plugin is found through the run path.
set_target_properties(baton_shared PROPERTIES
  OUTPUT_NAME baton EXPORT_NAME baton SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_RPATH "$ORIGIN" INSTALL_RPATH "$ORIGIN;$ORIGIN/baton")
add_dependencies(baton_shared baton)
