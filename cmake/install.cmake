# `cmake --install`. The program and its plugins lie together in lib/baton, where each finds the others and the
# library finds them all. Every path between them is relative, so the prefix can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(private_folder ${CMAKE_INSTALL_LIBDIR}/baton)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/baton)

install(TARGETS baton RUNTIME DESTINATION ${private_folder} COMPONENT runtime)
foreach(plugin baton_cuda baton_mpi)
  if(TARGET ${plugin})
    set_target_properties(${plugin} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)  # CUDA's libraries, or MPI's
    install(TARGETS ${plugin} LIBRARY DESTINATION ${private_folder} COMPONENT runtime)
  endif()
endforeach()

file(RELATIVE_PATH program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/baton/baton)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
file(CREATE_LINK ${program} ${PROJECT_BINARY_DIR}/package/baton SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/package/baton TYPE BIN COMPONENT runtime)

install(TARGETS baton_shared EXPORT baton
        LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/baton TYPE INCLUDE COMPONENT development)
install(EXPORT baton NAMESPACE baton:: FILE baton-config.cmake DESTINATION ${package_folder} COMPONENT development)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/baton-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/baton-config-version.cmake DESTINATION ${package_folder}
        COMPONENT development)

install(FILES LICENSE NOTICE README.md TYPE DOC COMPONENT runtime)
install(FILES NOTICE RENAME copyright TYPE DOC COMPONENT runtime)  # Debian's name for it
install(DIRECTORY docs TYPE DOC COMPONENT runtime)
install(DIRECTORY launch/examples TYPE DOC USE_SOURCE_PERMISSIONS COMPONENT runtime PATTERN __pycache__ EXCLUDE)

# `cpack`, in the build folder, packs both components as one .deb.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The baton authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "LLM inference server with an OpenAI-compatible API")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "baton serves language models on CPUs and NVIDIA GPUs. A request with a seed\n"
    "gets the same bits in any batch and on any number of workers.\n"
    "This package has the program, the C++ library and its headers.")
list(JOIN CPACK_DEBIAN_PACKAGE_DESCRIPTION "" CPACK_DEBIAN_PACKAGE_DESCRIPTION)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)

set(suggested ibverbs-providers)
if(TARGET baton_mpi)
  list(APPEND suggested openmpi-bin)
endif()
if(TARGET baton_cuda)  # by the names in NVIDIA's own repository
  set(cuda ${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR})
  list(APPEND suggested cuda-cudart-${cuda} libcublas-${cuda} libnccl2)
endif()
list(JOIN suggested ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)

file(CONFIGURE OUTPUT package/triggers CONTENT "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/package/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_BATON_BUILD ${PROJECT_BINARY_DIR})
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/deb_depends.cmake)
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
