find_package(OpenSSL REQUIRED)

add_subdirectory(transport)
add_subdirectory(page)

baton_library(baton_http
  SOURCES api_server.cpp call.cpp fields.cpp generation.cpp handover.cpp notes.cpp
          control_fields.cpp control_routes.cpp reply_versions.cpp
          block_reply.cpp translation.cpp anthropic/reply.cpp anthropic/request.cpp responses/reply.cpp
          responses/request.cpp openai/chat_choice.cpp openai/constraint_fields.cpp openai/guiding.cpp
          openai/tools.cpp
          openai/embeddings.cpp openai/logprobs.cpp openai/model_routes.cpp openai/prompts.cpp openai/reply.cpp
          openai/requests.cpp openai/sampling_fields.cpp openai/transfer_fields.cpp openai/unsupported.cpp
  PUBLIC baton_http_transport
  PRIVATE baton_chat baton_engine baton_page baton_guidance baton_metrics baton_output baton_weight_control OpenSSL::Crypto)
