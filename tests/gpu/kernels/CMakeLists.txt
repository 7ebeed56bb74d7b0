baton_gpu_test(gpu_kernels_test SOURCES experts_test.cpp gpu_devices.cpp grouped_test.cpp quantized_test.cpp LINK kernel_suite)
