baton_test(library_test SOURCES executor_test.cpp gpt_manager_test.cpp LINK baton::baton)
baton_test(mailbox_test SOURCES mailbox_test.cpp ${PROJECT_SOURCE_DIR}/launch/library/mailbox.cpp
           LINK baton::baton baton_common)

# For tests/e2e/test_library.py.
add_executable(library_host host.cpp)
target_compile_options(library_host PRIVATE -O0)
target_link_libraries(library_host PRIVATE baton::baton baton_common)
set_target_properties(library_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
if(TARGET baton_mpi)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3 REQUIRED COMPONENTS CXX)
  target_compile_definitions(library_host PRIVATE BATON_HAS_MPI)
  target_link_libraries(library_host PRIVATE MPI::MPI_CXX)
endif()

# That test builds the examples against an install. Here they only get commands for the linters.
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/launch/examples/cpp/*.cpp)
add_library(library_examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_link_libraries(library_examples PRIVATE baton::baton)
