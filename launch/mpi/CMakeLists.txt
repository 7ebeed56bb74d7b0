baton_library(baton_job
  SOURCES file_digests.cpp job.cpp job_plan.cpp joining.cpp launcher.cpp rank.cpp
  PUBLIC baton_executor baton_served_model
  PRIVATE baton_command_line baton_worker baton_worker_process)
target_include_directories(baton_job PRIVATE ${xxhash_INCLUDE_DIRS})  # used as a header alone

set(MPI_CXX_SKIP_MPICXX ON)
if(BATON_MPI STREQUAL "REQUIRED")
  find_package(MPI 3 REQUIRED COMPONENTS CXX)
elseif(BATON_MPI)
  find_package(MPI 3 QUIET COMPONENTS CXX)
endif()
if(BATON_MPI AND MPI_CXX_FOUND)
  add_library(baton_mpi MODULE plugin.cpp)
  target_include_directories(baton_mpi PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(baton_mpi PRIVATE MPI::MPI_CXX)
  set_target_properties(baton_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
elseif(BATON_MPI)
  message(STATUS "MPI was not found, so this build cannot run under mpirun")
endif()
