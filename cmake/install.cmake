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
