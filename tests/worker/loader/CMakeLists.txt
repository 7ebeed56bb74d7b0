find_package(OpenSSL REQUIRED)

baton_test(checkpoint_test SOURCES checkpoint_view_test.cpp columns_test.cpp hub_test.cpp mock_hub.cpp safetensors_test.cpp
           LINK baton_checkpoint OpenSSL::Crypto)
