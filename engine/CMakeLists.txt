foreach(part text/jinja text scheduler metrics guidance speculation recovery transfer executor weights http)
  add_subdirectory(${part})
endforeach()

# Apart from baton_text, so that what only handles text need not link the models.
baton_library(baton_served_model SOURCES pooling_choice.cpp served_model.cpp
              PUBLIC baton_chat baton_text PRIVATE baton_output baton_worker)

baton_library(baton_engine
  SOURCES engine.cpp inbox.cpp limits.cpp loop.cpp open_requests.cpp pooling.cpp reply.cpp request_check.cpp
          steering/beam_pilot.cpp steering/beam_search.cpp steering/edit_pilot.cpp steering/log_softmax.cpp
          steering/steering_check.cpp weights/weight_seat.cpp
  PUBLIC baton_metrics baton_scheduler baton_text
  PRIVATE baton_guidance baton_logit_edits baton_recovery baton_speculation baton_splitwise Threads::Threads)
