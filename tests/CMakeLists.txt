find_package(GTest REQUIRED)
include(GoogleTest)

baton_library(baton_test_support SOURCES support/paths.cpp PUBLIC baton_common)
target_compile_definitions(baton_test_support PRIVATE BATON_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                      BATON_BINARY_DIR="${PROJECT_BINARY_DIR}")

add_custom_target(gpu_programs)  # all that tests/gpu-check runs

# Each folder of tests describes itself.
file(GLOB_RECURSE lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
list(REMOVE_ITEM lists ${CMAKE_CURRENT_LIST_FILE})
if(BATON_KERNELS_ONLY)
  set(lists ${CMAKE_CURRENT_SOURCE_DIR}/kernels/CMakeLists.txt)
endif()
foreach(list ${lists})
  get_filename_component(folder ${list} DIRECTORY)
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${folder})
  if(TARGET baton_cuda OR NOT name MATCHES "^(simulator|gpu)")  # those need the CUDA toolkit
    add_subdirectory(${folder})
  endif()
endforeach()
