pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

baton_library(baton_chat_command
  SOURCES chat.cpp conversation.cpp keyboard.cpp
  PUBLIC baton_client
  PRIVATE PkgConfig::libedit)
