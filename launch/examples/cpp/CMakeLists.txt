# cmake -S launch/examples/cpp -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.22)
project(baton_examples LANGUAGES CXX)

find_package(baton 0.1 REQUIRED)

foreach(example gpt_manager executor)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE baton::baton)
endforeach()
