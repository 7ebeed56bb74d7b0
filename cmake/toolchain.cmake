# Compiler and linker settings shared by every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# nvcc has flags of its own; see cuda.cmake.
function(add_cxx_options)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${ARGN}>")
endfunction()

# -ffp-contract=off: a multiply and an add are fused only where the source says so.
add_cxx_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-semantic-interposition)
if(BATON_WERROR)
  add_cxx_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # g++ 12 reports overlaps that cannot happen inside std::string's operator+ (GCC bug 105651).
  add_cxx_options(-Wno-restrict)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # char is then what it is on x86-64. The notes are of calling conventions that changed before g++ 11.
  add_cxx_options(-fsigned-char -Wno-psabi)
endif()
if(BATON_SANITIZE)
  add_cxx_options(-fsanitize=${BATON_SANITIZE} -fno-sanitize-recover=all -O1 -g1 -fno-var-tracking)
  add_link_options(-fsanitize=${BATON_SANITIZE})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold BATON_HAS_MOLD)
if(BATON_HAS_MOLD)
  add_link_options(-fuse-ld=mold)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
