# cpack runs this to find the package's Depends. Its own search would read the plugins too, and so make MPI and CUDA
# necessary.
set(folder ${CPACK_BATON_BUILD}/package/shlibdeps)
file(WRITE ${folder}/debian/control "")
execute_process(COMMAND dpkg-shlibdeps -O ${CPACK_BATON_BUILD}/baton ${CPACK_BATON_BUILD}/libbaton.so
                WORKING_DIRECTORY ${folder} RESULT_VARIABLE status OUTPUT_VARIABLE found ERROR_VARIABLE errors)
if(NOT status EQUAL 0 OR NOT found MATCHES "shlibs:Depends=([^\n]+)")
  message(FATAL_ERROR "${errors}dpkg-shlibdeps has failed (${status}). Install dpkg-dev, and build before packing.")
endif()
set(CPACK_DEBIAN_PACKAGE_DEPENDS "${CMAKE_MATCH_1}")
