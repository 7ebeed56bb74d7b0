baton_library(baton_doctor
  SOURCES device_checks.cpp doctor.cpp host_checks.cpp model_check.cpp
  PUBLIC baton_command_line
  PRIVATE baton_http_transport baton_job baton_startup baton_worker)
