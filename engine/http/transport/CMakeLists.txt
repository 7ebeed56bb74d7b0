find_package(Boost 1.74 REQUIRED)
find_package(OpenSSL REQUIRED)

baton_library(baton_http_transport
  SOURCES connection.cpp connections.cpp dialect.cpp error.cpp exchange.cpp guard.cpp listener.cpp request_reader.cpp
          routes.cpp server.cpp tls.cpp work_pool.cpp
  PUBLIC baton_common
  PRIVATE Boost::headers OpenSSL::SSL)
