find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)

set(quantized awq.cpp columns.cpp compressed_tensors.cpp decode.cpp fp8.cpp gptq.cpp layer_tensors.cpp method.cpp)
list(TRANSFORM quantized PREPEND quantized/)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_property(SOURCE quantized/awq.cpp quantized/layer_tensors.cpp APPEND PROPERTY COMPILE_OPTIONS -ftree-vectorize)
endif()

baton_library(baton_checkpoint
  SOURCES hub.cpp hub_cache.cpp hub_client.cpp hub_http.cpp hub_progress.cpp hub_settings.cpp
          safetensors.cpp safetensors_file.cpp safetensors_index.cpp checkpoint_view.cpp transposed_reader.cpp
          ${quantized}
  PUBLIC baton_common
  PRIVATE CURL::libcurl OpenSSL::Crypto)
