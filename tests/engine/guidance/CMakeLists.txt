if(BATON_STRUCTURED_OUTPUT)
  baton_test(guidance_test SOURCES guidance_test.cpp
             LINK baton_executor baton_guidance baton_served_model baton_test_client)
  add_dependencies(guidance_test baton)
endif()
