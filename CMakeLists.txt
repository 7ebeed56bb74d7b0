cmake_minimum_required(VERSION 3.22)

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

project(baton VERSION 0.1.0 LANGUAGES CXX)

option(BATON_TESTS "Build the tests and benchmarks" OFF)
option(BATON_KERNELS_ONLY "Build only common/ and kernels/, which need few libraries" OFF)
option(BATON_WERROR "Treat warnings as errors" OFF)
set(BATON_CUDA ON CACHE STRING "The CUDA plugin: ON builds it if the toolkit is found; or OFF, or REQUIRED")
set(BATON_MPI ON CACHE STRING "The MPI plugin: ON builds it if MPI is found; or OFF, or REQUIRED")
set(BATON_PYTHON ON CACHE STRING "The Python package: ON builds it if pybind11 is found; or OFF, or REQUIRED")
set(BATON_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined")

include(cmake/toolchain.cmake)
include(cmake/targets.cmake)

# Lowest layer first: a folder may use only those before it.
set(layers common kernels comm cache_manager worker engine launch)
if(BATON_KERNELS_ONLY)
  set(layers common kernels)
  set(BATON_CUDA OFF)
endif()
foreach(folder ${layers})
  add_subdirectory(${folder})
endforeach()
include(cmake/cuda.cmake)
if(NOT BATON_KERNELS_ONLY)
  include(cmake/install.cmake)
  add_subdirectory(engine/python)
endif()

if(BATON_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
