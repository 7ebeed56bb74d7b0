find_package(CLI11 REQUIRED)
pkg_check_modules(yaml_cpp REQUIRED IMPORTED_TARGET yaml-cpp)

add_subdirectory(batch)
add_subdirectory(bench)
add_subdirectory(chat)
add_subdirectory(client)
add_subdirectory(doctor)
add_subdirectory(mpi)
add_subdirectory(router)

baton_library(baton_command_line
  SOURCES access_flags.cpp command_checks.cpp command_line.cpp config_file.cpp flag_values.cpp flags.cpp
          foreign_flags.cpp replica_plan.cpp tool_flags.cpp
  PUBLIC baton_bench_options baton_common baton_router_options
  PRIVATE CLI11::CLI11 PkgConfig::yaml_cpp)

baton_library(baton_startup
  SOURCES drafter_check.cpp startup.cpp
  PUBLIC baton_executor baton_served_model
  PRIVATE baton_checkpoint baton_recovery baton_worker)

add_executable(baton main.cpp replica_set.cpp serve.cpp shutdown.cpp)
target_link_libraries(baton PRIVATE baton_bench baton_command_line baton_checkpoint baton_engine baton_executor baton_guidance baton_http
                                    baton_job baton_recovery baton_router baton_served_model baton_startup baton_weight_control
                                    baton_worker baton_worker_process baton_batch baton_chat_command baton_doctor)
# The exports make the plugin share our log.
set_target_properties(baton PROPERTIES ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(TARGET baton_mpi)
  add_dependencies(baton baton_mpi)
endif()

add_subdirectory(library)
