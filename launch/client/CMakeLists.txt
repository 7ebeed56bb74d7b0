find_package(CURL REQUIRED)

baton_library(baton_client SOURCES server.cpp transfer.cpp PUBLIC baton_common PRIVATE CURL::libcurl)
