# The Python package. It is the install component `python`: baton/_native.*.so, and in baton/lib the library, the
# program and its plugins. pip builds it through pyproject.toml.
if(NOT BATON_PYTHON OR BATON_SANITIZE)  # Python cannot load a sanitized library by itself
  return()
endif()

if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_BINARY_DIR}/venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_BINARY_DIR}/venv/bin/python)
endif()
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import pybind11; print(pybind11.get_include())"
                  OUTPUT_VARIABLE pybind11_headers OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT pybind11_headers)
  set(if_missing STATUS)
  if(BATON_PYTHON STREQUAL "REQUIRED")
    set(if_missing FATAL_ERROR)
  endif()
  message(${if_missing} "The Python package needs Python 3.10 or later, its headers (python3-dev) and pybind11")
  return()
endif()

Python_add_library(baton_python MODULE WITH_SOABI module.cpp)
target_include_directories(baton_python PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(baton_python SYSTEM PRIVATE ${pybind11_headers})
target_compile_options(baton_python PRIVATE -O1)  # it only converts arguments, and compiles in half the time
target_link_libraries(baton_python PRIVATE baton::baton)
set_target_properties(baton_python PROPERTIES OUTPUT_NAME _native CXX_VISIBILITY_PRESET hidden
                                              INSTALL_RPATH "$ORIGIN/lib")

set(only_for_python COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS baton_python LIBRARY DESTINATION baton ${only_for_python})
install(TARGETS baton_shared LIBRARY DESTINATION baton/lib ${only_for_python} NAMELINK_SKIP)  # a wheel holds no links
foreach(target baton baton_cuda baton_mpi)
  if(TARGET ${target})
    install(TARGETS ${target} DESTINATION baton/lib ${only_for_python})
  endif()
endforeach()

if(NOT SKBUILD)  # which packs the Python files itself
  install(DIRECTORY baton DESTINATION . ${only_for_python} PATTERN __pycache__ EXCLUDE)
  # What a wheel would hold, in build/python, where the tests import it from.
  set(prefix ${PROJECT_BINARY_DIR}/python)
  add_custom_target(python_package ALL
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${prefix}
    COMMAND ${CMAKE_COMMAND} -E env --unset=DESTDIR
            ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --component python --prefix ${prefix} > installed.txt)
  add_dependencies(python_package baton_python)
endif()
