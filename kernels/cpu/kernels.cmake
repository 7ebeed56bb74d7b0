# baton_cpu_kernels(TARGET ISA VECTOR type HEADER file [FEATURES list] FAMILIES folder... [OPTIONS flag...]
#                   [TILES type TILES_HEADER path] [BYTES name]):
# compiles kernels.cpp of each family once more, over that vector type and tile type, into the namespace ISA.
# With BYTES it compiles the family `integer` too, over the type <name>Bytes of integer/bytes_<name>.h.
function(baton_cpu_kernels target isa)
  cmake_parse_arguments(ARG "" "VECTOR;HEADER;FEATURES;TILES;TILES_HEADER;BYTES" "FAMILIES;OPTIONS" ${ARGN})
  list(TRANSFORM ARG_FAMILIES REPLACE ".+" "${PROJECT_SOURCE_DIR}/kernels/cpu/\\0/kernels.cpp")
  add_library(kernels_${isa} OBJECT ${ARG_FAMILIES})
  target_include_directories(kernels_${isa} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(kernels_${isa} PRIVATE BATON_ISA=${isa} "BATON_VECTOR=${ARG_VECTOR}"
                                                    BATON_VECTOR_HEADER="kernels/cpu/simd/${ARG_HEADER}")
  if(ARG_FEATURES)
    target_compile_definitions(kernels_${isa} PRIVATE BATON_FEATURES="${ARG_FEATURES}")
  endif()
  if(ARG_TILES)
    target_compile_definitions(kernels_${isa} PRIVATE BATON_TILES=${ARG_TILES}
                                                      BATON_TILES_HEADER="${ARG_TILES_HEADER}")
  endif()
  if(ARG_BYTES)
    string(TOLOWER ${ARG_BYTES} bytes)
    target_compile_definitions(kernels_${isa} PRIVATE BATON_BYTES=${ARG_BYTES}Bytes
                                                      BATON_BYTES_HEADER="kernels/cpu/integer/bytes_${bytes}.h")
    target_sources(kernels_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/kernels/cpu/integer/kernels.cpp)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # Unless this is spelt out, g++ at -O2 leaves loops of unknown length scalar.
    target_compile_options(kernels_${isa} PRIVATE -ftree-vectorize)
    if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND ARG_HEADER STREQUAL "scalar.h")
      # In an unrolled loop, g++ 12 gives two live arrays one stack slot, which spoils the portable 5-bit product.
      target_compile_options(kernels_${isa} PRIVATE -fstack-reuse=none)
    endif()
    if(ARG_FEATURES MATCHES "avx512")
      # g++ 12 warns of the undefined vectors in its own AVX-512 header (GCC bug 105593).
      target_compile_options(kernels_${isa} PRIVATE -Wno-uninitialized -Wno-maybe-uninitialized)
    endif()
  endif()
  target_compile_options(kernels_${isa} PRIVATE ${ARG_OPTIONS})
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # That pass works out each row's address from the one before, at an instruction each in the innermost loops.
  set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cpu/dense/kernels.cpp
                              ${PROJECT_SOURCE_DIR}/kernels/cpu/attention/kernels.cpp
                              PROPERTIES COMPILE_OPTIONS -fno-tree-slsr)
endif()

baton_cpu_kernels(baton_kernels portable VECTOR Portable HEADER scalar.h BYTES Portable FAMILIES dense attention rows grouped)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 avx2,fma,f16c,prfchw)  # Haswell lacks the last, and takes it for a no-op
  set(avx512 ${avx2},avx512f,avx512bw,avx512dq,avx512vl)
  baton_cpu_kernels(baton_kernels avx2 VECTOR Avx2 HEADER avx2.h FEATURES ${avx2} BYTES Avx2
                    FAMILIES dense attention rows grouped)
  baton_cpu_kernels(baton_kernels avx512 VECTOR Avx512<false> HEADER avx512.h FEATURES ${avx512}
                    FAMILIES dense attention rows grouped)
  baton_cpu_kernels(baton_kernels avx512_vnni VECTOR Avx512<false> HEADER avx512.h FEATURES ${avx512},avx512vnni
                    BYTES Vnni)
  baton_cpu_kernels(baton_kernels avx512_bf16 VECTOR Avx512<true> HEADER avx512.h FEATURES ${avx512},avx512bf16
                    FAMILIES dense attention)
  baton_cpu_kernels(baton_kernels amx VECTOR Avx512<true> HEADER avx512.h TILES Amx TILES_HEADER kernels/cpu/simd/amx.h
                    FEATURES ${avx512},avx512bf16,avx512vnni,avx512vbmi,avx512vbmi2
                    BYTES Vnni FAMILIES dense attention)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  baton_cpu_kernels(baton_kernels neon VECTOR Neon HEADER neon.h BYTES Neon FAMILIES dense attention rows grouped)
  baton_cpu_kernels(baton_kernels neon_dot VECTOR Neon HEADER neon.h FEATURES arch=armv8.2-a+dotprod BYTES Neon)
endif()
