find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(simdjson REQUIRED)
find_package(OpenSSL REQUIRED)

baton_library(baton_common
  SOURCES address.cpp children.cpp cluster_key.cpp config.cpp config_json.cpp errors.cpp files.cpp futex.cpp hash.cpp
          host.cpp json.cpp json_parse.cpp log.cpp memory_file.cpp placement.cpp text_file.cpp timeline.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog simdjson::simdjson OpenSSL::Crypto)
target_compile_definitions(baton_common INTERFACE BATON_VERSION="${PROJECT_VERSION}")
