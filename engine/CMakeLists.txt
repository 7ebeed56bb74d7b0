foreach(part text/jinja text/tokenizer text scheduler metrics guidance speculation recovery transfer executor weights http)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()

baton_library(baton_engine SOURCES engine.cpp inbox.cpp open_requests.cpp pooling.cpp reply.cpp request_check.cpp
                                   steering/beam_pilot.cpp steering/beam_search.cpp steering/edit_pilot.cpp
                                   steering/log_softmax.cpp steering/steering_check.cpp weights/weight_seat.cpp
              PUBLIC baton_metrics baton_scheduler baton_text
              PRIVATE baton_guidance baton_logit_edits baton_recovery baton_speculation baton_splitwise Threads::Threads)
