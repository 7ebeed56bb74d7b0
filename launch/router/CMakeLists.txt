find_package(Boost 1.74 REQUIRED)
pkg_check_modules(xxhash REQUIRED libxxhash)

baton_library(baton_router_options SOURCES address.cpp options.cpp PUBLIC baton_common)

baton_library(baton_router
  SOURCES admission.cpp challenges.cpp client_reply.cpp event_stream.cpp instance_metrics.cpp journal.cpp placement.cpp
          prefix_index.cpp proxy.cpp registrar.cpp registration.cpp relay_answers.cpp relay_moves.cpp
          request_body.cpp roster.cpp router.cpp router_metrics.cpp upstream.cpp upstream_wire.cpp
  PUBLIC baton_http_transport baton_metrics baton_router_options
  PRIVATE baton_page Boost::headers)
target_include_directories(baton_router PRIVATE ${xxhash_INCLUDE_DIRS})  # used as a header alone
