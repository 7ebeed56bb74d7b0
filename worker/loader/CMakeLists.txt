find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)

baton_library(baton_checkpoint
  SOURCES hub.cpp hub_cache.cpp hub_client.cpp hub_http.cpp hub_progress.cpp hub_settings.cpp
          safetensors.cpp safetensors_file.cpp safetensors_index.cpp checkpoint_view.cpp transposed_reader.cpp
  PUBLIC baton_common
  PRIVATE CURL::libcurl OpenSSL::Crypto)
