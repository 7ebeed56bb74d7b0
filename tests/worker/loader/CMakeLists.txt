find_package(OpenSSL REQUIRED)

baton_test(checkpoint_test SOURCES columns_test.cpp hub_test.cpp mock_hub.cpp safetensors_test.cpp
           LINK baton_checkpoint OpenSSL::Crypto)
