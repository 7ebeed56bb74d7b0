if(NOT BATON_SANITIZE MATCHES "fuzzer")
  baton_test(fuzz_seeds_test
    SOURCES jinja.cpp peer.cpp requests.cpp safetensors.cpp seeds_test.cpp tokenizer.cpp
    LINK baton_chat baton_checkpoint baton_engine baton_http baton_peer_channel baton_splitwise baton_transfer)

  # Only libFuzzer can link it.
  add_library(fuzz_entry OBJECT libfuzzer.cpp)
  target_compile_definitions(fuzz_entry PRIVATE BATON_FUZZ_TARGET=kJinja)
  target_compile_options(fuzz_entry PRIVATE -O0)
  target_link_libraries(fuzz_entry PRIVATE baton_common)
  return()
endif()

# baton_fuzzer(NAME OBJECT [SOURCES glob...] [LINK target...] [WORDS glob...]): the program fuzz_NAME. It takes single
# sources where their library would bring most of the project along. fuzz_NAME.sources lists those whose string
# literals make its dictionary: SOURCES and WORDS.
function(baton_fuzzer name object)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK;WORDS" ${ARGN})
  foreach(list SOURCES WORDS)
    list(TRANSFORM ARG_${list} PREPEND ${PROJECT_SOURCE_DIR}/)
    file(GLOB ${list} CONFIGURE_DEPENDS ${ARG_${list}} ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cpp)
  endforeach()
  list(FILTER SOURCES EXCLUDE REGEX "/(api_server|control_[a-z]+|generation)\\.cpp$")
  list(JOIN SOURCES "\n" compiled)
  list(JOIN WORDS "\n" others)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/fuzz_${name}.sources "${compiled}\n${others}\n")

  add_executable(fuzz_${name} libfuzzer.cpp ${SOURCES})
  target_compile_definitions(fuzz_${name} PRIVATE BATON_FUZZ_TARGET=${object})
  target_link_libraries(fuzz_${name} PRIVATE baton_test_support ${ARG_LINK})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

find_package(OpenSSL REQUIRED)

baton_fuzzer(jinja kJinja LINK baton_chat WORDS engine/text/jinja/*.cpp)
baton_fuzzer(tokenizer kTokenizer LINK baton_text WORDS engine/text/tokenizer/*.cpp)
baton_fuzzer(safetensors kSafetensors SOURCES worker/loader/safetensors*.cpp)
baton_fuzzer(peer kPeer
  SOURCES comm/peer_session.cpp comm/step_codec.cpp comm/wire.cpp engine/transfer/pairing.cpp
          engine/transfer/peer_messages.cpp cache_manager/transfer/extents.cpp cache_manager/transfer/handshake.cpp
          cache_manager/transfer/leases.cpp cache_manager/transfer/link.cpp cache_manager/transfer/reshard.cpp
          cache_manager/transfer/shipment.cpp cache_manager/transfer/sockets.cpp)
baton_fuzzer(requests kRequests
  SOURCES engine/http/*.cpp engine/http/anthropic/*.cpp engine/http/openai/*.cpp engine/http/responses/*.cpp
          engine/http/transport/dialect.cpp engine/http/transport/error.cpp engine/pooling.cpp engine/reply.cpp
          engine/request_check.cpp engine/steering/steering_check.cpp
  LINK baton_output baton_scheduler OpenSSL::Crypto
  WORDS engine/text/chat_*.cpp engine/text/output/*)
