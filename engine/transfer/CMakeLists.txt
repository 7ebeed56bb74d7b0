baton_library(baton_splitwise
  SOURCES exporter.cpp importer.cpp pairing.cpp peer_messages.cpp peer_service.cpp splitwise.cpp
          transfer_metrics.cpp
  PUBLIC baton_metrics baton_scheduler
  PRIVATE baton_checkpoint baton_comm baton_peer_channel baton_text)
